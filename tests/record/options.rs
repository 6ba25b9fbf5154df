//! What each option puts in the file.

use reperf::format::{Attr, Flag, sample_bit};

use super::*;

const RAW_STACK: u64 = sample_bit::REGS_USER | sample_bit::STACK_USER;

fn attr_with(scratch: &Scratch, options: &str) -> Attr {
    ok(scratch, &format!("record -N {options} true"));
    Recorded::read(scratch, "perf.data").events[0].attr.clone()
}

#[test]
fn plain_g_stores_whole_callchains_and_no_stack_memory() {
    let scratch = with_spin();
    ok(&scratch, "SECRET=on-the-stack record -g ./spin 100");
    let recorded = Recorded::read(&scratch, "perf.data");
    assert_eq!(recorded.events.len(), 1);
    assert!(!recorded.events[0].attr.samples(RAW_STACK));
    assert!(!String::from_utf8_lossy(&recorded.bytes).contains("on-the-stack"));
    assert!(recorded.data.len() / recorded.samples().len() < 200);
    assert!(share(&scratch, "--children --sort symbol", "_start") > 90.0);
}

#[test]
fn a_trailing_g_keeps_the_mode() {
    let scratch = Scratch::new();
    let kept = attr_with(&scratch, "--call-graph dwarf,64000 -g --keep-stacks");
    assert_eq!(
        (kept.sample_type & RAW_STACK, kept.sample_stack_user),
        (RAW_STACK, 64000)
    );
    assert_eq!(
        attr_with(&scratch, "--call-graph fp,9 -g").sample_max_stack,
        9
    );
}

#[test]
fn options_add_their_fields() {
    let scratch = Scratch::new();
    let plain = attr_with(&scratch, "-c 100000").sample_type;
    assert_eq!(plain, sample_bit::IP | sample_bit::TID | sample_bit::TIME);
    for (option, bits) in [
        ("-P", sample_bit::PERIOD),
        ("--sample-cpu", sample_bit::CPU),
        ("-d", sample_bit::ADDR | sample_bit::DATA_SRC),
        ("-R", sample_bit::RAW | sample_bit::CPU),
        ("-e task-clock:u", sample_bit::IDENTIFIER),
        ("-T --aio", 0),
    ] {
        assert_eq!(
            attr_with(&scratch, &format!("-c 100000 {option}")).sample_type,
            plain | bits,
            "{option}"
        );
    }
    assert_eq!(attr_with(&scratch, "").clockid, libc::CLOCK_MONOTONIC);
    assert_eq!(
        attr_with(&scratch, "-k boottime").clockid,
        libc::CLOCK_BOOTTIME
    );
}

#[test]
fn a_fixed_period_is_kept_even_when_it_is_recorded() {
    let scratch = with_load();
    scratch.ok("reperf record -e page-faults:u -c 100 -P ./load faults 5000");
    let recorded = Recorded::read(&scratch, "perf.data");
    assert!((45..55).contains(&recorded.samples().len()));
    assert!(recorded.samples().iter().all(|sample| sample.period == 100));
}

#[test]
fn a_frequency_above_the_limit_is_lowered_or_refused() {
    let scratch = Scratch::new();
    assert!(
        ok(&scratch, "record -F 99000000 true")
            .stderr
            .contains("perf_event_max_sample_rate")
    );
    assert!(
        Recorded::read(&scratch, "perf.data").events[0]
            .attr
            .sample_period
            < 99_000_000
    );
    assert_eq!(
        run(&scratch, "record -F 99000000 --strict-freq true").status,
        Some(2)
    );
}

#[test]
fn each_event_keeps_its_own_terms_and_samples() {
    let scratch = with_load();
    scratch.ok("reperf record -g -e '{cpu-clock/freq=2000/u,page-faults/call-graph=no/u}' ./load faults 300");
    let recorded = Recorded::read(&scratch, "perf.data");
    let shape = |attr: &Attr| (attr.sample_period, attr.samples(sample_bit::CALLCHAIN));
    assert_eq!(
        [0, 1].map(|event| shape(&recorded.events[event].attr)),
        [(2000, true), (1, false)]
    );
    assert_eq!(recorded.features.groups[0].members, 2);
    assert!(
        recorded
            .samples()
            .iter()
            .filter(|sample| recorded.events.with_id(sample.id.id) == Some(1))
            .count()
            > 300
    );
}

