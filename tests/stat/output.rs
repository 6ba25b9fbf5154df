//! The layouts, and where they go.

use super::*;

#[test]
fn the_default_events_come_with_their_metrics() {
    let shown = Scratch::new().ok("reperf stat -ddd true 2>&1");
    assert!(shown.contains("\n Performance counter stats for 'true':\n\n"));
    let expected = "msec task-clock|CPUs utilized|context-switches|/sec|branch-misses|iTLB-loads|\
                    L1-dcache-prefetch-misses|seconds time elapsed|seconds user|seconds sys";
    for text in expected.split('|') {
        assert!(shown.contains(text), "{text}\n{shown}");
    }
}

#[test]
fn counters_that_never_ran_give_no_nan() {
    let shown = Scratch::new().ok("reperf stat -r 2 -D 100000 true 2>&1");
    assert!(
        shown.contains("<not counted>") && !shown.contains('#'),
        "{shown}"
    );
    assert!(!shown.to_lowercase().contains("nan"), "{shown}");
}

#[test]
fn csv_and_json_stay_valid() {
    let scratch = Scratch::new();
    let run = |format| {
        let events = r#"-e "faults/name='a,\"b'/" -e task-clock,cs:u"#;
        scratch.ok(&format!(
            "LC_ALL=de_DE.UTF-8 reperf stat {format} {events} true 2>&1"
        ))
    };
    let text = run("-x,");
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .from_reader(text.as_bytes());
    let records: Vec<_> = reader.records().map(Result::unwrap).collect();
    assert_eq!((records.len(), records[0].len()), (3, 7));
    assert!(records[0][2].starts_with("a,\"b") && records[1][0].parse::<f64>().unwrap() > 0.0);
    assert!(
        parse(&run("-j"))[0]["event"]
            .as_str()
            .unwrap()
            .starts_with("a,\"b")
    );
}

#[test]
fn a_thread_name_stays_text() {
    let shown = Scratch::new().ok(
        r#"printf '=a,\033b' > /proc/$$/comm; reperf stat -x, --per-thread -t $$ -e faults true 2>&1; :"#,
    );
    assert!(shown.starts_with(r#""'=a,\x1bb-"#), "{shown}");
}

#[test]
fn files_are_replaced_or_appended_to_but_survive_a_typo() {
    let scratch = Scratch::new();
    let reports = |options| {
        scratch.run(&format!("reperf stat -o out {options} true"));
        scratch.ok("grep -c Performance out")
    };
    let counts = ["", "--append", "-e cylces", ""].map(reports);
    assert_eq!(counts, ["1\n", "2\n", "2\n", "1\n"]);
}

#[test]
fn a_full_disk_is_a_failure() {
    for options in ["", "-j", "-j -I 10"] {
        let outcome = Scratch::new().run(&format!("reperf stat {options} -o /dev/full true"));
        assert!(
            outcome.status == Some(1) && outcome.stderr.contains("No space"),
            "{outcome:?}"
        );
    }
}

#[test]
#[ignore = "needs perf"]
fn counts_and_columns_are_perfs() {
    let scratch = with_counted();
    let row = |program: &str| {
        let line = scratch.ok(&format!(
            "{program} stat -x, -e faults:u ./counted faults 3000 2>&1"
        ));
        line.trim()
            .split(',')
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let ours = row("reperf");
    for theirs in perfs().iter().map(|perf| row(perf)) {
        assert_eq!((&ours[1..3], &ours[4..]), (&theirs[1..3], &theirs[4..]));
        assert!(
            ours[0]
                .parse::<u64>()
                .unwrap()
                .abs_diff(theirs[0].parse().unwrap())
                < 10
        );
    }
}
