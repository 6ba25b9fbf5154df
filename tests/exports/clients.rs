//! Other programs read our exports, and our recordings.

use linux_perf_data::linux_perf_event_reader::RecordType;
use linux_perf_data::{PerfFileReader, PerfFileRecord};

use super::{index, json, list, read_folded, uneven};
use crate::support::Scratch;

const RECORD_FLAGS: [&str; 5] = ["", "-g", "--call-graph fp", "-g --latency", "-g -z"];

/// Records `spin`, and returns the number of samples.
fn record(scratch: &Scratch, flags: &str) -> usize {
    scratch.ok(&format!("reperf record {flags} ./spin"));
    index(&json(scratch, "report --json -g none")["events"][0]["samples"])
}

#[test]
fn linux_perf_data_reads_our_recordings() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    for flags in RECORD_FLAGS {
        let expected = record(&scratch, flags);
        let file = std::fs::File::open(scratch.path("perf.data")).unwrap();
        let mut reader = PerfFileReader::parse_file(std::io::BufReader::new(file)).unwrap();
        let mut samples = 0;
        while let Some(record) = reader
            .record_iter
            .next_record(&mut reader.perf_file)
            .unwrap()
        {
            if let PerfFileRecord::EventRecord { record, .. } = record {
                record.parse().unwrap();
                samples += usize::from(record.record_type == RecordType::SAMPLE);
            }
        }
        assert_eq!(samples, expected, "{flags}");
        let build_ids = reader.perf_file.build_ids().unwrap();
        assert!(
            build_ids
                .values()
                .any(|object| object.path.ends_with(b"/spin")),
            "{flags}"
        );
    }
}

#[test]
#[ignore = "needs samply"]
fn samply_imports_our_recordings_and_writes_the_fields_that_we_do() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    // samply does not read compressed recordings, perf's or ours.
    for flags in &RECORD_FLAGS[..4] {
        let expected = record(&scratch, flags);
        scratch.ok("samply import --save-only -o samply.json perf.data");
        let theirs: serde_json::Value =
            serde_json::from_slice(&scratch.read("samply.json")).unwrap();
        let counts = list(&theirs["threads"])
            .iter()
            .map(|thread| index(&thread["samples"]["length"]));
        assert_eq!(counts.sum::<usize>(), expected, "{flags}");

        let ours = json(&scratch, "export --format firefox");
        let spin = |profile: &serde_json::Value| {
            list(&profile["libs"])
                .iter()
                .find(|lib| lib["name"] == "spin")
                .cloned()
        };
        assert_eq!(spin(&ours).unwrap(), spin(&theirs).unwrap());
        if ours["meta"]["preprocessedProfileVersion"]
            == theirs["meta"]["preprocessedProfileVersion"]
        {
            for table in [
                "samples",
                "stackTable",
                "frameTable",
                "funcTable",
                "resourceTable",
                "nativeSymbols",
                "markers",
            ] {
                let fields = |profile: &serde_json::Value| -> Vec<String> {
                    profile["threads"][0][table]
                        .as_object()
                        .unwrap()
                        .keys()
                        .cloned()
                        .collect()
                };
                assert_eq!(fields(&ours), fields(&theirs));
            }
        }
    }
}

#[test]
#[ignore = "needs inferno"]
fn inferno_folds_the_same_stacks_and_draws_ours() {
    let scratch = uneven();
    let drawn = scratch.ok("reperf export --format folded | inferno-flamegraph");
    assert!(drawn.contains("b (10,000 samples, 99.11%)"));
    scratch.build_spin("");
    record(&scratch, "-g");
    let in_leaf = |line| {
        let mut stacks = read_folded(&scratch.ok(line));
        stacks.retain(|stack, _| stack.ends_with(";leaf"));
        stacks
    };
    let ours = in_leaf("reperf export --format folded");
    assert!(!ours.is_empty());
    assert_eq!(ours, in_leaf("reperf script | inferno-collapse-perf"));
}

#[test]
#[ignore = "needs go"]
fn pprof_shows_totals_lines_inlined_frames_build_ids_and_threads() {
    // Go builds pprof when it is first used, and keeps it in the real home's cache.
    let home = std::env::var("HOME").unwrap();
    let pprof = |scratch: &Scratch, flags: &str| {
        scratch.ok(&format!(
            "reperf export --format pprof -o p.gz && HOME='{home}' go tool pprof {flags} p.gz"
        ))
    };
    let scratch = uneven();
    let top = pprof(&scratch, "-top");
    assert!(
        top.contains("10090 total") && top.contains("10000 99.11%"),
        "{top}"
    );

    scratch.ok("cc -O2 -g -o inlined \"$PROGRAMS/inlined.c\" && reperf record -g ./inlined");
    let (top, listed) = (
        pprof(&scratch, "-top -lines"),
        scratch.ok("reperf buildid-list | grep /inlined"),
    );
    for expected in [
        "File: inlined",
        "Type: cpu",
        &listed[..40],
        "inlined.c:",
        "(inline)",
    ] {
        assert!(top.contains(expected), "{expected}\n{top}");
    }
    let tags = pprof(&scratch, "-tags");
    assert!(
        ["comm", "pid", "tid", "inlined"]
            .iter()
            .all(|tag| tags.contains(tag)),
        "{tags}"
    );
}
