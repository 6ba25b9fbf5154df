//! Small versions of the loads that `.ci/soak` runs in full.

use super::*;

/// More than a shell and `load` take to start.
const START_UP_FAULTS: u64 = 3000;

#[test]
fn samples_written_and_lost_add_up() {
    let scratch = with_load();
    let outcome = ok(
        &scratch,
        "reperf record -e page-faults:u -m 2 \
        sh -c 'kill -STOP $PPID; ./load faults 30000; kill -CONT $PPID; ./load faults 10000'",
    );
    let recorded = Recorded::read(&scratch, "perf.data");
    let (written, lost) = (recorded.samples().len() as u64, recorded.lost());
    assert!(lost > 20000);
    assert!(
        (40000..40000 + START_UP_FAULTS).contains(&(written + lost)),
        "{written} + {lost}"
    );
    let report = ok(&scratch, "reperf report --stdio");
    for stderr in [outcome.stderr, report.stderr] {
        assert!(
            stderr.contains(&format!("{lost} samples (")),
            "{lost}: {stderr}"
        );
    }
}

#[test]
fn page_faults_are_weighed_one_by_one() {
    let scratch = with_load();
    scratch.ok("reperf record -e page-faults:u ./load faults 200");
    let count = |symbol| {
        scratch
            .ok("reperf script -F period,ip,sym")
            .lines()
            .filter(|line| line.ends_with(symbol))
            .count()
    };
    assert_eq!((count("one_fault"), count("many_faults")), (1, 200));
    assert!(share(&scratch, "--sort symbol", "one_fault") < 0.5);
}

#[test]
fn every_short_process_is_named() {
    let scratch = with_load();
    ok(
        &scratch,
        "reperf record -g -e page-faults:u -c 20 ./load processes 200",
    );
    let recorded = Recorded::read(&scratch, "perf.data");
    assert_eq!(
        [record_kind::FORK, record_kind::EXIT].map(|kind| recorded.count(kind)),
        [200, 201]
    );
    assert!(recorded.samples().len() > 100);
    assert_eq!(share(&scratch, "--sort dso", "[unknown]"), 0.0);
}

#[test]
fn thousands_of_mappings_leave_names_intact() {
    let scratch = with_load();
    ok(&scratch, "record -g ./load mmaps 1500");
    assert!(Recorded::read(&scratch, "perf.data").count(record_kind::MMAP2) > 1500);
    assert_mostly(&scratch, "perf.data", "burn");
}

#[test]
fn threads_that_come_and_go_are_followed() {
    let scratch = with_load();
    ok(
        &scratch,
        "./load threads 40 & target=$!; await '[ $(ls /proc/$target/task | wc -l) -gt 30 ]'
        start -g -p $target; await 'larger perf.data 40000'; kill $target; wait $recorder",
    );
    let recorded = Recorded::read(&scratch, "perf.data");
    let threads: std::collections::HashSet<_> = recorded
        .samples()
        .iter()
        .map(|sample| sample.id.tid)
        .collect();
    assert!(threads.len() > 41, "{}", threads.len());
    assert!(share(&scratch, "--sort comm", "load") > 99.0);
}

#[test]
fn several_drainers_and_workers_give_one_ordered_file() {
    let scratch = with_load();
    ok(&scratch, "record -g --threads=3 -F 10000 ./load pair 150");
    let recorded = Recorded::read(&scratch, "perf.data");
    let samples = recorded.samples();
    let late = samples
        .windows(2)
        .filter(|pair| pair[0].id.time > pair[1].id.time)
        .count();
    assert!(late * 100 < samples.len(), "{late} of {}", samples.len());
    assert!(share(&scratch, "--children --sort symbol", "burn") > 95.0);
}

#[test]
fn lost_mappings_are_counted_and_read_again() {
    let scratch = with_load();
    scratch.build_spin("");
    scratch.write("flood", format!(
        "{PRELUDE}recorder=$PPID; kill -STOP $recorder; ./load mmaps 15000
        ./spin 600000 & target=$!; await 'grep -q spin /proc/$target/comm && grep -q libc /proc/$target/maps'
        kill -CONT $recorder; await '$REPERF script 2>/dev/null | grep -qw leaf'; kill $target"
    ));
    let first_cpu = "$(sed -n 's/^Cpus_allowed_list:.\\([0-9]*\\).*/\\1/p' /proc/self/status)";
    let outcome = ok(
        &scratch,
        &format!("record -F 500 taskset -c {first_cpu} sh flood"),
    );
    assert!(
        outcome.stderr.contains("tasks and mappings were lost"),
        "{}",
        outcome.stderr
    );
}
