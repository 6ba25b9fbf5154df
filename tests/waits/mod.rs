//! Waiting time and latency: on made-up schedules, whose answers are exact, and on the real kernel.

mod kernel;

use reperf::format::{Flag, Note, Record, Task};

use crate::support::Scratch;
use crate::support::synthetic::{Random, Synthetic};

const MS: u64 = 1_000_000;
const CLOCK: usize = 0;
const SWITCHES: usize = 1;

/// A recording with switch records, whose times are milliseconds from its first second.
struct Schedule(Synthetic);

impl Schedule {
    fn new() -> Self {
        let mut recording = Synthetic::new(&["cpu-clock", "context-switches"]);
        recording.events[CLOCK].attr.set(Flag::ContextSwitch, true);
        recording.events[SWITCHES].attr.config = 3;
        for name in ["main", "work", "other", "long", "short", "schedule"] {
            recording.function(name);
        }
        recording.comm("app", true);
        Self(recording)
    }

    fn off_cpu() -> Self {
        let mut schedule = Self::new();
        schedule.0.push(Record::Note(Note::OffCpu));
        schedule
    }

    fn at(&mut self, ms: u64) -> &mut Synthetic {
        self.0.at(1001 * MS + ms * MS)
    }

    fn thread(&mut self, tid: u32) -> &mut Self {
        self.0.on(100, tid);
        self
    }

    /// A sample that stands for a millisecond.
    fn run(&mut self, ms: u64, stack: &str) -> &mut Self {
        self.at(ms).stack(CLOCK, MS, stack);
        self
    }

    fn sample_switch(&mut self, ms: u64, stack: &str) -> &mut Self {
        self.at(ms).stack(SWITCHES, 1, stack);
        self
    }

    fn switch(&mut self, ms: u64, out: bool, preempted: bool) -> &mut Self {
        let other = None;
        self.at(ms).push(Record::Switch {
            out,
            preempted,
            other,
        });
        self
    }

    fn block(&mut self, ms: u64) -> &mut Self {
        self.switch(ms, true, false)
    }

    fn resume(&mut self, ms: u64) -> &mut Self {
        self.switch(ms, false, false)
    }

    fn sleep(&mut self, from: u64, to: u64, stack: &str) -> &mut Self {
        self.sample_switch(from, stack).block(from).resume(to)
    }

    fn stop(&mut self, ms: u64) -> &mut Self {
        let time = self.at(ms).id.time;
        self.0.push(Record::Note(Note::Stopped { time }));
        self
    }

    fn scratch(&self) -> Scratch {
        let scratch = Scratch::new();
        scratch.write("perf.data", self.0.file());
        scratch
    }
}

/// A report's rows, with one space between words.
fn rows(report: &str) -> Vec<String> {
    let squeezed = |row: &String| row.split_whitespace().collect::<Vec<_>>().join(" ");
    crate::support::rows(report).iter().map(squeezed).collect()
}

/// The folded stacks, without their command, in milliseconds.
fn folded(scratch: &Scratch, flags: &str) -> Vec<String> {
    let text = scratch.ok(&format!("reperf export --format folded {flags}"));
    let line = |line: &str| {
        let (stack, period) = line.rsplit_once(' ').unwrap();
        let ms = period.parse::<f64>().unwrap() / MS as f64;
        format!("{} {ms}", stack.split_once(';').unwrap().1)
    };
    text.lines().map(line).collect()
}

#[test]
fn a_wait_weighs_its_duration() {
    let mut schedule = Schedule::off_cpu();
    schedule.sleep(0, 600, "main;long");
    for index in 0..50 {
        schedule.sleep(601 + 2 * index, 602 + 2 * index, "main;short");
    }
    let scratch = schedule.scratch();
    let report = |event| {
        rows(&scratch.ok(&format!(
            "reperf report -e {event} -s sym -g none --no-children"
        )))
    };
    assert_eq!(report("blocked"), ["92.31% [k] long", "7.69% [k] short"]);
    assert_eq!(
        report("context-switches"),
        ["98.04% [k] short", "1.96% [k] long"]
    );
}

fn mixed(mut schedule: Schedule) -> Schedule {
    schedule
        .run(0, "main;work")
        .run(1, "main;work")
        .sleep(2, 12, "main;long");
    schedule
        .sample_switch(13, "main;work")
        .switch(13, true, true)
        .resume(18);
    schedule
}

#[test]
fn wall_clock_time_is_running_and_both_kinds_of_waiting() {
    let scratch = mixed(Schedule::off_cpu()).scratch();
    let all = [
        "[stack unknown] 1",
        "main;long;[blocked] 10",
        "main;work 2",
        "main;work;[preempted] 5",
    ];
    assert_eq!(folded(&scratch, ""), all);
    assert_eq!(
        folded(&scratch, "-e on-cpu"),
        ["[stack unknown] 1", "main;work 2"]
    );
    assert_eq!(folded(&scratch, "-e blocked"), ["main;long 10"]);
    assert_eq!(folded(&scratch, "-e preempted"), ["main;work 5"]);
    let tables = scratch.ok("reperf report | grep 'of event' | cut -d\\' -f2 | xargs");
    assert_eq!(tables, "wall-clock on-cpu blocked preempted\n");
    scratch.write("piped", mixed(Schedule::off_cpu()).0.pipe());
    assert_eq!(folded(&scratch, "-i - < piped"), all);
}

