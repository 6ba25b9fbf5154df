mod builds;

use crate::support::synthetic::Synthetic;
use crate::support::*;

const MS: u64 = 1_000_000;

type Event<'a> = (&'a str, u64, &'a [(&'a str, usize)]);

/// For each event, its name, its software counter, and stacks with their numbers of 1 ms samples.
fn recording(events: &[Event]) -> Vec<u8> {
    let names: Vec<&str> = events.iter().map(|(name, ..)| *name).collect();
    let mut recording = Synthetic::new(&names);
    recording.comm("app", false);
    for (event, (_, config, stacks)) in events.iter().enumerate() {
        recording.events[event].attr.config = *config;
        for &(stack, samples) in *stacks {
            (0..samples).for_each(|_| _ = recording.stack(event, MS, stack));
        }
    }
    recording.file()
}

fn pair(before: &[(&str, usize)], after: &[(&str, usize)]) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("perf.data.old", recording(&[("cpu-clock", 0, before)]));
    scratch.write("perf.data", recording(&[("cpu-clock", 0, after)]));
    scratch
}

/// The rows, with single spaces between their cells.
fn table(scratch: &Scratch, flags: &str) -> Vec<String> {
    let text = scratch.ok(&format!("reperf diff --sort symbol {flags}"));
    let squeezed = |row: &String| row.split_whitespace().collect::<Vec<_>>().join(" ");
    rows(&text).iter().map(squeezed).collect()
}

#[test]
fn a_function_that_did_not_change_is_not_blamed() {
    let scratch = pair(&[("fa", 200), ("fb", 200)], &[("fa", 40), ("fb", 200)]);
    assert_eq!(
        table(&scratch, ""),
        [
            "200.0ms 40.00ms -160.0ms -80.0% 46.48ms less [k] fa",
            "200.0ms 200.0ms 0 +0.0% 60.00ms ~ [k] fb"
        ]
    );
    assert!(
        scratch
            .ok("reperf diff")
            .contains("400.0ms -> 240.0ms (-40.0%), beyond the noise")
    );
}

#[test]
fn perfs_computations_have_perfs_values() {
    let scratch = pair(&[("fa", 300), ("fb", 100)], &[("fa", 50), ("fb", 150)]);
    assert_eq!(
        table(&scratch, "-c delta"),
        ["25.00% +50.00% [k] fb", "75.00% -50.00% [k] fa"]
    );
    assert_eq!(
        table(&scratch, "-c delta-abs -M"),
        ["75.00% -50.00% +1 [k] fa", "25.00% +50.00% -1 [k] fb"]
    );
    assert_eq!(
        table(&scratch, "-c ratio"),
        ["25.00% 1.500000 [k] fb", "75.00% 0.166667 [k] fa"]
    );
    assert_eq!(
        table(&scratch, "-c wdiff:1,2 -o 0"),
        ["75.00% -200000000 [k] fa", "25.00% 200000000 [k] fb"]
    );
    assert_eq!(
        table(&scratch, "-c ratio -F -p -t ';'")[0],
        "25.00;100000000;1.500000;150000000 / 100000000;150000000;[k] fb"
    );
}

#[test]
fn new_and_vanished_functions_are_shown() {
    let scratch = pair(&[("old", 50), ("kept", 10)], &[("new", 30), ("kept", 10)]);
    let shown = table(&scratch, "");
    assert_eq!(shown[0], "50.00ms 0 -50.00ms gone 21.21ms less [k] old");
    assert_eq!(shown[1], "0 30.00ms +30.00ms new 16.43ms more [k] new");
    assert_eq!(table(&scratch, "-b").len(), 2);
}

#[test]
fn clones_are_one_function_and_count_once_as_callers() {
    let scratch = pair(
        &[("main;parse;leaf", 100)],
        &[
            ("main;parse.isra.0;parse.part.1;leaf", 60),
            ("main;parse.cold", 40),
        ],
    );
    let shown = table(&scratch, "--children");
    assert_eq!(shown.len(), 3, "{shown:?}");
    assert!(
        shown.contains(&"100.0ms 100.0ms 0 +0.0% 42.43ms ~ [k] parse".into()),
        "{shown:?}"
    );
}

