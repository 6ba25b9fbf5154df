//! When counting starts and ends, and with what status.

use super::*;

#[test]
fn every_run_prints_its_own_intervals_from_zero() {
    let scratch = Scratch::new();
    let rows = rows(
        &scratch,
        "-r 3 -I 20 --interval-count 2 -e duration_time,faults sleep 100",
    );
    assert_eq!(rows.len(), 12);
    for run in rows.chunks(4) {
        let durations = value(&run[0]) + value(&run[2]);
        let end = run[2]["interval"].as_f64().unwrap();
        assert!(
            end >= 0.04 && (durations / 1e9 - end).abs() < 0.5 * end,
            "{run:?}"
        );
        assert!(
            run[1]["counter-value"].as_str().unwrap().len() < 14,
            "{run:?}"
        );
    }
}

#[test]
fn intervals_add_up_to_the_total() {
    let rows = rows(
        &with_counted(),
        "-I 2 --summary -e faults:u ./counted faults 20000",
    );
    let (total, intervals) = rows.split_last().unwrap();
    let counted = intervals
        .iter()
        .filter(|row| row["counter-value"] != "<not counted>");
    assert_eq!(counted.map(value).sum::<f64>(), value(total));
}

#[test]
fn the_workloads_status_is_passed_on() {
    for (arguments, status) in [
        ("-I 10 sh -c 'exit 7'", 7),
        ("-r 3 sh -c 'mkdir first || exit 0; exit 7'", 7),
        ("sh -c 'kill -SEGV $$'", 139),
        ("--timeout 20 sleep 100", 0),
        ("--pre false true", 1),
        ("./no-such-program", 1),
        ("-e cylces true", 2),
        ("-A true", 2),
        ("-D -1 true", 2),
        ("-C 60000 true", 1),
        ("-p 2000000000", 1),
    ] {
        let outcome = Scratch::new().run(&format!("reperf stat {arguments}"));
        assert_eq!(
            outcome.status,
            Some(status),
            "{arguments}\n{}",
            outcome.stderr
        );
    }
}

#[test]
fn pre_and_post_surround_each_run() {
    let line = "reperf stat -r 2 --pre 'printf a' --post 'printf c' printf b";
    assert_eq!(Scratch::new().ok(line), "abcabc");
}

#[test]
fn a_signal_prints_the_counts_and_ends_the_workload() {
    let outcome = Scratch::new().run("reperf stat -r 9 sh -c 'kill -TERM $PPID; exec sleep 100'");
    assert_eq!(outcome.status, Some(143));
    assert!(outcome.stderr.contains("task-clock") && !outcome.stderr.contains("runs"));
}

#[test]
fn counting_a_process_ends_with_it() {
    let shown = with_counted().ok(
        "mkfifo go ctl ack; (read line < go; exec ./counted faults 2000) & pid=$!
         reperf stat -j -e faults:u --control fifo:ctl,ack -p $pid 2>&1 &
         exec 3<> ctl; echo ping >&3; read line < ack; echo > go; wait",
    );
    assert!(
        (2000.0..2500.0).contains(&value(&parse(&shown)[0])),
        "{shown}"
    );
}

#[test]
fn the_controller_decides_what_is_counted() {
    let scratch = with_counted();
    scratch.ok("mkfifo ctl ack");
    let script = "tell() { echo $1 > ctl; head -c 5 ack > /dev/null; }
        ./counted faults 9000; tell enable; ./counted faults 3000; tell disable
        ./counted faults 9000; echo stop > ctl; exec sleep 100";
    let rows = rows(
        &scratch,
        &format!("-D -1 --control fifo:ctl,ack -e faults:u sh -c '{script}'"),
    );
    assert!((3000.0..4000.0).contains(&value(&rows[0])), "{rows:?}");
}

#[test]
fn a_delay_leaves_out_the_start() {
    let rows = rows(
        &Scratch::new(),
        "-D 200 -I 400 --interval-count 1 -e duration_time sleep 100",
    );
    assert!(
        rows[0]["interval"].as_f64().unwrap() - value(&rows[0]) / 1e9 >= 0.199,
        "{rows:?}"
    );
}

#[test]
fn the_controller_finds_an_event_that_was_renamed() {
    let scratch = with_counted();
    scratch.ok("mkfifo ctl ack");
    let script = "echo enable faults > ctl; head -c 5 ack > /dev/null; ./counted faults 3000";
    let flags = "-D -1 --control fifo:ctl,ack --all-user -e faults,cs";
    let rows = rows(&scratch, &format!("{flags} sh -c '{script}'"));
    assert_eq!(rows[0]["event"], "faults:u");
    assert!(value(&rows[0]) >= 3000.0, "{rows:?}");
    assert_eq!(rows[1]["counter-value"], "<not counted>");
}
