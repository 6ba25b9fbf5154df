//! Whatever happens to the recorder, what it recorded and what was there before survive.

use std::os::unix::fs::PermissionsExt;

use super::*;

const SPIN_FOREVER: &str = "sh -c 'echo $$ >pid; exec ./spin 600000'";

fn files(scratch: &Scratch) -> String {
    scratch.ok("ls -A | sed '/^.debug$/d' | sort | xargs")
}

#[test]
fn a_killed_recorder_leaves_a_whole_file_and_no_orphan() {
    let scratch = with_spin();
    ok(
        &scratch,
        &format!(
            "start -g {SPIN_FOREVER}
        await 'larger perf.data 30000 && ls .debug/$PWD/spin/*/elf'
        kill -KILL $recorder; await 'gone $(cat pid)'; rm spin"
        ),
    );
    assert!(!Recorded::read(&scratch, "perf.data").is_finished());
    assert_mostly(&scratch, "perf.data", "leaf");
    let report = ok(&scratch, "reperf report --stdio");
    assert!(report.stderr.contains("killed"), "{}", report.stderr);
}

#[test]
fn a_recorder_that_falls_idle_still_writes_its_last_samples() {
    let scratch = with_spin();
    ok(
        &scratch,
        "start sh -c './spin 50; exec sleep 600'
        await 'reperf script --show-task-events 2>/dev/null | grep -q \"exec: sleep\"'
        kill -KILL $recorder",
    );
    assert!(Recorded::read(&scratch, "perf.data").samples().len() > 50);
}

#[test]
fn each_stopping_signal_finishes_the_file_and_the_workload() {
    let scratch = with_spin();
    for signal in ["HUP", "INT", "QUIT", "TERM"] {
        ok(
            &scratch,
            &format!(
                "start -o {signal} {SPIN_FOREVER}; await 'larger {signal} 8000'
            kill -{signal} $recorder; wait $recorder && gone $(cat pid)"
            ),
        );
        assert!(Recorded::read(&scratch, signal).is_finished(), "{signal}");
    }
}

#[test]
fn mistakes_touch_no_file() {
    let scratch = Scratch::new();
    let mistakes = [
        "record ./mistyped",
        "record -e cpu-clok true",
        "record -g -m 1 true",
        "record -p 4194305",
    ];
    for mistake in mistakes {
        assert!(
            matches!(run(&scratch, mistake).status, Some(1 | 2)),
            "{mistake}"
        );
    }
    assert_eq!(files(&scratch), "\n");
    scratch.write("perf.data", "new");
    scratch.write("perf.data.old", "old");
    mistakes
        .iter()
        .chain(&mistakes)
        .for_each(|mistake| _ = run(&scratch, mistake));
    assert_eq!(scratch.ok("cat perf.data perf.data.old"), "newold");
    assert_eq!(files(&scratch), "perf.data perf.data.old\n");
}

