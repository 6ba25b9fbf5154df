//! Tracepoints, breakpoints and weak groups, through stat, record and script.

use reperf::format::Endian;
use reperf::format::tracing::{TracingData, TracingFiles};

use crate::stat::with_counted;
use crate::support::*;

/// Runs a script in a mount namespace of its own, with tracefs mounted or not.
pub fn in_namespace(scratch: &Scratch, mounted: bool, script: &str) -> Outcome {
    let setup = match mounted {
        true => "mountpoint -q /sys/kernel/tracing || mount -t tracefs nodev /sys/kernel/tracing",
        false => "umount -a -l -t tracefs,debugfs",
    };
    scratch.write("script", format!("{SHELL_PRELUDE}{setup}\n{script}"));
    scratch.run(&format!("unshare -m {STRICT_SHELL} script"))
}

#[track_caller]
fn traced(scratch: &Scratch, script: &str) -> String {
    let outcome = in_namespace(scratch, true, script);
    assert_eq!(outcome.status, Some(0), "{script}\n{}", outcome.stderr);
    outcome.stdout
}

const COPY: &str = "dd if=/dev/zero of=/dev/null bs=77 count=25 status=none";

#[test]
#[ignore = "needs root"]
fn globs_and_filters_count_exactly() {
    let events = "-e 'syscalls:sys_enter_writ[e]' -e 'sysc*:sys_enter_read' --filter 'count == 77'";
    let shown = traced(
        &Scratch::new(),
        &format!("reperf stat -x, {events} {COPY} 2>&1"),
    );
    let rows: Vec<_> = shown.lines().collect();
    assert!(
        rows[0].starts_with("25,,syscalls:sys_enter_write,"),
        "{shown}"
    );
    assert!(
        rows[1].starts_with("25,,syscalls:sys_enter_read,"),
        "{shown}"
    );
}

#[test]
#[ignore = "needs root"]
fn root_needs_no_mounted_tracefs_and_leaves_none() {
    let scratch = Scratch::new();
    let script = format!(
        "mount --make-rshared /; mount -t debugfs nodev /sys/kernel/debug || true
        cat /proc/self/mounts > before
        reperf record -q -e syscalls:sys_enter_write {COPY}
        reperf stat -e sched:sched_switch cat /proc/self/mounts > during
        cmp before during; cmp before /proc/self/mounts
        reperf script | grep -c 'count: 0x0000004d'"
    );
    let outcome = in_namespace(&scratch, false, &script);
    assert_eq!(outcome.stdout, "25\n", "{outcome:?}");
    let script = r#"setpriv --bounding-set -sys_admin "$REPERF" stat -e sched:sched_switch true"#;
    let refused = in_namespace(&scratch, false, script);
    assert!(refused.stderr.contains("mount -t tracefs"), "{refused:?}");
}

