//! Keys and filters on a program whose time is all in inlined code.

use crate::support::{Scratch, rows};

fn recorded(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.ok(&format!(
        "cc -O2 -g -o app $PROGRAMS/inlined.c; reperf record -q -e cpu-clock:u {flags} ./app"
    ));
    scratch
}

/// The first cell of the row that ends in `key`.
#[track_caller]
fn percent(report: &str, key: &str) -> f64 {
    let row = rows(report)
        .into_iter()
        .find(|row| row.trim_end().ends_with(key));
    let row = row.unwrap_or_else(|| panic!("no {key} in {report}"));
    row.trim().split_once('%').unwrap().0.parse().unwrap()
}

#[test]
fn the_lines_that_call_inlined_code_have_it_as_children() {
    let scratch = recorded("-g");
    let report = scratch.ok("reperf report --children --sort srcline -g none");
    for line in ["inlined.c:19", "inlined.c:15", "inlined.c:11"] {
        assert!((90.0..=100.0).contains(&percent(&report, line)), "{report}");
    }
    // Self cost stays with the instruction's own line, and trees show each frame once.
    let own = scratch.ok("reperf report --no-children --sort srcline -g none");
    assert!(percent(&own, "inlined.c:7") + percent(&own, "inlined.c:11") > 90.0);
    let chains = scratch.ok("reperf report --children --sort srcline -g folded");
    assert!(chains.contains("main;outer;middle"), "{chains}");
    assert!(!chains.contains("outer;outer"), "{chains}");
}

#[test]
fn a_filter_finds_inlined_functions_with_or_without_stacks() {
    for flags in ["-g", ""] {
        let scratch = recorded(flags);
        let samples = |name| {
            let script = scratch.ok(&format!("reperf script -F tid -S {name}"));
            let report = format!("reperf report --no-children -g none -F sample,dso -S {name}");
            let report = rows(&scratch.ok(&report)).concat();
            let count = rows(&script).len();
            assert_eq!(
                Vec::from_iter(report.split_whitespace()),
                [&count.to_string(), "app"]
            );
            count
        };
        let [inner, middle, outer] = ["inner", "middle", "outer"].map(samples);
        assert!(0 < inner && inner <= middle && middle <= outer, "{flags}");
        // The symbol's column stays, since it does not repeat the filter.
        let report = scratch.ok("reperf report --no-children -g none -S middle");
        assert!(percent(&report, "[.] outer") > 90.0);
        assert!(rows(&scratch.ok("reperf report --no-inline -S inner")).is_empty());
    }
}