#[test]
fn a_ring_smaller_than_a_sample_is_refused() {
    let scratch = Scratch::new();
    let outcome = run(&scratch, "record -m 1 --call-graph dwarf,65528 touch ran");
    assert_eq!(outcome.status, Some(2));
    assert_eq!(files(&scratch), "\n");
    assert!(
        outcome.stderr.contains("smaller than one sample"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn an_output_that_cannot_be_made_stops_the_workload_from_running() {
    let scratch = Scratch::new();
    for output in ["missing/perf.data", "."] {
        let outcome = run(&scratch, &format!("record -o {output} touch ran"));
        assert_eq!(outcome.status, Some(1));
        assert!(outcome.stderr.contains("-o"), "{}", outcome.stderr);
    }
    assert_eq!(files(&scratch), "\n");
}

#[test]
fn the_second_recorder_of_one_file_is_refused() {
    let scratch = with_spin();
    let outcome = ok(
        &scratch,
        &format!(
            "start {SPIN_FOREVER}; await 'larger perf.data 8000'
        record true || echo $?; kill $recorder; wait $recorder"
        ),
    );
    assert_eq!(outcome.stdout, "1\n");
    assert!(
        outcome.stderr.contains("another recorder"),
        "{}",
        outcome.stderr
    );
    assert_eq!(files(&scratch), "perf.data pid spin\n");
    assert_mostly(&scratch, "perf.data", "leaf");
}

#[test]
fn recordings_and_the_cache_are_private() {
    let scratch = with_spin();
    ok(
        &scratch,
        "umask 0; echo earlier >perf.data; : >empty; ln -s perf.data link
        record -o link ./spin 20 && record -o empty true",
    );
    let mode = |name| scratch.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["perf.data", "empty", ".debug"].map(mode),
        [0o600, 0o600, 0o700]
    );
    assert_eq!(scratch.read("perf.data.old"), b"earlier\n");
    assert_eq!(files(&scratch), "empty link perf.data perf.data.old spin\n");
}

#[track_caller]
fn assert_failed_readably(scratch: &Scratch, outcome: &Outcome) {
    assert_eq!(outcome.status, Some(1), "{}", outcome.stderr);
    assert!(outcome.stderr.contains("make room"), "{}", outcome.stderr);
    assert!(Recorded::read(scratch, "perf.data").lists("spin"));
    assert_mostly(scratch, "perf.data", "leaf");
    ok(scratch, "gone $(cat pid)");
}

#[test]
fn a_file_that_may_grow_no_more_stays_readable() {
    let scratch = with_spin();
    let outcome = run(
        &scratch,
        &format!("ulimit -f 200; record -N {SPIN_FOREVER}"),
    );
    assert_failed_readably(&scratch, &outcome);
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_leaves_the_recording_readable() {
    let scratch = with_spin();
    scratch.write(
        "inside",
        format!(
            "{PRELUDE}mkdir disk; mount -t tmpfs -o size=100k none disk
        record -o disk/perf.data {SPIN_FOREVER} || status=$?; cp disk/perf.data .; exit $status"
        ),
    );
    assert_failed_readably(
        &scratch,
        &scratch.run(&format!("unshare -m {STRICT_SHELL} inside")),
    );
}

#[test]
fn a_stream_that_fails_is_a_failure() {
    let scratch = with_spin();
    assert_eq!(
        run(&scratch, "record -o /dev/full ./spin 600000").status,
        Some(1)
    );
    let closed = ok(
        &scratch,
        "(record -o - ./spin 600000 || echo $? >status) | head -c 1 >/dev/null; cat status",
    );
    assert_eq!(closed.stdout, "1\n");
}

#[test]
fn a_cache_that_cannot_be_written_costs_nothing() {
    let scratch = with_spin();
    let outcome = ok(&scratch, "touch .debug; record -g ./spin 50");
    assert!(
        outcome.stderr.contains("--buildid-dir"),
        "{}",
        outcome.stderr
    );
    assert_mostly(&scratch, "perf.data", "leaf");
}

#[test]
fn recorders_share_the_cache_and_repair_it() {
    let scratch = with_spin();
    let three = "for n in 1 2 3; do record -q -g -o $n ./spin 30 & done; wait; cmp spin .debug/$PWD/spin/*/elf";
    let outcome = ok(&scratch, three);
    assert_eq!(outcome.stderr, "");
    ok(
        &scratch,
        &format!("truncate -s 5000 .debug/$PWD/spin/*/elf; {three}"),
    );
}

#[test]
fn the_workloads_status_is_passed_on() {
    let scratch = Scratch::new();
    assert_eq!(run(&scratch, "record sh -c 'exit 7'").status, Some(7));
    assert_eq!(
        run(&scratch, "record sh -c 'kill -KILL $$'").status,
        Some(137)
    );
    assert!(Recorded::read(&scratch, "perf.data").is_finished());
}

#[test]
fn the_workload_inherits_nothing_of_ours() {
    let scratch = Scratch::new();
    scratch.write(
        "state",
        "ulimit -n; grep -E '^Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd",
    );
    let plain = ok(&scratch, "ulimit -Sn 200; sh state");
    assert_eq!(
        ok(&scratch, "ulimit -Sn 200; record -g sh state").stdout,
        plain.stdout
    );
}

#[test]
#[ignore = "needs root"]
fn the_cache_leaves_a_nearly_full_disk_to_the_recording() {
    let scratch = with_spin();
    scratch.write(
        "inside",
        format!(
            "{PRELUDE}mkdir disk; mount -t tmpfs -o size=1040k none disk; truncate -s 1000k spin
        record --buildid-dir disk/cache -o disk/perf.data ./spin 500 && cp disk/perf.data ."
        ),
    );
    assert!(
        ok(&scratch, &format!("unshare -m {STRICT_SHELL} inside"))
            .stderr
            .contains("left to the recording")
    );
    assert_mostly(&scratch, "perf.data", "leaf");
}
