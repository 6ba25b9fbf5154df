//! Different files with one build-id.

use super::recorded::RECORD;
use crate::archive::assert_travels;
use crate::support::*;

const FIXED_ID: &str = "-Wl,--build-id=0x1122334455667788";

/// Builds `./app`, which spends its time in `function`, after `padding` bytes of other code.
fn build(scratch: &Scratch, function: &str, padding: usize, flags: &str) {
    scratch.write(
        "app.c",
        format!(
            "#include <time.h>\nvoid never_ran(void) {{ __asm__(\".skip {padding}\"); }}\n\
             void {function}(void) {{ while (clock() < 50000) for (volatile int i = 0; i < 99999; i++); }}\n\
             int main(void) {{ {function}(); }}\n"
        ),
    );
    scratch.ok(&format!("rm -f app; cc {flags} -o app app.c"));
}

#[track_caller]
fn hottest(scratch: &Scratch, options: &str) -> String {
    let report = format!("reperf report --stdio --no-children -g none -d app -s sym {options}");
    let first = rows(&scratch.ok(&report)).remove(0);
    first.split_whitespace().nth(2).unwrap().to_owned()
}

#[test]
fn each_recording_keeps_the_names_of_the_file_that_ran() {
    // GNU ld gives the first two one id by itself.
    for (flags, padding) in [("-Wl,--build-id", 64), (FIXED_ID, 4096)] {
        let scratch = Scratch::new();
        for (function, padding) in [("fn_old", 64), ("fn_new", padding)] {
            build(&scratch, function, padding, flags);
            scratch.ok(&format!("{RECORD} -g -o {function}.data ./app"));
        }
        let ids = scratch.ok("for f in fn_*.data; do reperf buildid-list -i $f | grep /app; done");
        assert_eq!(ids.lines().next(), ids.lines().nth(1));
        for then in ["true", "touch app", "rm app"] {
            scratch.ok(then);
            for function in ["fn_old", "fn_new"] {
                assert_eq!(hottest(&scratch, &format!("-i {function}.data")), function);
            }
        }
    }
}

#[test]
fn two_such_files_in_one_recording_stay_apart_also_in_an_archive() {
    let scratch = Scratch::new();
    build(&scratch, "fn_old", 64, FIXED_ID);
    scratch.ok("mkdir old; mv app old");
    build(&scratch, "fn_new", 4096, FIXED_ID);
    scratch.ok(&format!("{RECORD} -g sh -c 'old/app; ./app'"));
    let folded = scratch.ok("reperf export --format folded");
    assert!(
        folded.contains("main;fn_old ") && folded.contains("main;fn_new "),
        "{folded}"
    );
    assert!(!folded.contains("never_ran"), "{folded}");
    assert_travels(scratch, "fn_old", "true");
}

#[test]
fn without_a_copy_only_the_same_contents_give_names() {
    let scratch = Scratch::new();
    build(&scratch, "fn_old", 64, FIXED_ID);
    scratch.ok(&format!("{RECORD} -N ./app; cp app saved"));
    assert_eq!(hottest(&scratch, ""), "fn_old");
    build(&scratch, "fn_new", 64, FIXED_ID);
    assert!(hottest(&scratch, "").starts_with("0x"));
    scratch.ok("reperf buildid-cache --add app");
    assert!(hottest(&scratch, "").starts_with("0x"));
    scratch.ok("cp saved app");
    assert_eq!(hottest(&scratch, ""), "fn_old");
}

#[test]
fn a_whole_copy_names_a_file_that_ran_stripped_but_another_build_does_not() {
    let scratch = Scratch::new();
    build(&scratch, "fn_new", 4096, FIXED_ID);
    scratch.ok("reperf buildid-cache --add app");
    build(&scratch, "fn_old", 64, FIXED_ID);
    scratch.ok(&format!("cp app whole; strip app; {RECORD} ./app"));
    assert!(!hottest(&scratch, "").contains('_'));
    scratch.ok("reperf buildid-cache --add whole");
    assert_eq!(hottest(&scratch, ""), "fn_old");
    scratch.ok("rm -r .debug; cp whole app");
    assert_eq!(hottest(&scratch, ""), "fn_old");
}

#[test]
fn an_unchanged_file_is_found_by_its_stamp_and_copied_once() {
    let scratch = Scratch::new();
    build(&scratch, "fn_old", 64, FIXED_ID);
    let list = "cd .debug/.build-id/11/22334455667788; ls | cut -d- -f1";
    scratch.ok(&format!("{RECORD} ./app; {RECORD} ./app"));
    assert_eq!(scratch.ok(list), "elf\nelf\nstamp\n");
    scratch.ok(&format!("touch app; {RECORD} ./app"));
    assert_eq!(scratch.ok(list), "elf\nelf\nstamp\nstamp\n");
}

#[test]
#[ignore = "needs perf"]
fn perf_finds_the_newest_and_its_own_recordings_get_no_guess() {
    let scratch = Scratch::new();
    let id = "-Wl,--build-id=0x0102030405060708090a0b0c0d0e0f1011121314";
    for (function, padding) in [("fn_old", 64), ("fn_new", 4096)] {
        build(&scratch, function, padding, id);
        scratch.ok(&format!("{RECORD} ./app"));
    }
    build(&scratch, "fn_old", 64, id);
    scratch.ok("perf record -q -N -e cpu-clock:u -o by-perf.data ./app");
    assert_eq!(hottest(&scratch, "-i by-perf.data"), "fn_old");
    scratch.ok("rm app");
    assert!(hottest(&scratch, "-i by-perf.data").starts_with("0x"));
    for perf in perfs() {
        let report = scratch.ok(&format!("{perf} report -i perf.data --stdio -s sym"));
        assert!(rows(&report)[0].contains("fn_new"), "{report}");
    }
}