#[test]
fn other_recordings_show_waits_only_when_asked() {
    let scratch = mixed(Schedule::new()).scratch();
    assert!(!scratch.ok("reperf report").contains("wall-clock"));
    assert!(scratch.ok("reperf report --off-cpu").contains("wall-clock"));
    assert_eq!(folded(&scratch, "-e blocked"), ["main;long 10"]);

    scratch.write(
        "perf.data",
        Synthetic::new(&["cycles"]).stack(0, 1, "main").file(),
    );
    for (flags, remedy) in [
        ("-e blocked", "--off-cpu"),
        ("--latency", "--latency"),
        ("-s parallelism", "--latency"),
    ] {
        let refused = scratch.run(&format!("reperf report {flags}"));
        assert_eq!(refused.status, Some(1));
        assert!(
            refused.stderr.contains(&format!("record with {remedy}")),
            "{refused:?}"
        );
    }
}

#[test]
fn a_thread_still_blocked_at_the_end_counts_but_one_that_exited_does_not() {
    let mut schedule = Schedule::off_cpu();
    schedule.sample_switch(10, "main;long").block(10);
    let task = Task {
        pid: 100,
        tid: 101,
        ..Task::default()
    };
    schedule.thread(101).at(19).push(Record::Exit(task));
    schedule.sample_switch(20, "main;other").block(20).stop(100);
    assert_eq!(folded(&schedule.scratch(), "-e blocked"), ["main;long 90"]);
}

#[test]
fn a_pause_in_the_recording_ends_a_wait() {
    let mut schedule = Schedule::off_cpu();
    schedule.sample_switch(0, "main;long").block(0).stop(10);
    schedule.resume(500).sleep(501, 503, "main;short").stop(600);
    assert_eq!(
        folded(&schedule.scratch(), "-e blocked"),
        ["main;long 10", "main;short 2"]
    );
}

#[test]
fn a_wait_never_borrows_another_stack() {
    let mut schedule = Schedule::off_cpu();
    schedule
        .sleep(0, 1, "main;short")
        .run(2, "main;work")
        .block(3)
        .resume(10);
    // The records between this sample and the next switch were lost.
    schedule.sample_switch(11, "main;long");
    schedule.0.push(Record::Lost { id: 1, count: 3 });
    schedule.block(20).resume(22);
    // So was the return from this wait, and the start of the next.
    schedule
        .sample_switch(30, "main;long")
        .block(30)
        .run(40, "main;work")
        .resume(90);
    let scratch = schedule.scratch();
    assert_eq!(
        folded(&scratch, "-e blocked"),
        ["[stack unknown] 9", "main;short 1"]
    );
    let notices = scratch.run("reperf report").stderr;
    assert!(
        notices.contains("90.00% of waiting time is marked [stack unknown]"),
        "{notices}"
    );
    assert!(notices.contains("1 waits are left out"), "{notices}");
}

#[test]
fn time_ranges_clip_waits() {
    let scratch = Schedule::off_cpu().sleep(99, 599, "main;long").scratch();
    assert_eq!(
        folded(&scratch, "-e blocked --time 1.5,"),
        ["main;long 100"]
    );
    let twice = folded(&scratch, "-e blocked --time '1.2,1.3 1.25,1.399999999'");
    assert_eq!(twice, ["main;long 200"]);
    assert_eq!(folded(&scratch, "-e blocked --time 0%-100%").len(), 1);
}

#[test]
fn slices_of_time_share_a_wait() {
    let scratch = Schedule::off_cpu().sleep(49, 299, "main;long").scratch();
    let report = "reperf report -e blocked --no-children -g none -F time,period -s time";
    assert_eq!(
        rows(&scratch.ok(&format!("{report} --time-quantum 100ms"))),
        [
            "1.000000 50000000",
            "1.100000 100000000",
            "1.200000 100000000"
        ]
    );
    assert_eq!(
        rows(&scratch.ok(&format!("{report} --time-quantum 100ms --time 1.18,"))),
        ["1.100000 20000000", "1.200000 100000000"]
    );
}

#[test]
fn each_thread_is_on_a_cpu_for_as_long_as_its_switches_say() {
    let mut schedule = Schedule::off_cpu();
    schedule.resume(0).run(1, "main;work").block(5);
    // Two samples, of a timer that other threads share, fell into this one's millisecond.
    schedule.thread(101).resume(5).run(5, "main;other");
    schedule.run(6, "main;other").block(6);
    schedule.thread(102).resume(6).block(9);
    let scratch = schedule.scratch();
    let on_cpu = |flags| folded(&scratch, &format!("-e on-cpu {flags}"));
    assert_eq!(on_cpu("--tid 100"), ["[stack unknown] 4", "main;work 1"]);
    assert_eq!(on_cpu("--tid 101"), ["main;other 1"]);
    assert_eq!(on_cpu("--tid 102"), ["[stack unknown] 3"]);
    assert_eq!(on_cpu("--tid 102 --time 1.009,"), ["[stack unknown] 1"]);
}

