//! What `record` and the readers say when samples are few.

use super::*;

/// Runs a script that records, and checks that it and the report both say `cause`. Returns the former's lines.
#[track_caller]
fn assert_explained(scratch: &Scratch, script: &str, cause: &str) -> String {
    let said = ok(scratch, script).stderr;
    let reported = ok(scratch, "reperf report -f --stdio").stderr;
    for lines in [&said, &reported] {
        assert!(lines.contains(cause), "{script}\n{lines}");
    }
    said
}

#[test]
fn a_deadlock_is_pointed_to_off_cpu() {
    let scratch = with_waiters();
    let script = "hang; record -p $target sleep 0.3; echo >line";
    let said = assert_explained(&scratch, script, "Record with --off-cpu");
    assert!(!said.contains("-F"), "{said}");
    let script = "hang; record --off-cpu -p $target sleep 0.3; echo >line; reperf report --stdio";
    let said = ok(&scratch, script).stderr;
    assert!(
        !said.contains("with --off-cpu") && !said.contains("no samples"),
        "{said}"
    );
}

#[test]
fn an_idle_parent_is_pointed_to_its_busy_children() {
    let scratch = with_spin();
    let script = "sh -c './spin 600000 & echo $! >pid; wait' & target=$!; await '[ -s pid ]'
        record -p $target sleep 2; kill $(cat pid)";
    let said = assert_explained(&scratch, script, "its children used");
    let worker = scratch.ok("cat pid");
    assert!(said.contains(&format!("-p {}.", worker.trim())), "{said}");
}

#[test]
fn an_idle_thread_is_pointed_to_its_process() {
    let script = "./hang spin & target=$!; await '[ $(ls /proc/$target/task | wc -l) = 3 ]'
        record -t $(ls /proc/$target/task | grep -vxm1 $target) sleep 2; kill $target";
    assert_explained(&with_waiters(), script, "record the process with -p");
}

#[test]
fn other_causes_of_an_empty_recording_are_named() {
    let scratch = with_spin();
    for (script, cause) in [
        ("record -D -1 ./spin 10", "Sampling never came on"),
        ("record -c 5000000000 ./spin 150", "lower -c"),
        (
            "reperf record -e alignment-faults:u ./spin 10",
            "did not occur",
        ),
    ] {
        assert_explained(&scratch, script, cause);
    }
}

#[test]
fn samples_that_miss_short_threads_are_said_to() {
    let scratch = with_waiters();
    let said = assert_explained(&scratch, "record -F 500 ./requests", "1000 threads");
    assert!(
        said.contains("The samples cover") && said.contains("with -a"),
        "{said}"
    );
    let script = "record --no-inherit sh -c './spin 300; :'";
    assert_explained(&scratch, script, "leave out --no-inherit");
}

#[test]
fn samples_that_cover_what_was_asked_get_no_notice() {
    let scratch = with_spin();
    for script in [
        "record ./spin 300",
        "record dd if=/dev/zero of=/dev/null bs=1M count=10000 status=none",
        "record -D 0-50 ./spin 500",
        "record --overwrite -m 4K ./spin 300",
        "reperf record -e page-faults:u ./spin 300",
    ] {
        let said = ok(&scratch, script).stderr;
        assert!(
            said.contains("Captured") && !said.contains("cover"),
            "{script}: {said}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_program_that_the_kernel_shields_is_named() {
    for (mode, command) in [("4755", "./spin 100"), ("711", "sh -c './spin 300; :'")] {
        let scratch = with_spin();
        let script = format!(
            "chown 65533 spin; chmod {mode} spin; chmod 777 .; cp $REPERF tool
            {AS_NOBODY} ./tool record -e cpu-clock:u {command}"
        );
        let said = assert_explained(&scratch, &script, "'spin' was not sampled");
        assert!(
            said.contains("as root with -a") && !said.contains("-F"),
            "{said}"
        );
    }
}
