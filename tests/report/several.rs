//! Several recordings in one report, and the model's own operations.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reperf::analysis::{Hist, HistOptions, SortKey};
use reperf::profile::{Profile, Query, Reader, ReaderOptions};
use reperf::session::Session;

use crate::support::synthetic::Synthetic;
use crate::support::*;

fn recording(stacks: &[(u64, &str)]) -> Vec<u8> {
    let mut recording = Synthetic::new(&["cycles"]);
    for name in ["a", "b", "c", "main"] {
        recording.function(name);
    }
    recording.comm("app", true);
    stacks
        .iter()
        .for_each(|(period, stack)| _ = recording.stack(0, *period, stack));
    recording.file()
}

#[test]
fn recordings_add_up_and_a_key_tells_them_apart() {
    let scratch = Scratch::new();
    scratch.write("one", recording(&[(3, "main;a"), (1, "main;b")]));
    scratch.write("two", recording(&[(4, "main;b"), (2, "main;c")]));
    let table = |flags: &str| rows(&scratch.ok(&format!("reperf report -g none -t , {flags}")));
    let sum = [
        "100.00%,0.00%,[k] main",
        "50.00%,50.00%,[k] b",
        "30.00%,30.00%,[k] a",
        "20.00%,20.00%,[k] c",
    ];
    assert_eq!(table("-i one two -s symbol"), sum);
    assert_eq!(table("-i two -i one -s symbol"), sum);
    assert_eq!(table("-i one two -F recording,period"), ["one,4", "two,6"]);

    scratch.ok("head -c -40 two > cut");
    let damaged = scratch.run("reperf report -i one cut");
    assert_eq!(damaged.status, Some(3));
    assert!(damaged.stderr.contains("cut is damaged"), "{damaged:?}");
    assert_eq!(scratch.run("reperf report -i one absent").status, Some(1));
    assert_eq!(scratch.run("reperf report -i - -").status, Some(2));
}

#[test]
fn each_build_is_annotated_from_its_own_recording() {
    let scratch = Scratch::new();
    for (name, flags) in [("one", ""), ("two", ""), ("other", "-O0")] {
        scratch.build_spin(flags);
        scratch.ok(&format!(
            "reperf record -q -e cpu-clock:u -o {name} ./spin 100; rm spin"
        ));
    }
    let samples = |inputs: &str| -> Vec<u64> {
        let text = scratch.ok(&format!("reperf annotate {inputs} leaf"));
        let counts = text
            .lines()
            .filter_map(|line| line.split_once(" samples, percent"));
        let mut counts =
            Vec::from_iter(counts.map(|it| it.0.rsplit('(').next().unwrap().parse().unwrap()));
        counts.sort();
        counts
    };
    let mut apart = [
        samples("-i one")[0] + samples("-i two")[0],
        samples("-i other")[0],
    ];
    apart.sort();
    assert_eq!(samples("-i one -i other -i two"), apart);
}

fn options() -> HistOptions {
    HistOptions {
        keys: vec![SortKey::COMM, SortKey::SYMBOL],
        stacks: true,
        children: true,
        nodes_by_line: false,
    }
}

fn load(stacks: &[(u64, String)]) -> Profile {
    let (scratch, mut query) = (Scratch::new(), Query::default());
    scratch.write(
        "file",
        recording(&Vec::from_iter(stacks.iter().map(|it| (it.0, &*it.1)))),
    );
    options().require(&mut query);
    let session = Session::open(&scratch.path("file"), false).unwrap();
    Profile::load(
        Reader::new(session, ReaderOptions::default()),
        query,
        &|_| {},
    )
    .unwrap()
}

/// The total, and each function's own and children's periods.
fn costs(profile: &Profile) -> (u64, Vec<(String, u64, u64)>) {
    let hist = Hist::build(profile, 0, options());
    let name = |row| {
        SortKey::SYMBOL
            .label(profile, hist.value(row, 1))
            .into_owned()
    };
    let rows = hist.rows.iter().enumerate();
    let mut rows =
        Vec::from_iter(rows.map(|(at, row)| (name(at), row.own.period, row.children.period)));
    rows.sort();
    (hist.total.period, rows)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 24, failure_persistence: None, ..Default::default() })]

    #[test]
    fn merging_scaling_and_compacting_keep_every_cost(
        first in prop::collection::vec((1u64..1000, "main(;[abc]){0,5}"), 1..20),
        second in prop::collection::vec((1u64..1000, "main(;[abc]){0,5}"), 1..20),
    ) {
        let (mut merged, whole) = (load(&first), load(&[first, second.clone()].concat()));
        merged.merge(&load(&second));
        prop_assert_eq!(costs(&merged), costs(&whole));

        let mut doubled = whole.clone();
        doubled.scale(2.0);
        merged.merge(&whole);
        prop_assert_eq!(costs(&merged), costs(&doubled));

        let code = merged.code().clone();
        merged.events[0].retain(|entry| entry.locations(&code).all(|at| *code.function_at(at).name() != *b"a"));
        let before = costs(&merged);
        merged.compact();
        prop_assert_eq!(costs(&merged), before);
        prop_assert!(merged.code().functions().iter().all(|it| *it.name() != *b"a"));
    }
}
