//! `script`'s text, as its clients parse it.

use reperf::base::CpuMode;
use reperf::format::{Record, branch_bit};

use crate::reading::{with_branches, with_loads};
use crate::support::synthetic::{Synthetic, USER};
use crate::support::{Scratch, perfs};

fn script(recording: &Synthetic, options: &str) -> String {
    let scratch = Scratch::new();
    scratch.write("perf.data", recording.file());
    scratch.ok(&format!("reperf script {options}"))
}

fn one_sample() -> Synthetic {
    let mut recording = Synthetic::new(&["cycles"]);
    recording
        .on(100, 101)
        .comm("app", true)
        .at(2_000_003_004)
        .stack(0, 250, "main;work");
    recording
}

#[test]
fn stacks_go_leaf_first_under_a_line_that_starts_with_the_comm() {
    let expected = "app     101 [000]     2.000003:        250 cycles: \n\
        \tffffffffc0000010 work+0x10 (work)\n\
        \tffffffffc0000110 main+0x10 (main)\n\n";
    assert_eq!(script(&one_sample(), ""), expected);
}

#[test]
fn fields_are_chosen_added_and_removed() {
    let line = |options| script(&one_sample(), &format!("-G {options}"));
    assert_eq!(
        line("-F pid,event,ip"),
        "    100 cycles:  ffffffffc0000010\n"
    );
    assert_eq!(
        line("-F +pid,-cpu,-dso -F -period --ns"),
        "             app     100/101         2.000003006: cycles:  ffffffffc0000010 work+0x10\n"
    );
    assert_eq!(line("-F sw:tid,misc -F hw:comm"), "    101 K     \n");
    assert_eq!(line("--comms other"), "");
}

#[test]
fn missing_addresses_are_refused_in_the_words_that_bolt_forgives() {
    let scratch = Scratch::new();
    scratch.write("perf.data", one_sample().file());
    let outcome = scratch.run("reperf script -F pid,event,addr,ip -f -i perf.data");
    let words =
        "Samples for 'cycles' event do not have ADDR attribute set. Cannot print 'addr' field.";
    assert!(
        outcome.status == Some(1) && outcome.stderr.contains(words),
        "{outcome:?}"
    );
}

#[test]
fn a_field_that_was_not_recorded_is_refused() {
    let scratch = Scratch::new();
    scratch.write("perf.data", one_sample().file());
    let outcome = scratch.run("reperf script -F brstack");
    assert!(
        outcome.status == Some(1) && outcome.stderr.contains("'brstack'"),
        "{outcome:?}"
    );
    assert_eq!(scratch.run("reperf script -F colour").status, Some(2));
}

#[test]
fn side_band_records_come_in_time_order() {
    let mut recording = Synthetic::new(&["cycles"]);
    recording.at(30).push(Record::Lost { id: 1, count: 3 });
    recording.push(Record::Switch {
        out: true,
        preempted: true,
        other: None,
    });
    recording
        .at(10)
        .comm("app", true)
        .map(CpuMode::User, 0x1000, 0x2000, 0, "/absent/app")
        .fork(200, 200);
    recording.chain(0, 1, &[USER, 0x1800]);
    let options = "-G -F pid,ip --no-itrace --show-mmap-events --show-task-events --show-switch-events --show-lost-events";
    let expected = [
        "    100 PERF_RECORD_COMM exec: app:100/100",
        "    100 PERF_RECORD_MMAP 100/100: [0x1000(0x2000) @ 0]: x /absent/app",
        "    100 PERF_RECORD_FORK(200:200):(100:100)",
        "    100              1800",
        "    100 PERF_RECORD_LOST lost 3",
        "    100 PERF_RECORD_SWITCH OUT preempt",
    ];
    assert_eq!(
        script(&recording, options).lines().collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn branches_as_bolt_reads_them() {
    let text = script(&with_branches(branch_bit::ANY), "-F pid,brstack");
    assert!(text.starts_with("    100  0xffffffffc0000110/0xffffffffc0000210/M/-/-/9//-  0xffffffffc0000010/0xffffffffc0000110/P/"), "{text}");
    assert!(
        script(&with_branches(branch_bit::ANY), "-F brstacksym").starts_with(" g+0x10/h+0x10/M/")
    );
}

#[test]
fn memory_fields() {
    let text = script(&with_loads(), "-F addr,data_src,weight,ins_lat");
    let first = text
        .lines()
        .next()
        .unwrap()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert_eq!(
        first,
        "7000 10268100142 |OP LOAD|LVL L1 hit|SNP None|TLB L1 or L2 hit|LCK No|BLK N/A 30 2"
    );
}

#[test]
#[ignore = "needs perf"]
fn the_text_is_perfs() {
    let scratch = Scratch::new();
    scratch.build_spin("-O0");
    scratch.ok("perf record -q -o perf.data -e cpu-clock:u -g ./spin 50");
    // Old and new perfs pad ids differently, and perf 6.1 prints offsets for addresses in stacks.
    let words = |text: String| -> Vec<String> {
        let own = text
            .lines()
            .filter(|line| !line.contains("/lib") || line.contains("PERF_RECORD"));
        own.map(|line| {
            line.split_whitespace()
                .skip(line.starts_with('\t').into())
                .collect::<Vec<_>>()
                .join(" ")
        })
        .collect()
    };
    for perf in perfs() {
        for options in [
            "--no-inline --max-stack 2",
            "-G -F +pid --ns",
            "-F pid,event",
            "-G --show-mmap-events --show-task-events -F comm,tid,time",
        ] {
            let [ours, theirs] = ["reperf", &perf].map(|tool| {
                words(scratch.ok(&format!(
                    "{tool} script {options} | grep -v -e vdso -e unknown"
                )))
            });
            assert!(ours.len() > 50);
            assert_eq!(ours, theirs, "{perf} {options}");
        }
    }
}
