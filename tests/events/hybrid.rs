//! A hybrid CPU's events add up in every view.

use serde_json::Value;

use crate::support::synthetic::Synthetic;
use crate::support::*;

const NAMES: [[&str; 2]; 4] = [
    ["cpu_atom/cycles/P", "cpu_core/cycles/P"],
    ["cpu_atom/cycles:P/", "cpu_core/cycles:P/"],
    ["armv8_cortex_a53/cycles/P", "armv8_cortex_a72/cycles/P"],
    [
        "apple_icestorm_pmu/cycles/P",
        "apple_firestorm_pmu/cycles/P",
    ],
];

/// `work` has this many samples of each event, and `rest` has 100 of the first.
fn recording(names: &[&str], work: &[usize]) -> Synthetic {
    let mut recording = Synthetic::new(names);
    recording.comm("app", true);
    (0..100).for_each(|_| _ = recording.stack(0, 1, "rest"));
    for (event, &samples) in work.iter().enumerate() {
        (0..samples).for_each(|_| _ = recording.stack(event, 1, "work"));
    }
    recording
}

fn scratch_with(recording: &Synthetic) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("perf.data", recording.file());
    scratch
}

fn tables(scratch: &Scratch, flags: &str) -> Vec<String> {
    let report = scratch.ok(&format!("reperf report --stdio {flags}"));
    let titles = report
        .lines()
        .filter_map(|line| line.strip_prefix("# Samples: "));
    titles.map(str::to_owned).collect()
}

#[test]
fn kinds_of_core_add_up_unless_one_is_chosen() {
    for [small, big] in NAMES {
        let scratch = scratch_with(&recording(&[small, big], &[20, 300]));
        let folded = scratch.run("reperf export --format folded");
        assert_eq!(folded.stdout, "app;rest 100\napp;work 320\n");
        assert!(
            folded
                .stderr
                .contains(&format!("-e chooses one: {small}, {big}"))
        );
        for flags in ["", "--group", "-e cycles"] {
            assert_eq!(tables(&scratch, flags), ["420  of event 'cycles:P'"]);
        }
        let pmu = big.split('/').next().unwrap();
        for name in [big, &format!("{pmu}/cycles/")] {
            let only = scratch.ok(&format!("reperf export --format folded -e {name}"));
            assert_eq!(only, "app;work 300\n");
            let title = format!("300  of event '{big}'");
            assert_eq!(tables(&scratch, &format!("-e {name}")), [title]);
        }
    }
}

#[test]
fn only_the_same_event_on_different_cores_adds_up() {
    let names = [
        "cpu_atom/cycles/u",
        "cpu_core/cycles/u",
        "cpu_atom/cycles/u",
        "cpu_core/cycles/u",
        "cpu_core/cycles/k",
        "arm_dsu_0/cycles/",
        "arm_dsu_1/cycles/",
    ];
    let scratch = scratch_with(&recording(&names, &[1, 2, 4, 8, 16, 32, 64]));
    let expected = [
        "103  of event 'cycles:u'",
        "12  of event 'cycles:u'",
        "16  of event 'cpu_core/cycles/k'",
        "32  of event 'arm_dsu_0/cycles/'",
        "64  of event 'arm_dsu_1/cycles/'",
    ];
    assert_eq!(tables(&scratch, ""), expected);
}

#[test]
fn events_that_the_user_named_add_up_by_their_pmus() {
    let mut recording = recording(&["mine", "mine"], &[20, 300]);
    for (event, pmu) in recording.events.iter_mut().zip([10, 4]) {
        (event.attr.kind, event.attr.config) = (0, pmu << 32);
    }
    assert_eq!(
        tables(&scratch_with(&recording), ""),
        ["420  of event 'mine'"]
    );
}

#[test]
fn a_leader_that_takes_no_samples_gets_no_column() {
    let mut recording = Synthetic::new(&["cpu_core/mem-loads-aux/", "cpu_core/mem-loads/"]);
    recording.events[0].attr.sample_period = 0;
    recording.comm("app", true).stack(1, 1, "work");
    let tables = tables(&scratch_with(&recording), "--group");
    assert_eq!(tables, ["1  of event 'cpu_core/mem-loads/'"]);
}

#[test]
fn recordings_of_different_machines_merge() {
    let scratch = Scratch::new();
    scratch.write("big", recording(&NAMES[0][1..], &[1]).file());
    scratch.write("small", recording(&NAMES[0][..1], &[2]).file());
    scratch.write("arm", recording(&NAMES[2], &[4, 8]).file());
    scratch.write("plain", recording(&["cycles"], &[16]).file());
    let merged = scratch.ok("reperf export --format folded -i big small arm plain");
    assert_eq!(merged, "app;rest 400\napp;work 31\n");
}

#[test]
fn work_that_moves_to_other_cores_is_no_regression() {
    for names in [NAMES[0], NAMES[2]] {
        let scratch = Scratch::new();
        scratch.write("old", recording(&names, &[900, 1000]).file());
        scratch.write("moved", recording(&names, &[0, 1900]).file());
        scratch.write("slower", recording(&names, &[1900, 1000]).file());
        scratch.write("plain", recording(&["cycles"], &[1900]).file());
        let status = |rest: &str| {
            scratch
                .run(&format!("reperf diff --fail-above 5 {rest}"))
                .status
        };
        assert_eq!(status("old moved plain"), Some(0));
        assert_eq!(status("-e cycles old slower"), Some(4));
        assert_eq!(status(&format!("-e {} old moved", names[1])), Some(4));
        assert_eq!(status(&format!("-e {} old slower", names[1])), Some(0));
        let json: Value = scratch.ok("reperf diff --json old moved").parse().unwrap();
        assert_eq!(json["events"].as_array().unwrap().len(), 1);
    }
}

/// Both kinds of core have every CPU.
fn machine_of_clocks() -> Scratch {
    let machine = super::hybrid_machine();
    // With the software type, `event=0` is a clock.
    machine.ok("cd sys/bus/event_source/devices
        for core in cpu_core cpu_atom; do
            echo 1 > $core/type; cp /sys/devices/system/cpu/online $core/cpus
        done");
    machine
}

#[test]
fn annotate_adds_them_up_too() {
    let machine = machine_of_clocks();
    machine.build_spin("");
    machine.ok("SYSFS_PATH=sys reperf record -e cpu/event=0/u ./spin");
    let shown = |flags: &str| {
        let pages = machine.ok(&format!("reperf annotate --percent-limit 10 {flags}"));
        ["cpu/event=0/u", "cpu_core/", "cpu_atom/"].map(|name| pages.contains(name))
    };
    assert_eq!(shown(""), [true, false, false]);
    assert_eq!(shown("-e cpu_core/event=0/"), [false, true, false]);
}

#[test]
fn top_shows_one_table_for_all_kinds_of_core() {
    let machine = machine_of_clocks();
    let top = "SYSFS_PATH=sys reperf top --stdio -d 0.1 --iterations 1 -e cpu/event=0/u -p $$";
    let shown = machine.ok(top);
    assert_eq!(shown.matches("# Samples:").count(), 1, "{shown}");
    assert!(shown.contains("of event 'cpu/event=0/u'"), "{shown}");
}
