//! Runtimes' frames in a made-up recording, through each view.

use reperf::base::{CpuMode, Runtime, RuntimeFrame, RuntimeLocation};
use reperf::format::StackPart::{self, Interpreter, Location, Native, Replaced};
use reperf::format::{Note, Record, RuntimeStack, Sample};

use super::*;
use crate::faults::parsers;
use crate::support::synthetic::{Random, Synthetic, USER, native, words};

fn recording() -> Synthetic {
    let mut recording = Synthetic::new(&["cycles"]);
    recording.on(7, 7).comm("app", true);
    recording.map(CpuMode::User, 0x1000, 0x1000, 0, "/no/such/library");
    let frame = |name: &str, file: &str, line| RuntimeFrame {
        name: name.into(),
        file: file.into(),
        first_line: 1,
        line,
    };
    let locations = [
        (Runtime::Python, "app.py", vec![frame("leaf", "app.py", 2)]),
        (
            Runtime::Python,
            "app.py",
            vec![frame("<module>", "app.py", 3)],
        ),
        (
            Runtime::Java,
            "[java]",
            vec![frame("A.small", "A.java", 5), frame("A.large", "A.java", 9)],
        ),
    ];
    for (number, (runtime, object, frames)) in (0..).zip(locations) {
        let location = RuntimeLocation {
            runtime,
            object: object.into(),
            frames,
        };
        recording.push(Record::Note(Note::RuntimeLocation { number, location }));
    }
    let python = [
        Interpreter(1),
        Location(0),
        Interpreter(1),
        Native(1),
        Location(1),
        Interpreter(1),
    ];
    let stacks: [(u64, &[StackPart]); 2] = [(30, &python), (10, &[Location(2), Replaced(4)])];
    for (period, parts) in stacks {
        let (chain, mut stack) = (
            words(&[USER, 0x1010, 0x1020, 0x1030, 0x1040, 0x1050]),
            Vec::new(),
        );
        parts.iter().for_each(|part| part.push_to(&mut stack));
        let sample = Sample {
            misc: 2,
            ip: 0x1010,
            period,
            callchain: native(&chain),
            runtime_stack: RuntimeStack::new(&stack),
            ..Sample::default()
        };
        recording.sample(0, sample);
    }
    recording
}

fn with_recording() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("perf.data", recording().file());
    scratch.write("app.py", "def leaf():\n    return 1\nleaf()\n");
    scratch
}

#[test]
fn frames_take_their_places_and_the_interpreter_shows_on_request() {
    let scratch = with_recording();
    scratch.write("pipe.data", recording().pipe());
    let stacks =
        |options: &str| Stacks::parse(&scratch.ok(&format!("reperf script -F ip,sym {options}"))).0;
    let usual = [
        "[unknown];<module>;[unknown];leaf",
        "[unknown];A.large;A.small (inlined)",
    ];
    assert_eq!(stacks(""), usual);
    assert_eq!(stacks("-i - <pipe.data"), usual);
    assert_eq!(stacks("--no-inline")[1], "[unknown];A.large");
    let all = "[unknown];[unknown];<module>;[unknown];[unknown];leaf;[unknown]";
    assert_eq!(stacks("--show-interpreter"), [all, usual[1]]);
}

#[test]
fn own_cost_goes_to_the_runtimes_function_and_line() {
    let scratch = with_recording();
    let report = |keys: &str| {
        let rows = rows(&scratch.ok(&format!(
            "reperf report --stdio --no-children -g none -s {keys}"
        )));
        Vec::from_iter(
            rows.iter()
                .map(|row| Vec::from_iter(row.split_whitespace()).join(" ")),
        )
    };
    assert_eq!(
        report("dso,sym"),
        ["75.00% app.py [.] leaf", "25.00% [java] [.] A.large"]
    );
    assert_eq!(report("srcline"), ["75.00% app.py:2", "25.00% A.java:5"]);
    let annotated = scratch.ok("reperf annotate --stdio leaf");
    assert!(
        annotated.contains("100.00 :   app.py:2      return 1"),
        "{annotated}"
    );
}

#[test]
fn exports_and_comparisons_have_the_frames() {
    let scratch = with_recording();
    for command in [
        "flamegraph -o -",
        "export --format firefox",
        "export --format json",
        "export --format folded",
        "diff perf.data perf.data",
    ] {
        let output = scratch.ok(&format!("reperf {command} | zcat -f"));
        assert!(
            output.contains("leaf") && output.contains("A.large"),
            "{command}"
        );
    }
    let graph = scratch.ok("reperf flamegraph -o -");
    assert!(graph.contains(">Python<") && graph.contains(">Java<"));
    let again =
        scratch.ok("reperf export --format pprof -o p; reperf report -i p --stdio -s srcline");
    assert!(again.contains("app.py:2"), "{again}");
}

#[test]
#[ignore = "needs perf"]
fn perf_sees_the_native_stacks() {
    let scratch = with_recording();
    for perf in perfs() {
        let stacks = Stacks::parse(&scratch.ok(&format!("{perf} script -i perf.data -F ip,sym")));
        assert_eq!(stacks.0, vec![["[unknown]"; 5].join(";"); 2]);
    }
}

#[test]
fn no_change_to_a_recording_upsets_a_reader() {
    let (recording, scratch, mut random) = (recording(), Scratch::new(), Random(1));
    let understood = (0..150).map(|_| {
        let mut records = recording.records.clone();
        let count = records.len();
        let record = &mut records[2 + random.below(count - 2)];
        let at = 8 + random.below(record.len() - 8);
        record[at] = [0, 1, 0x40, 0x80, 0xff][random.below(5)];
        parsers::recording(&recording.with_records(records).file(), scratch.dir())
    });
    assert!(understood.sum::<usize>() > 150);
}
