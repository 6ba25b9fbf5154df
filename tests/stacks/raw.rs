//! Recordings that hold raw stacks, which readers unwind, and those that must not hold any.

use super::*;

#[test]
fn kept_stacks_are_unwound_by_the_reader_the_same_on_any_number_of_threads() {
    let scratch = with_frames("");
    Stacks::record(&scratch, "--keep-stacks ./frames expression 200")
        .assert_calls("main;expression;realigned;burn;leaf");
    let script =
        |threads: u32| scratch.ok(&format!("RAYON_NUM_THREADS={threads} \"$REPERF\" script"));
    assert!(script(1) == script(5));
}

#[test]
fn a_recording_holds_stack_memory_only_if_asked_to() {
    let scratch = with_frames("");
    // `frame_20k` fills its frame with ones.
    let holds_stack = || memchr::memmem::find(&scratch.read("perf.data"), &[1; 64]).is_some();
    let samples = Stacks::record(&scratch, "./frames frame_20k 200").0.len();
    assert!(!holds_stack());
    assert!(scratch.read("perf.data").len() < 16384 / 30 * samples);
    Stacks::record(&scratch, "--keep-stacks ./frames frame_20k 20");
    assert!(holds_stack());
}

#[test]
fn a_missing_binary_cuts_raw_stacks_and_is_named_as_the_cause() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    scratch.ok("reperf record -e cpu-clock -g --keep-stacks ./spin 50 && rm -r spin .debug");
    assert!(Stacks::read(&scratch).share(|stack| stack.starts_with(CUT)) > 0.8);
    let notices = scratch.run("reperf report --stdio").stderr;
    assert!(notices.contains("a binary was not found"), "{notices}");
}

#[test]
#[ignore = "needs perf and root"]
fn stacks_recorded_by_perf_are_unwound() {
    let scratch = with_frames("");
    for perf in perfs() {
        scratch.ok(&format!(
            "{perf} record -e cpu-clock --call-graph dwarf -m 1024 --buildid-all -o perf.data ./frames in_signal 80"
        ));
        Stacks::read(&scratch)
            .through("handler")
            .assert_all(|stack| is_under_start(stack, "main;in_signal;interrupted"));
    }
}

#[test]
#[ignore = "needs perf"]
fn perf_shows_the_stacks_that_record_unwound() {
    let scratch = Scratch::new();
    scratch.build_spin("-fomit-frame-pointer");
    Stacks::record(&scratch, "./spin 60");
    for perf in perfs() {
        Stacks::parse(&scratch.ok(&format!("{perf} script -F ip,sym --no-inline")))
            .assert_calls("main;mid;leaf");
    }
}
