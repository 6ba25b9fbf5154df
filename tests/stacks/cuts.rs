//! Stacks larger than the copy: whole, or marked as cut and counted.

use super::*;

/// Each of these cases reaches further than a sample's own copy, with the calls that lead to `leaf`.
fn far_cases() -> [(&'static str, String); 5] {
    let recursion = "recurse;".repeat(1001);
    [
        ("frame_128k", "burn;leaf".into()),
        ("frame_4m", "burn;leaf".into()),
        ("untouched_frame", "burn;leaf".into()),
        ("slow_descent", format!("{recursion}burn;leaf")),
        ("other_signal_stack", String::new()),
    ]
}

#[test]
fn a_stack_that_reaches_past_the_copy_is_right_or_cut() {
    let scratch = with_frames("");
    for (case, calls) in far_cases() {
        for mode in ["", "--keep-stacks"] {
            let stacks = Stacks::record(&scratch, &format!("{mode} ./frames {case} 200"));
            let calls = format!("main;{case};{calls}");
            (stacks.through("leaf"))
                .assert_all(|s| s.starts_with(CUT) || is_under_start(s, &calls));
        }
    }
}

#[test]
#[ignore = "needs root, and BPF with BTF"]
fn root_gets_the_callers_that_lie_past_the_copy() {
    let scratch = with_frames("");
    for (case, calls) in far_cases() {
        let stacks = Stacks::record(&scratch, &format!("-F 500 ./frames {case} 300"));
        let calls = format!("main;{case};{calls}");
        (stacks.through("leaf")).assert_all(|stack| is_under_start(stack, &calls));
    }
    let stacks = Stacks::record(&scratch, "-F 500 ./frames alternating 400");
    for side in ["a", "b"] {
        let calls = format!("main;alternating;caller_{side};shared_frame;leaf_{side}");
        let stacks = stacks.through(&format!("leaf_{side}"));
        stacks.assert_all(|stack| is_under_start(stack, &calls));
    }
}

#[test]
#[ignore = "needs root"]
fn the_remedy_for_a_short_copy_is_one_that_was_not_in_use() {
    let scratch = with_frames("");
    scratch.ok("cp \"$REPERF\" . && chmod 777 .");
    for (options, is_largest) in [("-g", false), ("--call-graph dwarf,65528", true)] {
        let record = format!("{AS_NOBODY} ./reperf record {options} ./frames frame_128k 100");
        for notices in
            [record.as_str(), "reperf report -f --stdio"].map(|it| scratch.run(it).stderr)
        {
            assert!(notices.contains("ran out; record as root"), "{notices}");
            assert_eq!(notices.contains("65528"), !is_largest, "{notices}");
        }
    }
}

#[test]
fn callers_that_take_turns_above_a_large_frame_are_not_mixed_up() {
    let stacks = Stacks::record(&with_frames(""), "./frames alternating 300");
    for side in ["a", "b"] {
        let calls = format!("main;alternating;caller_{side};shared_frame;leaf_{side}");
        let stacks = stacks.through(&format!("leaf_{side}"));
        stacks.assert_all(|stack| {
            is_under_start(stack, &calls) || stack.starts_with(&format!("{CUT};shared_frame;"))
        });
    }
}

#[test]
fn an_earlier_stack_is_not_lent_to_a_later_caller() {
    let stacks = Stacks::record(&with_frames(""), "./frames succeeding 1000");
    assert!(
        stacks
            .through("first_work")
            .share(|stack| is_under_start(stack, "main;succeeding;first_caller;dive"))
            > 0.0
    );
    stacks
        .through("burn")
        .assert_all(|stack| !stack.contains("first_caller"));
}

#[test]
fn deep_recursion_is_marked_as_cut_and_counted_by_record_and_report() {
    let scratch = with_frames("");
    let recorded = scratch.run("reperf record -e cpu-clock -F 1000 -g ./frames recursion_5000 100");
    Stacks::read(&scratch)
        .through("leaf")
        .assert_all(|stack| stack.starts_with(&format!("{CUT};recurse;recurse;")));
    let reported = scratch.run("reperf report --stdio --sort symbol -g none");
    assert!(reported.stdout.contains(CUT), "{}", reported.stdout);
    for notices in [recorded.stderr, reported.stderr] {
        assert!(
            notices.contains("cut") && notices.contains('%'),
            "{notices}"
        );
    }
}

#[test]
fn the_kernels_chain_carries_frame_pointer_code_past_the_copy() {
    let scratch = with_frames("-O0 -fno-omit-frame-pointer");
    let stacks = Stacks::record(&scratch, "--call-graph dwarf,64 ./frames expression 60");
    stacks
        .through("leaf")
        .assert_all(|stack| stack.contains(";burn;leaf"));
    let stacks = Stacks::record(&scratch, "--call-graph dwarf,64 ./frames frame_20k 60");
    stacks
        .through("leaf")
        .assert_all(|stack| stack.contains(";main;frame_20k;burn;leaf"));
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_gets_whole_stacks_with_little_locked_memory() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    scratch.ok("cp \"$REPERF\" . && chmod 777 .");
    let recorded = scratch.run(&format!(
        "ulimit -l 64; {AS_NOBODY} ./reperf record -g ./spin 100 && chown 0 perf.data"
    ));
    assert_eq!(recorded.status, Some(0), "{}", recorded.stderr);
    assert_eq!(
        recorded
            .stderr
            .lines()
            .filter(|line| line.contains("kernel time"))
            .count(),
        1,
        "{}",
        recorded.stderr
    );
    Stacks::read(&scratch).assert_calls("main;mid;leaf");
}

#[test]
#[ignore = "needs root"]
fn time_in_clone_and_vfork_has_whole_stacks_in_parent_and_child() {
    let scratch = with_frames("");
    for case in ["many_threads", "many_vforks"] {
        // Each new task starts a new period, so that must be shorter than these tasks live.
        let options = "-F 40000 --call-graph dwarf,16384";
        let stacks = Stacks::record(&scratch, &format!("{options} ./frames {case} 100"));
        stacks.assert_calls(&format!("main;{case}"));
    }
}