#[test]
fn switches_are_recorded_under_the_first_event() {
    let scratch = Scratch::new();
    for option in ["--switch-events", "--latency", "--off-cpu"] {
        ok(&scratch, &format!("record -N {option} sleep 0.01"));
        let recorded = Recorded::read(&scratch, "perf.data");
        assert!(recorded.events[0].attr.has(Flag::ContextSwitch));
        assert!(recorded.count(record_kind::SWITCH) >= 2, "{option}");
    }
}

#[test]
#[ignore = "needs root"]
fn off_cpu_samples_each_wait_with_its_stack_or_says_why_not() {
    let scratch = Scratch::new();
    scratch.ok("reperf record --off-cpu sleep 0.01");
    assert!(scratch.ok("reperf script").contains("nanosleep"));
    let ordinary = ok(
        &scratch,
        &format!("cp $REPERF .; chmod 777 .; {AS_NOBODY} ./reperf record -N --off-cpu sleep 0.01"),
    );
    assert!(
        ordinary.stderr.contains("waits have no stacks"),
        "{}",
        ordinary.stderr
    );
    assert_eq!(Recorded::read(&scratch, "perf.data").events.len(), 1);
}

#[test]
fn a_controller_turns_sampling_on_and_off() {
    let scratch = with_spin();
    scratch.write("phases", "tell() { echo $1 >ctl; head -c 5 ack >/dev/null; }
        ./unwanted 40; tell enable; ./spin 60; tell disable; ./unwanted 40; echo stop >ctl; exec sleep 600");
    ok(
        &scratch,
        "cp spin unwanted; mkfifo ctl ack; record -D -1 --control fifo:ctl,ack sh phases",
    );
    assert_mostly(&scratch, "perf.data", "leaf");
    assert_eq!(share(&scratch, "--sort comm", "unwanted"), 0.0);
}

#[test]
fn a_delay_skips_the_start_but_not_its_mappings() {
    let scratch = with_spin();
    ok(
        &scratch,
        "start -D 200 ./spin 600000; await 'larger perf.data 10000'; kill $recorder; wait $recorder",
    );
    let recorded = Recorded::read(&scratch, "perf.data");
    let execs = recorded
        .raw()
        .filter(|raw| matches!(Record::decode(*raw), Ok(Record::Comm { exec: true, .. })));
    let started =
        reperf::format::SampleId::decode_trailer(execs.last().unwrap(), &recorded.events[0].attr)
            .unwrap()
            .time;
    assert!(recorded.samples()[0].id.time >= started + 150_000_000);
    assert_mostly(&scratch, "perf.data", "leaf");
}

#[test]
fn a_pipe_carries_the_recording_and_not_the_workloads_output() {
    let scratch = with_spin();
    for compression in ["", "-z"] {
        let outcome = ok(
            &scratch,
            &format!("record -g {compression} -o - sh -c 'echo hello; ./spin 60' | cat >piped"),
        );
        assert!(outcome.stderr.contains("hello"));
        assert_mostly(&scratch, "piped", "leaf");
        assert!(scratch.ok("reperf buildid-list -i piped").contains("/spin"));
    }
}

#[test]
fn compression_shrinks_the_file() {
    let scratch = with_spin();
    ok(&scratch, "record -g -z=3 ./spin 200");
    let recorded = Recorded::read(&scratch, "perf.data");
    let compression = recorded.features.compression.unwrap();
    assert!(
        compression.level == 3 && compression.ratio >= 5,
        "{compression:?}"
    );
    assert_mostly(&scratch, "perf.data", "leaf");
}

#[test]
fn bad_values_are_usage_errors() {
    let scratch = Scratch::new();
    for options in [
        "-F 0",
        "-c 0",
        "-F 9 -c 9",
        "-m 0",
        "-m 9T",
        "-k sundial",
        "-j sideways",
        "-z=23",
        "-D 9-1",
        "--call-graph dwarf,99999",
        "--call-graph lbr -b",
        "--max-size 5",
        "--switch-output=5",
        "--switch-max-files 2",
        "--switch-output -o /dev/null",
        "--control ctl",
        "--all-user --all-kernel",
        "--kcore",
        "-e cpu-clock/time=0/",
    ] {
        assert_eq!(
            run(&scratch, &format!("record {options} true")).status,
            Some(2),
            "{options}"
        );
    }
}

#[test]
fn quiet_is_silent() {
    assert_eq!(
        ok(&Scratch::new(), "reperf record -q -N -g true").stderr,
        ""
    );
}
