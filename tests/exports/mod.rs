//! `export` and `report --json`.

mod bolt;
mod clients;
mod hotspot;
mod losses;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::Scratch;
use crate::support::synthetic::{Random, Synthetic};

const FORMATS: [&str; 4] = ["folded", "pprof", "firefox", "json"];

/// `a` has 90 samples of period 1, and `b` has 10 of period 1,000.
pub fn uneven() -> Scratch {
    let mut recording = Synthetic::new(&["cycles"]);
    recording.events[0].attr.kind = 0;
    recording.comm("app", true);
    (0..90).for_each(|_| _ = recording.stack(0, 1, "main;a"));
    (0..10).for_each(|_| _ = recording.stack(0, 1000, "main;b"));
    let scratch = Scratch::new();
    scratch.write("perf.data", recording.file());
    scratch
}

/// `count` samples of four threads, on stacks that recurse and mostly differ.
pub fn tangled(seed: u64, count: usize) -> Synthetic {
    let (mut random, mut recording) = (Random(seed), Synthetic::new(&["cycles"]));
    recording.events[0].attr.kind = 0;
    for tid in 100..104 {
        recording.on(100, tid).comm(format!("thread{tid}"), false);
    }
    for _ in 0..count {
        let frames = (0..1 + random.below(16)).map(|_| format!("f{}", random.below(9)));
        let stack = frames.collect::<Vec<_>>().join(";");
        let (tid, period) = (100 + random.below(4) as u32, 1 + random.below(999) as u64);
        recording.on(100, tid).stack(0, period, &stack);
    }
    recording
}

