//! The counts are right.

use reperf::capture::counting::{Counters, Sampler};
use reperf::events::Rate;

use super::*;

#[test]
fn children_are_counted_unless_inheritance_is_off() {
    let scratch = with_counted();
    let faults = |option| {
        value(
            &rows(
                &scratch,
                &format!("{option} -e faults:u sh -c './counted faults 5000; :'"),
            )[0],
        )
    };
    assert!((5000.0..5500.0).contains(&faults("")));
    assert!(faults("-i") < 500.0);
}

#[test]
fn repeats_give_the_mean_and_its_spread() {
    let scratch = with_counted();
    let growing = "sh -c 'echo >> runs; exec ./counted faults $(wc -l < runs)0000'";
    let row = &rows(&scratch, &format!("-r 3 -e faults:u {growing}"))[0];
    assert!((20000.0..20600.0).contains(&value(row)), "{row}");
    assert!(
        (28.0..29.0).contains(&row["variance"].as_f64().unwrap()),
        "{row}"
    );
}

#[test]
fn an_unsupported_member_costs_its_group_nothing() {
    // No kernel has this software event, so the test holds with a PMU too.
    let missing = "software/config=999/";
    for members in [
        format!("task-clock,{missing}"),
        format!("{missing},task-clock"),
        "task-clock,cycles".into(),
        "cycles,task-clock".into(),
    ] {
        for modifiers in [":W", ""] {
            let rows = rows(
                &Scratch::new(),
                &format!("-e '{{{members}}}{modifiers}' true"),
            );
            let clock = rows.iter().find(|row| row["unit"] == "msec").unwrap();
            assert!(value(clock) > 0.0);
            let unsupported = rows
                .iter()
                .any(|row| row["counter-value"] == "<not supported>");
            assert!(unsupported || members.contains("cycles"));
        }
    }
}

#[test]
fn switches_are_not_a_bare_zero_without_the_kernel() {
    let shown = Scratch::new().ok("reperf stat -e cs:u sleep .01 2>&1");
    assert!(
        shown.contains("<not counted>") && shown.contains("cannot be seen"),
        "{shown}"
    );
}

#[test]
#[ignore = "needs root, and perf_event_paranoid 2"]
fn an_ordinary_user_is_told_what_is_hidden() {
    let scratch = Scratch::new();
    scratch.ok("chmod 755 .; cp \"$REPERF\" own");
    let shown = scratch.ok(&format!(
        "{AS_NOBODY} ./own stat -e cs,faults sleep .01 2>&1"
    ));
    assert!(
        shown.contains("cs:u cannot be seen") && shown.contains("faults:u"),
        "{shown}"
    );
    let refused = scratch.run(&format!("{AS_NOBODY} ./own stat -a true"));
    assert!(refused.status == Some(1) && refused.stderr.contains("perf_event_paranoid=0"));
}

#[test]
fn many_threads_raise_the_descriptor_limit_or_fail() {
    let scratch = with_counted();
    let under = |limit| {
        scratch.run(&format!(
            "mkfifo ready; ./counted threads 300 > ready & read line < ready; rm ready
             (ulimit {limit}; reperf stat --per-thread -x, -e faults,task-clock -p $! sh -c 'ulimit -Sn')
             kill $!"
        ))
    };
    let soft = under("-Sn 256");
    assert_eq!((soft.status, soft.stderr.lines().count()), (Some(0), 602));
    assert_eq!(soft.stdout, "256\n");
    let hard = under("-n 256");
    assert!(
        hard.status == Some(1) && hard.stderr.contains("need 634 file descriptors"),
        "{hard:?}"
    );
}

#[test]
#[ignore = "needs root"]
fn each_aggregation_covers_every_cpu_once() {
    let scratch = Scratch::new();
    let cpus: f64 = scratch
        .ok("getconf _NPROCESSORS_ONLN")
        .trim()
        .parse()
        .unwrap();
    for option in [
        "",
        "-A",
        "--per-core",
        "--per-die",
        "--per-socket",
        "--per-node",
        "-C 0",
    ] {
        let rows = rows(&scratch, &format!("-a {option} -e cpu-clock sleep .1"));
        let counters = rows
            .iter()
            .map(|row| row["counters"].as_f64().unwrap_or(1.0));
        let expected = if matches!(option, "" | "-C 0") {
            1.0
        } else {
            cpus
        };
        assert_eq!(counters.sum::<f64>(), expected, "{option}");
        let watched = if option == "-C 0" { 1.0 } else { cpus };
        assert!(
            rows.iter().map(value).sum::<f64>() >= 100.0 * watched,
            "{rows:?}"
        );
    }
}

#[test]
#[ignore = "needs root and cgroup2"]
fn a_cgroup_gets_only_its_own_events() {
    let scratch = with_counted();
    let shown = scratch.ok(
        r#"name=reperf-test-$$; dir=$(findmnt -nft cgroup2 -o TARGET)/$name; mkdir "$dir"
           trap 'rmdir "$dir"' EXIT
           reperf stat -j -a -e faults,faults -G $name, sh -c "./counted faults 9000
               echo \$\$ > $dir/cgroup.procs; exec ./counted faults 3000" 2>&1"#,
    );
    let rows = parse(&shown);
    assert!((3000.0..3500.0).contains(&value(&rows[0])), "{shown}");
    assert!(value(&rows[1]) > 12000.0, "{shown}");
}

#[test]
fn the_library_counts_and_samples_the_same_faults() {
    let counters = Counters::new("faults:u,cs:u").unwrap();
    let mut sampler = Sampler::new("faults:u", Rate::Period(1)).unwrap();
    let touch = || {
        let mut pages = memmap2::MmapMut::map_anon(1 << 20).unwrap();
        pages.fill(1);
    };
    sampler.start().unwrap();
    let ((), counts) = counters.measure(touch).unwrap();
    sampler.stop().unwrap();
    let mut samples = 0;
    assert_eq!(sampler.drain(|_, sample| samples += sample.period), 0);
    let faults = counts[0].unwrap();
    assert!(
        faults >= 16 && (faults..faults + 20).contains(&samples),
        "{faults} {samples}"
    );
    assert_eq!(counts[1], None);
}