#[test]
fn events_pair_in_any_order_and_strays_of_either_file_are_named() {
    let scratch = Scratch::new();
    let (f, g): (&[_], &[_]) = (&[("f", 20)], &[("g", 30)]);
    scratch.write(
        "a",
        recording(&[("cpu-clock:pp", 0, f), ("cs", 3, f), ("page-faults", 2, g)]),
    );
    scratch.write(
        "b",
        recording(&[("faults", 2, g), ("migrations", 4, f), ("task-clock", 1, f)]),
    );
    let both = scratch.run("reperf diff a b -s symbol");
    assert_eq!(rows(&both.stdout).len(), 2, "{}", both.stdout);
    assert!(rows(&both.stdout).iter().all(|row| row.contains("+0.0%")));
    for note in [
        "cs of a is not in b",
        "migrations of b is not in a",
        "is compared with task-clock of b",
    ] {
        assert!(both.stderr.contains(note), "{}", both.stderr);
    }
    let chosen = scratch.run("reperf diff a b -e page-faults");
    assert_eq!(
        (rows(&chosen.stdout).len(), chosen.stderr.as_str()),
        (1, "")
    );
    let lone = scratch.run("reperf diff a b -e cs");
    assert!(
        lone.status == Some(1) && lone.stderr.contains("'cs' is not an event that"),
        "{lone:?}"
    );

    scratch.write("c", recording(&[("migrations", 4, f)]));
    let none = scratch.run("reperf diff a c");
    assert!(
        none.status == Some(1) && none.stderr.contains("no event in common"),
        "{none:?}"
    );
}

#[test]
fn both_kinds_of_core_are_compared() {
    let scratch = Scratch::new();
    let (few, many): (&[_], &[_]) = (&[("idle", 15)], &[("work", 820)]);
    scratch.write(
        "a",
        recording(&[
            ("cpu_atom/cycles/", 20, few),
            ("cpu_core/cycles/", 21, many),
        ]),
    );
    scratch.write(
        "b",
        recording(&[
            ("cpu_core/cycles/P", 21, many),
            ("cpu_atom/cycles/P", 20, few),
        ]),
    );
    let shown = table(&scratch, "a b");
    assert!(
        shown.len() == 2 && shown.iter().all(|row| row.contains("+0.0%")),
        "{shown:?}"
    );
}

#[test]
fn the_gate_needs_growth_beyond_both_the_limit_and_noise() {
    let status =
        |scratch: &Scratch, flags: &str| scratch.run(&format!("reperf diff {flags}")).status;
    let slower = pair(&[("fa", 2000), ("fb", 2000)], &[("fa", 2400), ("fb", 2000)]);
    assert_eq!(status(&slower, "--fail-above 5"), Some(4));
    assert_eq!(status(&slower, "--fail-above 15%"), Some(0));
    assert_eq!(status(&slower, "--fail-above 15 -S fa"), Some(4));
    assert_eq!(
        status(&slower, "--fail-above 0 perf.data perf.data.old"),
        Some(0)
    );
    assert_eq!(status(&slower, "--fail-above 5 -S mistyped"), Some(1));
    let brief = pair(&[("fa", 20)], &[("fa", 26)]).run("reperf diff --fail-above 5");
    assert!(
        brief.status == Some(0) && brief.stderr.contains("Too few samples"),
        "{brief:?}"
    );
}

#[test]
fn json_has_every_file_of_a_series() {
    let scratch = pair(&[("f\"\x1b", 100)], &[("f\"\x1b", 200)]);
    let text = scratch.ok("reperf diff --json -s symbol perf.data.old perf.data perf.data.old");
    let document: serde_json::Value = serde_json::from_str(&text).unwrap();
    let row = &document["events"][0]["rows"][0];
    assert_eq!(row["keys"]["symbol"], "[k] f\"\\x1b");
    assert_eq!(row["costs"][1]["period"], 200 * MS);
    assert_eq!(row["changes"][1]["percent"], 100.0);
    assert_eq!(row["changes"][1]["exceeds_noise"], true);
    assert_eq!(row["changes"][2]["exceeds_noise"], false);
}

#[test]
fn each_file_can_have_its_own_times() {
    let scratch = pair(
        &[("early", 50), ("late", 50)],
        &[("early", 50), ("late", 50)],
    );
    let shown = table(&scratch, "--time 0%-40%:60%-100%");
    assert!(
        shown
            .iter()
            .any(|row| row.contains("gone") && row.ends_with("early")),
        "{shown:?}"
    );
    assert!(
        shown
            .iter()
            .any(|row| row.contains("new") && row.ends_with("late")),
        "{shown:?}"
    );
}

#[test]
fn mistakes_and_damage_have_their_statuses() {
    let scratch = pair(&[("f", 100)], &[("f", 100)]);
    for flags in [
        "-o 2",
        "-c cycles",
        "-s addr",
        "--fail-above x",
        "- -",
        "--time 1,:2,:3,",
    ] {
        assert_eq!(
            scratch.run(&format!("reperf diff {flags}")).status,
            Some(2),
            "{flags}"
        );
    }
    assert_eq!(scratch.run("reperf diff perf.data nothing").status, Some(1));
    assert_eq!(
        scratch
            .run("head -c 4000 perf.data > cut; reperf diff perf.data cut")
            .status,
        Some(3)
    );
    assert_eq!(table(&scratch, "-C app").len(), 1);
}