fn json(scratch: &Scratch, arguments: &str) -> Value {
    serde_json::from_str(&scratch.ok(&format!("reperf {arguments}"))).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn index(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

type Stacks = BTreeMap<String, u64>;

fn read_folded(text: &str) -> Stacks {
    let lines = text.lines().map(|line| line.rsplit_once(' ').unwrap());
    lines
        .map(|(stack, period)| (stack.into(), period.parse().unwrap()))
        .collect()
}

fn read_json(profile: &Value) -> Stacks {
    let mut stacks = Stacks::new();
    for stack in list(&profile["stacks"]) {
        let mut names = vec![
            profile["threads"][index(&stack["thread"])]["comm"]
                .as_str()
                .unwrap(),
        ];
        for location in list(&stack["locations"]) {
            let frames = list(&profile["locations"][index(location)]["frames"]).iter();
            names.extend(frames.map(|frame| {
                profile["functions"][index(&frame["function"])]["name"]
                    .as_str()
                    .unwrap()
            }));
        }
        *stacks.entry(names.join(";")).or_default() += stack["period"].as_u64().unwrap();
    }
    stacks
}

fn read_firefox(profile: &Value) -> Stacks {
    let mut stacks = Stacks::new();
    for thread in list(&profile["threads"]) {
        let tables = thread.as_object().unwrap().values();
        for table in tables.filter(|table| table["length"].is_number()) {
            let mut columns = table
                .as_object()
                .unwrap()
                .values()
                .filter_map(Value::as_array);
            assert!(columns.all(|column| column.len() == index(&table["length"])));
        }
        let samples = &thread["samples"];
        assert!(list(&samples["time"]).is_sorted_by_key(Value::as_f64));
        let scale = if samples["weightType"] == "tracing-ms" {
            1e6
        } else {
            1.0
        };
        for (mut stack, weight) in list(&samples["stack"]).iter().zip(list(&samples["weight"])) {
            let mut names = Vec::new();
            while !stack.is_null() {
                let frame = index(&thread["stackTable"]["frame"][index(stack)]);
                let function = index(&thread["frameTable"]["func"][frame]);
                names.insert(
                    0,
                    thread["stringArray"][index(&thread["funcTable"]["name"][function])]
                        .as_str()
                        .unwrap(),
                );
                stack = &thread["stackTable"]["prefix"][index(stack)];
            }
            names.insert(0, thread["name"].as_str().unwrap());
            *stacks.entry(names.join(";")).or_default() +=
                (weight.as_f64().unwrap() * scale).round() as u64;
        }
    }
    stacks
}

/// The stacks, on which the three formats of text must agree.
fn stacks(scratch: &Scratch, flags: &str) -> Stacks {
    let folded = read_folded(&scratch.ok(&format!("reperf export --format folded {flags}")));
    assert_eq!(
        read_json(&json(scratch, &format!("export --format json {flags}"))),
        folded
    );
    assert_eq!(
        read_firefox(&json(scratch, &format!("export --format firefox {flags}"))),
        folded
    );
    folded
}

#[test]
fn samples_weigh_their_periods() {
    let scratch = uneven();
    assert_eq!(
        stacks(&scratch, ""),
        read_folded("app;main;a 90\napp;main;b 10000")
    );
    let report = json(&scratch, "report --json --no-children");
    let row = &report["events"][0]["rows"][0];
    assert_eq!((&row["symbol"], &row["comm"]), (&"b".into(), &"app".into()));
    assert_eq!(
        format!("{:.1}", row["self"]["percent"].as_f64().unwrap()),
        "99.1"
    );
    let tree: Vec<_> = list(&row["tree"])
        .iter()
        .map(|node| format!("{} {}", node["depth"], node["symbol"]))
        .collect();
    assert_eq!(tree, [r#"0 "b""#, r#"1 "main""#]);
}

#[test]
fn totals_are_reports_under_every_filter() {
    let scratch = Scratch::new();
    let filters = [
        "",
        "--comms thread101",
        "-S f3,f4",
        "--tid 100,103",
        "--time 10%-60%",
        "--max-stack 2",
    ];
    for (seed, filter) in (0..).zip(filters) {
        scratch.write("perf.data", tangled(seed, 300).file());
        let mut own = Stacks::new();
        for (stack, period) in stacks(&scratch, filter) {
            *own.entry(stack.rsplit(';').next().unwrap().into())
                .or_default() += period;
        }
        let report = json(
            &scratch,
            &format!("report --json --no-children -g none -s sym {filter}"),
        );
        let rows = list(&report["events"][0]["rows"]).iter();
        let rows = rows.map(|row| {
            (
                row["symbol"].as_str().unwrap().into(),
                row["self"]["period"].as_u64().unwrap(),
            )
        });
        assert_eq!(own, rows.collect(), "{filter}");
    }
}

#[test]
fn output_does_not_depend_on_the_number_of_threads() {
    let scratch = Scratch::new();
    scratch.write("perf.data", tangled(7, 12_000).file());
    let exports = FORMATS.map(|format| format!("export --format {format}"));
    for command in exports
        .iter()
        .map(String::as_str)
        .chain(["flamegraph -o -"])
    {
        let sum = |threads| {
            scratch.ok(&format!(
                "RAYON_NUM_THREADS={threads} $REPERF {command} > out && cksum < out"
            ))
        };
        assert_eq!(sum(1), sum(5), "{command}");
    }
}

#[test]
fn the_busiest_event_is_shown_and_named() {
    let mut recording = Synthetic::new(&["cycles:k", "cycles:u"]);
    recording
        .comm("app", true)
        .stack(0, 900, "small")
        .stack(1, 1, "big")
        .stack(1, 1, "big");
    let scratch = Scratch::new();
    scratch.write("perf.data", recording.file());
    let chosen = scratch.run("reperf export --format folded");
    assert_eq!(chosen.stdout, "app;big 2\n");
    assert!(chosen.stderr.contains("Showing cycles:u") && chosen.stderr.contains("cycles:k"));
    assert_eq!(
        scratch.ok("reperf export --format folded -e cycles:k"),
        "app;small 900\n"
    );
    assert_eq!(
        scratch.ok("reperf export --format folded -e cycles"),
        "app;big 2\napp;small 900\n"
    );
    let missing = scratch.run("reperf export --format folded -e faults");
    assert!(missing.status == Some(1) && missing.stderr.contains("cycles:k, cycles:u"));
}

#[test]
fn recordings_merge_by_build_id_and_symbol() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    scratch.ok("mkdir far new; cp spin far/copy; cc -O1 -g -o new/spin \"$PROGRAMS/spin.c\"");
    scratch.ok("reperf record -g -o a ./spin && reperf record -g -o b far/copy && reperf record -g -o c new/spin");
    let leaves = |inputs| {
        let profile = json(&scratch, &format!("export --format json {inputs}"));
        let functions = list(&profile["functions"]).iter();
        (
            functions
                .filter(|function| function["name"] == "leaf")
                .count(),
            index(&profile["period"]),
        )
    };
    assert_eq!(
        leaves("-i a -i b"),
        (1, leaves("-i a").1 + leaves("-i b").1)
    );
    assert_eq!(leaves("-i a c").0, 2);
    assert!(
        stacks(&scratch, "-i a b c")
            .keys()
            .any(|stack| stack.contains(";main;mid;leaf"))
    );

    scratch.write(
        "faults",
        Synthetic::new(&["page-faults"]).stack(0, 1, "main").file(),
    );
    assert_eq!(
        scratch
            .run("reperf export --format json -i a faults")
            .status,
        Some(1)
    );
}

#[test]
fn names_cannot_break_a_folded_line() {
    let mut recording = Synthetic::new(&["cycles"]);
    let chain = [recording.function("pool 12"), recording.function("a;b\nc")];
    recording.comm(b"# x\xff", true).chain(
        0,
        5,
        &[crate::support::synthetic::KERNEL, chain[0], chain[1]],
    );
    let scratch = Scratch::new();
    scratch.write("perf.data", recording.file());
    assert_eq!(
        scratch.ok("reperf export --format folded"),
        "#_x\\xff;a:b\\x0ac;pool_12 5\n"
    );
}

#[test]
fn a_failed_write_fails_and_leaves_the_old_file() {
    let scratch = Scratch::new();
    scratch.write("perf.data", tangled(1, 2000).file());
    scratch.write("out", "old");
    let exports = FORMATS.map(|format| format!("export --format {format}"));
    for command in exports.iter().map(String::as_str).chain(["flamegraph"]) {
        for line in ["-o /dev/full", "-o - > /dev/full"] {
            let full = scratch.run(&format!("reperf {command} {line}"));
            assert!(
                full.status == Some(1) && full.stderr.contains("No space"),
                "{full:?}"
            );
        }
        let limited = scratch.run(&format!(
            "trap '' XFSZ; ulimit -f 1; reperf {command} -o out"
        ));
        assert_eq!(limited.status, Some(1), "{limited:?}");
        assert_eq!(scratch.ok("cat out; ls -A"), "oldout\nperf.data\n");
    }
    assert_eq!(
        scratch.run("reperf report --json > /dev/full").status,
        Some(1)
    );
}

#[test]
fn an_output_never_replaces_an_input() {
    let scratch = uneven();
    let before = scratch.read("perf.data");
    scratch.ok("ln -s perf.data link; cp perf.data other");
    for line in [
        "export --format json -o perf.data",
        "export --format json -i other perf.data -o link",
        "export --format json -i - -o perf.data < perf.data",
        "export --format json >> perf.data",
        "flamegraph -i other --diff link -o ./perf.data",
    ] {
        assert_eq!(
            scratch.run(&format!("reperf {line}")).status,
            Some(2),
            "{line}"
        );
    }
    assert_eq!(scratch.read("perf.data"), before);
}

#[test]
fn damage_and_emptiness_show_in_the_status() {
    let (scratch, whole) = (Scratch::new(), tangled(2, 200).pipe());
    scratch.write("perf.data", &whole[..whole.len() - 5]);
    let cut = scratch.run("reperf export --format folded -o out.gz");
    assert_eq!(cut.status, Some(3), "{cut:?}");
    assert!(scratch.read("out.gz").starts_with(b"\x1f\x8b"));
    assert_eq!(
        scratch.run("reperf flamegraph --comms nobody").status,
        Some(1)
    );
    assert!(!scratch.path("flamegraph.svg").exists());
}