#[test]
fn neither_a_pause_nor_samples_within_switches_make_running_time() {
    let mut schedule = Schedule::off_cpu();
    schedule.resume(0).run(1, "main;work").stop(1);
    schedule
        .run(500, "main;work")
        .run(501, "main;work")
        .block(502);
    schedule.run(502, "main;work").run(600, "main;work");
    schedule.resume(600).block(602);
    let scratch = schedule.scratch();
    assert_eq!(folded(&scratch, "-e on-cpu"), ["main;work 5"]);
    assert_eq!(folded(&scratch, "-e blocked"), ["[stack unknown] 98"]);
}

#[test]
fn cycles_become_time_by_how_long_threads_ran() {
    let mut schedule = Schedule::off_cpu();
    schedule.0.events[CLOCK].attr.kind = 0;
    schedule.resume(0).at(3).stack(CLOCK, 3000, "main;work");
    schedule.at(6).stack(CLOCK, 3000, "main;work");
    schedule.at(8).stack(CLOCK, 2000, "main;other");
    schedule.sleep(9, 10, "main;long");
    assert_eq!(
        folded(&schedule.scratch(), "-e on-cpu"),
        ["[stack unknown] 1", "main;other 2", "main;work 6"]
    );
}

#[test]
fn derived_events_cover_all_kinds_of_core() {
    let mut schedule = Schedule::new();
    for (event, name) in schedule.0.events.iter_mut().zip(["atom", "core"]) {
        (event.attr.kind, event.attr.config) = (0, 0);
        event.name = Some(format!("cpu_{name}/cycles/").into());
    }
    let recording = schedule.resume(0).at(1);
    recording.stack(0, 3 * MS, "main;work");
    recording.stack(1, MS, "main;other");
    let scratch = schedule.block(8).scratch();
    let on_cpu = folded(&scratch, "-e on-cpu");
    assert_eq!(on_cpu, ["main;other 2", "main;work 6"]);
    for flags in ["--latency", "--off-cpu -e cycles"] {
        assert_eq!(folded(&scratch, flags), ["main;other 1", "main;work 3"]);
    }
    let one_kind = folded(&scratch, "--latency -e cpu_core/cycles/");
    assert_eq!(one_kind, ["main;other 1"]);
}

#[test]
fn latency_divides_each_sample_by_the_threads_that_ran() {
    let mut schedule = Schedule::new();
    (0..6).for_each(|ms| _ = schedule.run(ms, "main;long"));
    schedule.block(6);
    for tid in 101..105 {
        schedule.thread(tid).at(6).comm("app", false);
        schedule
            .thread(tid)
            .resume(7)
            .run(8, "main;work")
            .run(9, "main;work")
            .block(10);
    }
    let scratch = schedule.scratch();
    let report = |flags| rows(&scratch.ok(&format!("reperf report -g none {flags}")));
    let (long, work) = ("75.00% 42.86% [k] long", "25.00% 57.14% [k] work");
    assert_eq!(report("--latency --no-children -s sym"), [long, work]);
    assert_eq!(
        report("--latency -s sym")[0],
        "100.00% 100.00% 0.00% 0.00% [k] main"
    );
    assert_eq!(report("-F latency,parallelism"), ["75.00% 1", "25.00% 4"]);
    assert_eq!(
        report("--parallelism 2-8 --no-children -s sym"),
        ["57.14% [k] work"]
    );
    assert_eq!(
        folded(&scratch, "--latency"),
        ["main;long 6", "main;work 2"]
    );
}

#[test]
fn any_schedule_gives_its_own_sums_in_any_file_order() {
    for seed in 0..6 {
        let (mut random, mut schedule) = (Random(seed), Schedule::off_cpu());
        let (preamble, mut sums) = (schedule.0.records.len(), [0; 2]);
        for tid in 100..108 {
            let mut now = 0;
            schedule.thread(tid).at(0).comm("app", false);
            for _ in 0..40 {
                let (wait, preempted) = (1 + random.below(30) as u64, random.below(2));
                now += 1 + random.below(5) as u64;
                schedule.thread(tid).sample_switch(now, "main");
                schedule.at(now).id.time += 1;
                schedule.0.push(Record::Switch {
                    out: true,
                    preempted: preempted == 1,
                    other: None,
                });
                now += wait;
                schedule.at(now).id.time += 1;
                schedule.0.push(Record::Switch {
                    out: false,
                    preempted: false,
                    other: None,
                });
                sums[preempted] += wait;
            }
        }
        let records = &mut schedule.0.records[preamble..];
        (1..records.len()).for_each(|index| records.swap(index, random.below(index + 1)));
        let expected = [
            format!("main;[blocked] {}", sums[0]),
            format!("main;[preempted] {}", sums[1]),
        ];
        assert_eq!(
            folded(&schedule.scratch(), "")[1..],
            expected,
            "seed {seed}"
        );
    }
}