#[test]
#[ignore = "needs root"]
fn mistakes_name_their_remedy() {
    for (mounted, arguments, words) in [
        (false, "-e sched_switch", "did you mean sched:sched_switch"),
        (
            true,
            "-e sched:sched_swich",
            "did you mean sched:sched_switch",
        ),
        (true, "-e sched_switch", "did you mean sched:sched_switch"),
        (
            true,
            "-e sched:sched_switch --filter 'nope > 1'",
            "list --details",
        ),
        (true, "-e cs --filter 'a > 1'", "must follow"),
    ] {
        let outcome = in_namespace(
            &Scratch::new(),
            mounted,
            &format!("reperf stat {arguments} true"),
        );
        assert!(
            outcome.status != Some(0) && outcome.stderr.contains(words),
            "{outcome:?}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn the_self_test_counts_openat_exactly() {
    assert_eq!(
        traced(&Scratch::new(), "reperf test openat")
            .matches(": Ok (")
            .count(),
        2
    );
}

#[test]
#[ignore = "needs root"]
fn a_filtered_recording_is_decoded_without_tracefs() {
    let scratch = Scratch::new();
    let record = "reperf record -e syscalls:sys_enter_read --filter 'count == 77'";
    traced(
        &scratch,
        &format!("{record} {COPY}; {record} -o - {COPY} > piped"),
    );
    for script in ["reperf script", "cat piped | reperf script -i -"] {
        let shown = in_namespace(&scratch, false, script).stdout;
        let decoded = shown
            .lines()
            .filter(|line| line.contains("count: 0x0000004d"));
        assert_eq!(
            (decoded.count(), shown.lines().count()),
            (25, 25),
            "{shown}"
        );
    }
}

#[test]
#[ignore = "needs root and perf"]
fn perf_prints_our_recordings_as_we_do() {
    let scratch = Scratch::new();
    let events = "sched:sched_switch,sched:sched_process_exec,raw_syscalls:sys_enter,kmem:kmalloc";
    traced(&scratch, &format!("reperf record -e {events} sleep .01"));
    let whole_header = |bytes: &[u8]| memchr::memmem::find(bytes, b"data max type_len").is_some();
    assert!(whole_header(&scratch.read("perf.data")));
    let traces = |program: &str| {
        let shown = scratch.ok(&format!("{program} script -F trace"));
        shown
            .lines()
            .map(|line| line.trim().to_owned())
            .collect::<Vec<_>>()
    };
    let ours = traces("reperf");
    assert!(ours.iter().any(|line| line.contains("prev_state=S ==> ")));
    for perf in perfs() {
        assert_eq!(ours, traces(&perf));
    }
}

#[test]
#[ignore = "needs root"]
fn nearly_all_of_this_kernels_print_formats_are_evaluated() {
    let all = traced(
        &Scratch::new(),
        "cat /sys/kernel/tracing/events/*/*/format | sed 's/^name: /\\f&/'",
    );
    let formats: Vec<_> = all
        .split('\x0c')
        .skip(1)
        .map(|file| ("any".into(), file.into()))
        .collect();
    let total = formats.len();
    let files = TracingFiles {
        formats,
        ..TracingFiles::default()
    };
    let data = TracingData::parse(&files.encode(Endian::NATIVE)).unwrap();
    let formats: Vec<_> = (0..1 << 16).filter_map(|id| data.format(id)).collect();
    assert_eq!(formats.len(), total);
    let as_fields = formats
        .iter()
        .filter(|format| !format.has_usable_print_format());
    let as_fields: Vec<_> = as_fields.map(|format| format.full_name()).collect();
    assert!(as_fields.len() * 20 < total, "{as_fields:?}");
}

#[test]
#[ignore = "needs hardware breakpoints"]
fn a_breakpoint_sees_every_write() {
    let scratch = with_counted();
    let event = "-e mem:0x$(nm counted | sed -n 's/ D watched//p')/8:w:u ./counted writes 123";
    assert!(
        scratch
            .ok(&format!("reperf stat -x, {event} 2>&1"))
            .starts_with("123,")
    );
    let shown = scratch.ok(&format!("reperf record {event}; reperf script -F ip,sym"));
    assert_eq!(
        shown.lines().filter(|line| line.ends_with(" main")).count(),
        123,
        "{shown}"
    );
}

#[test]
fn record_goes_on_without_a_weak_groups_missing_member() {
    let scratch = with_counted();
    let record = |modifiers| {
        let group = format!("'{{software/config=999/,faults,minor-faults}}:u{modifiers}'");
        scratch.run(&format!(
            "reperf record -v -c 1 -e {group} ./counted faults 500"
        ))
    };
    assert_eq!(record("").status, Some(1));
    let weak = record("W");
    assert!(
        weak.stderr.contains("weak group software/config=999/u/3"),
        "{}",
        weak.stderr
    );
    let shown = scratch.ok("reperf script -F event");
    let samples = |name| {
        shown
            .split_whitespace()
            .filter(|&word| word == name)
            .count()
    };
    assert!(
        samples("faults:u:") >= 500 && samples("minor-faults:u:") >= 500,
        "{shown}"
    );
}
