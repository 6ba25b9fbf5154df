//! A part of the DWARF that is gone is named, with a remedy that works.

use crate::support::*;

const READERS: [&str; 4] = ["report", "script", "flamegraph", "annotate outer"];
const NOTICE: &str = "Inlined functions are not shown";

#[track_caller]
fn assert_missed(scratch: &Scratch, file: &str) {
    for command in READERS {
        let outcome = scratch.run(&format!("reperf {command}"));
        let line = outcome.stderr.lines().find(|line| line.starts_with(NOTICE));
        assert!(
            outcome.status == Some(0) && line.is_some_and(|line| line.contains(file)),
            "{command}: {}",
            outcome.stderr
        );
    }
}

#[track_caller]
fn assert_whole(scratch: &Scratch) {
    for command in READERS {
        let notices = scratch.ok(&format!("reperf {command} 2>&1 >/dev/null"));
        assert!(!notices.contains(NOTICE), "{command}: {notices}");
    }
    assert!(scratch.ok("reperf report").contains("inner (inlined)"));
}

fn assert_split_unit_is_missed(compiler: &str) {
    let scratch = Scratch::new();
    let compile =
        format!("{compiler} -O2 -g -gsplit-dwarf -c -o objects/app.o $PROGRAMS/inlined.c");
    scratch.ok(&format!(
        "mkdir objects; {compile}; {compiler} -o app objects/app.o; reperf record -q -g ./app"
    ));
    assert_whole(&scratch);
    scratch.ok("mv objects/app.dwo kept");
    assert_missed(&scratch, "objects/app.dwo is missing");
    assert!(
        !scratch
            .ok("reperf report --no-inline 2>&1")
            .contains(NOTICE)
    );
    scratch.ok(&format!("{compile} -Dinner=impostor"));
    assert_missed(&scratch, "of another build");
    scratch.ok("mv kept app.dwo");
    assert_whole(&scratch);
}

#[test]
fn a_missing_dwo_is_named_until_it_is_beside_the_binary() {
    assert_split_unit_is_missed("cc");
    assert_split_unit_is_missed("cc -gdwarf-4");
}

#[test]
#[ignore = "needs clang and dwz"]
fn clangs_dwo_and_a_dwz_supplement_are_missed_too() {
    assert_split_unit_is_missed("clang");
    let scratch = Scratch::new();
    scratch.ok(
        "cc -O2 -g -o app $PROGRAMS/inlined.c; cp app twin; dwz -m common app twin
         reperf record -q -g ./app; mv common kept",
    );
    assert_missed(&scratch, "common, into which dwz");
    scratch.ok("mv kept common");
    assert_whole(&scratch);
}
