//! Tracepoint fields as sort keys and as costs, and costs in their units.

use crate::golden::recordings::allocations;
use crate::support::synthetic::Synthetic;
use crate::support::*;
use crate::tracepoints::in_namespace;

fn scratch() -> Scratch {
    let all = [
        ("main;parse;alloc", 9, 0, "small"),
        ("main;parse;alloc", 10, -1, "small"),
        ("main;load;alloc", 2_500_000, 1, "large"),
        ("main;load", 4000, 1, "large"),
    ];
    let scratch = Scratch::new();
    scratch.write("perf.data", allocations(&all).file());
    scratch
}

fn table(scratch: &Scratch, flags: &str) -> Vec<String> {
    rows(&scratch.ok(&format!("reperf report -g none -t , {flags}")))
}

#[test]
fn any_field_is_a_key_and_numbers_sort_as_numbers() {
    let scratch = scratch();
    let by_size = ["9,1", "10,1", "4000,1", "2500000,1"];
    for key in [
        "bytes_req",
        "alloc.bytes_req",
        "kmem:alloc.bytes_req",
        "%1.bytes_req",
    ] {
        assert_eq!(
            table(&scratch, &format!("-F {key},sample")),
            by_size,
            "{key}"
        );
    }
    assert_eq!(
        table(&scratch, "-F node,pool,sample"),
        ["-1,small,1", "0,small,1", "1,large,2"]
    );
    assert_eq!(table(&scratch, "-F trace_fields")[0], "9,0,small");
    assert_eq!(table(&scratch, "-F 'alloc.*'")[0], "9,0,small");
    let refused = scratch.run("reperf report -s other.bytes_req");
    assert_eq!(refused.status, Some(2), "{refused:?}");
}

#[test]
fn a_field_can_be_the_cost_of_every_view() {
    let scratch = scratch();
    assert_eq!(
        table(&scratch, "--weigh bytes_req -F cost_children,cost,symbol"),
        [
            "2504019,0,[k] main",
            "2504000,4000,[k] load",
            "2500019,2500019,[k] alloc",
            "19,0,[k] parse"
        ]
    );
    let report = scratch.ok("reperf report --weigh bytes_req -g none -s symbol");
    assert!(
        report.contains("of event 'bytes_req of kmem:alloc'"),
        "{report}"
    );
    let load = Vec::from_iter(rows(&report)[1].split_whitespace().map(String::from));
    assert_eq!(
        load,
        ["100.00%", "0.16%", "2.504MB", "4.000kB", "[k]", "load"]
    );
    assert_eq!(
        scratch.ok("reperf export --format folded --weigh bytes_req"),
        "app;main;load 4000\napp;main;load;alloc 2500000\napp;main;parse;alloc 19\n"
    );
    let graph = scratch.ok("reperf flamegraph --weigh bytes_req -o -");
    assert!(graph.contains("<title>load (2.50 MB, 100.00%)"), "{graph}");
    let diff = scratch.ok("reperf diff --weigh bytes_req perf.data perf.data");
    assert!(diff.contains("2.504MB -> 2.504MB"), "{diff}");
    let timed = scratch.ok("reperf report --weigh bytes_req:ns -F cost,symbol -g none");
    assert!(timed.contains("2.500ms  [k] alloc"), "{timed}");
}

#[test]
fn what_cannot_be_weighed_is_refused_or_counted() {
    let scratch = scratch();
    for field in ["pool", "size"] {
        let refused = scratch.run(&format!("reperf report --weigh {field}"));
        assert_eq!(refused.status, Some(1));
        let choices = "choose from kmem:alloc.bytes_req, kmem:alloc.node";
        assert!(refused.stderr.contains(choices), "{refused:?}");
    }
    assert_eq!(
        scratch.run("reperf report --weigh node:furlongs").status,
        Some(2)
    );
    let signed = scratch.run("reperf report --weigh node");
    assert!(signed.stdout.contains("(approx.): 2\n"), "{signed:?}");
    assert!(
        signed.stderr.contains("1 samples weigh nothing"),
        "{signed:?}"
    );
}

#[test]
fn a_clock_shows_its_cost_as_time() {
    let (scratch, mut recording) = (Scratch::new(), Synthetic::new(&["cpu-clock"]));
    recording
        .stack(0, 1_500_000, "main;work")
        .stack(0, 250_000, "main");
    scratch.write("perf.data", recording.file());
    assert_eq!(
        rows(&scratch.ok("reperf report --show-cost -s symbol -g none")),
        [
            "   100.00%    14.29%     1.750ms     250.0us  [k] main",
            "    85.71%    85.71%     1.500ms     1.500ms  [k] work"
        ]
    );
}

#[test]
#[ignore = "needs root and perf"]
fn fields_of_the_kernel_are_counted_as_perf_counts_them() {
    let scratch = Scratch::new();
    let record = "reperf record -q -e raw_syscalls:sys_enter -e kmem:kmalloc \
        dd if=/dev/zero of=/dev/null bs=1 count=100 status=none";
    assert_eq!(in_namespace(&scratch, true, record).status, Some(0));
    let counts = |tool: &str, key: &str| {
        let report = scratch.ok(&format!("{tool} report --stdio -n -s {key}"));
        let words = rows(&report)
            .into_iter()
            .map(|row| Vec::from_iter(row.split_whitespace().map(String::from)));
        std::collections::BTreeSet::from_iter(words.filter(|words| words.len() == 3))
    };
    for key in ["id", "bytes_req"] {
        let ours = counts("reperf", key);
        assert!(ours.len() > 1, "{ours:?}");
        assert_eq!(ours, counts(&perfs().pop().unwrap(), key));
    }
}
