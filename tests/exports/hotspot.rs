//! hotspot finds what it looks for, and its parser reads what it has us record.

use super::{index, json, list};
use crate::support::Scratch;
use crate::tracepoints::in_namespace;

#[test]
fn hotspot_offers_off_cpu_recording_compression_and_cpus() {
    let scratch = Scratch::new();
    let text = scratch.ok("reperf version --build-options; reperf record --help");
    for wanted in [
        "libtraceevent: [ on  ]",
        "zstd: [ on  ]",
        "--switch-events",
        "--sample-cpu",
    ] {
        assert!(text.contains(wanted), "{wanted}");
    }
}

#[test]
#[ignore = "needs root and hotspot"]
fn hotspots_parser_reads_an_off_cpu_recording() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    let recorded = in_namespace(
        &scratch,
        true,
        "reperf record -o perf.data --call-graph dwarf --sample-cpu --mmap-pages 16M --event cpu-clock \
         --switch-events --event sched:sched_switch sh -c './spin; sleep 1'",
    );
    assert_eq!(recorded.status, Some(0), "{recorded:?}");
    let report = json(&scratch, "report --json -g none");
    let samples = list(&report["events"])
        .iter()
        .map(|event| index(&event["samples"]));
    let parser = "/usr/lib/*/libexec/hotspot-perfparser --input perf.data";
    let stats = scratch.ok(&format!("{parser} --print-stats"));
    let expected = format!("samples: {}", samples.sum::<usize>());
    assert!(
        stats.lines().any(|line| line == expected),
        "{expected}\n{stats}"
    );

    // The parser sends hotspot each name that a sample needs, after its length.
    scratch.ok(&format!("{parser} --output stream"));
    let stream = scratch.read("stream");
    for name in [
        "leaf",
        "mid",
        "main",
        "sched:sched_switch",
        "prev_state",
        "do_nanosleep",
    ] {
        let string = [&(name.len() as u32).to_be_bytes(), name.as_bytes()].concat();
        assert!(memchr::memmem::find(&stream, &string).is_some(), "{name}");
    }
}
