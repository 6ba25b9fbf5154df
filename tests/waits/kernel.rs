//! Waits as the real kernel records them.

use crate::support::{Scratch, perfs, rows};

const BUILD: &str = "cc -O2 -g -pthread -o waits \"$PROGRAMS/waits.c\"";

/// The milliseconds of an event in the stacks that mention `frame`.
fn milliseconds(scratch: &Scratch, event: &str, frame: &str) -> u64 {
    let folded = scratch.ok(&format!("reperf export --format folded -e {event}"));
    let lines = folded.lines().filter(|line| line.contains(frame));
    let periods = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    periods.sum::<u64>() / 1_000_000
}

#[test]
fn any_user_gets_the_duration_of_waits() {
    let scratch = Scratch::new();
    scratch.ok(&format!("{BUILD} && reperf record --off-cpu ./waits"));
    let waited = milliseconds(&scratch, "wall-clock", "[blocked]");
    assert!(waited >= 600, "{waited}");
    assert!(milliseconds(&scratch, "on-cpu", "main;work") >= 20);
    assert!(milliseconds(&scratch, "blocked", "main;work") < 300);
}

#[test]
fn a_wait_is_not_counted_while_recording_is_paused() {
    let scratch = Scratch::new();
    scratch.ok("mkfifo ctl ack");
    let workload =
        "sleep 1 & sleep 0.1; echo disable > ctl; read reply < ack; date +%s%3N > paused; sleep 1";
    scratch.ok(&format!(
        "date +%s%3N > begun; reperf record --off-cpu --control fifo:ctl,ack -- sh -c '{workload}'"
    ));
    let window: u64 = scratch
        .ok("echo $(($(cat paused) - $(cat begun)))")
        .trim()
        .parse()
        .unwrap();
    let slept = milliseconds(&scratch, "blocked --comms sleep", "");
    assert!(
        slept <= 2 * window,
        "two sleeps took {slept} ms of {window}"
    );
}

#[test]
#[ignore = "needs root"]
fn root_gets_their_stacks_too() {
    let scratch = Scratch::new();
    scratch.ok(&format!(
        "{BUILD} && reperf record --off-cpu ./waits with-thread"
    ));
    let blocked = |frame| milliseconds(&scratch, "blocked", frame);
    assert!(blocked("main;long_wait") >= 590);
    assert!(blocked("main;short_waits") >= 25);
    assert!(blocked("wait_for_ever") >= 300);
    assert_eq!(blocked("[stack unknown]"), 0);
}

#[test]
#[ignore = "needs root and perf"]
fn perfs_recordings_of_switches_have_waits() {
    let scratch = Scratch::new();
    scratch.ok(&format!("{BUILD} -O0 -fno-omit-frame-pointer"));
    for perf in perfs() {
        scratch.ok(&format!(
            "{perf} record -q -o perf.data -g -e context-switches -c 1 --switch-events ./waits"
        ));
        assert!(!scratch.ok("reperf report -g none").contains("'blocked'"));
        assert!(milliseconds(&scratch, "blocked", "nanosleep") >= 600);
    }
}

#[test]
fn a_compilers_rows_name_their_source_files() {
    let scratch = Scratch::new();
    let function =
        |n| format!("int f{n}(int x) {{ int s = 0; while (x--) s += x * {n} ^ s; return s; }}\n");
    for name in ["first.c", "second.c"] {
        scratch.write(name, (0..150).map(function).collect::<String>());
    }
    scratch.ok("reperf record --latency -- cc -O2 -c first.c second.c");
    let report = rows(&scratch.ok("reperf report --latency --sort cmdline"));
    for (name, other) in [("first.c", "second.c"), ("second.c", "first.c")] {
        let names_it =
            |row: &String| row.contains("cc1") && row.contains(name) && !row.contains(other);
        assert!(report.iter().any(names_it), "{report:?}");
    }
}
