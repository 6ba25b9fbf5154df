//! Events that no counter counted: waiting time, wall-clock time and latency.
//!
//! They follow the recorded events in a profile, so every view shows them as it shows those.

use std::io;
use std::ops::Range;

use super::code::{Location, LocationId, Pseudo};
use super::entries::{Entry, EventProfile, Weight};
use super::query::{Dimension, Query};
use super::reader::Reader;
use super::schedule::{Interval, Schedule, State};
use super::walker::has_stacks;
use crate::base::StopReason;
use crate::format::{Attr, Flag, SampleId};
use crate::session::{Advice, Chunk, Hit, is_notable};

/// The events that divide up each thread's time, in nanoseconds.
pub const TIME_EVENTS: [&str; 4] = ["wall-clock", "on-cpu", "blocked", "preempted"];
const WALL_CLOCK: usize = 0;
const ON_CPU: usize = 1;
const BLOCKED: usize = 2;
const PREEMPTED: usize = 3;
/// Bounds the work that one corrupt time can cause. An hour has fewer slices of 10 ms.
const MOST_SLICES: u64 = 1 << 19;
/// Any process starts and ends unsampled. This many nanoseconds of that need no explaining.
const USUALLY_UNSAMPLED: u64 = 10_000_000;

/// Where an event of a profile comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Recorded,
    /// Recorded, and told better by [`TIME_EVENTS`].
    Superseded,
    /// Recorded on one kind of core, and empty: this event holds its samples.
    AddedTo(usize),
    /// One of [`TIME_EVENTS`], whose samples are like those of this recorded event.
    Time(usize),
    /// The samples of this recorded event, each divided by the number of running threads.
    Latency(usize),
}

/// A part of one event's total that a record stands for.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub event: usize,
    pub period: u64,
    pub time: u64,
    /// A frame to put under the innermost one.
    pub state: Option<LocationId>,
}

pub(super) struct Derivation {
    pub schedule: Schedule,
    recorded: usize,
    pub latency: bool,
    times: Option<Times>,
    /// The times that ranges in percent are of.
    run: (u64, u64),
}

struct Times {
    switch_events: Vec<usize>,
    cpu_events: Vec<usize>,
    blocked: LocationId,
    preempted: LocationId,
    unknown: LocationId,
}

/// An event, and the copies of it that `-G` opens for other cgroups.
fn with_copies(reader: &Reader, event: Option<usize>) -> Vec<usize> {
    let name = event.map(|event| reader.event_name(event));
    let events = event.unwrap_or(0)..reader.recording().events.len();
    (events.filter(|&other| Some(reader.event_name(other)) == name)).collect()
}

/// The events that sample each thread as it leaves its CPU.
fn switch_events(reader: &Reader) -> Vec<usize> {
    let (events, tally) = (&reader.recording().events, &reader.recording().tally);
    let samples_switches = |&event: &usize| {
        let attr = &events[event].attr;
        (tally.samples[event] > 0 || !attr.has(Flag::ExcludeKernel))
            && (attr.counts_switches()
                || reader.event_name(event).starts_with(b"sched:sched_switch"))
    };
    let has_samples = |event| {
        let copies = with_copies(reader, Some(event));
        copies.iter().any(|&copy| tally.samples[copy] > 0)
    };
    let best = ((0..events.len()).filter(samples_switches))
        .min_by_key(|&event| (!has_samples(event), !has_stacks(&events[event].attr)));
    with_copies(reader, best)
}

/// The events whose samples say where threads ran.
fn cpu_events(reader: &Reader) -> Vec<usize> {
    let events = &reader.recording().events;
    let all = |test: fn(&Attr) -> bool| (0..events.len()).filter(move |&at| test(&events[at].attr));
    match all(Attr::is_clock).next() {
        None => all(Attr::is_cycles).collect(),
        clock => with_copies(reader, clock),
    }
}

impl Derivation {
    /// `chunks` are the whole recording. `None` if nothing is to be derived.
    pub fn new(reader: &Reader, query: &Query, chunks: &[Chunk]) -> io::Result<Option<Self>> {
        let tally = &reader.recording().tally;
        let weighs_periods = !query.branches && !query.by_weight;
        let times = query.waits || tally.off_cpu && weighs_periods && !query.needs_parallelism();
        if !times && !query.needs_parallelism() {
            return Ok(None);
        }
        let (switch_events, cpu_events) = (switch_events(reader), cpu_events(reader));
        let schedule = Schedule::read(reader, chunks, &switch_events, &cpu_events)?;
        let (first, last) = tally.sample_times.unwrap_or((schedule.start, 0));
        Ok(Some(Self {
            recorded: reader.recording().events.len(),
            latency: query.latency && !times,
            run: match times {
                true => (first.min(schedule.start), last.max(schedule.end)),
                false => tally.sample_times.unwrap_or_default(),
            },
            times: times.then(|| Times::new(reader, switch_events, cpu_events)),
            schedule,
        }))
    }

    /// The number of events, the recorded ones included.
    pub fn event_count(&self) -> usize {
        match self.times {
            Some(_) => self.recorded + TIME_EVENTS.len(),
            None => self.recorded * (1 + usize::from(self.latency)),
        }
    }

    /// Lists what a sample adds to its own event and to the derived ones.
    pub fn share_sample(&self, query: &Query, hit: &Hit, shares: &mut Vec<Share>) {
        let (id, period) = (&hit.sample.id, hit.period);
        let mut share = |event, period| {
            shares.push(Share {
                event,
                period,
                time: id.time,
                state: None,
            })
        };
        if query.filter.covers(id, self.run) {
            share(hit.event, period);
            if self.latency {
                let threads = self.schedule.parallelism(id.time);
                share(
                    self.recorded + hit.event,
                    divide(period, threads, hit.moment.position),
                );
            }
            let on_cpu = |times: &&Times| times.cpu_events.contains(&hit.event);
            if self.times.as_ref().filter(on_cpu).is_some() && SampleId::is_thread(id.tid) {
                let time = (self.schedule.cpu_time).of_sample(hit.event, id.tid, period);
                share(self.recorded + ON_CPU, time);
                share(self.recorded + WALL_CLOCK, time);
            }
        }
    }

    /// The intervals that the record at `position` stands for.
    pub fn intervals_at(&self, position: u64) -> impl Iterator<Item = &Interval> {
        let intervals = move |_| self.schedule.intervals_at(position);
        self.times.iter().flat_map(intervals)
    }

    /// Lists what an interval that began on `cpu` adds.
    pub fn share_interval(&self, query: &Query, cpu: u32, of: &Interval, shares: &mut Vec<Share>) {
        let Some(times) = &self.times else { return };
        let (event, state) = match of.state {
            State::Running => (ON_CPU, None),
            State::Blocked => (BLOCKED, Some(times.blocked)),
            State::Preempted => (PREEMPTED, Some(times.preempted)),
        };
        let parts = query.filter.clip(cpu, of.span.clone(), self.run);
        for part in parts.into_iter().flat_map(|part| slices(query, part)) {
            let share = |event, state| Share {
                event: self.recorded + event,
                period: of.weight_of(&part),
                time: part.start,
                state,
            };
            shares.extend([share(event, None), share(WALL_CLOCK, state)]);
        }
    }

    /// What stands for the stack of time that was not sampled.
    pub fn unknown_stack(&self) -> LocationId {
        self.times
            .as_ref()
            .map_or(LocationId::CUT, |times| times.unknown)
    }

    /// Names the derived events, given the names of the recorded ones.
    pub fn describe(&self, reader: &Reader, events: &mut [EventProfile]) {
        let (recorded, derived) = events.split_at_mut(self.recorded);
        let Some(times) = &self.times else {
            for (index, event) in derived.iter_mut().enumerate() {
                event.name = format!("latency of {}", recorded[index].name).into();
                event.origin = Origin::Latency(index);
            }
            return;
        };
        let (cpu, switch) = (
            times.cpu_events.first().copied(),
            times.switch_events.first().copied(),
        );
        let attr = |event: usize| &reader.recording().events[event].attr;
        let richest = cpu
            .into_iter()
            .chain(switch)
            .max_by_key(|&event| has_stacks(attr(event)));
        let sources = [richest, cpu, switch, switch];
        for ((event, name), source) in derived.iter_mut().zip(TIME_EVENTS).zip(sources) {
            (event.name, event.origin) = (name.into(), Origin::Time(source.or(cpu).unwrap_or(0)));
        }
        for &event in times.cpu_events.iter().chain(&times.switch_events) {
            if recorded[event].origin == Origin::Recorded {
                recorded[event].origin = Origin::Superseded;
            }
        }
        derived[WALL_CLOCK].notices = self.notices(times, reader, derived);
    }

    fn notices(&self, times: &Times, reader: &Reader, derived: &[EventProfile]) -> Vec<String> {
        let (on_cpu, waits) = (&derived[ON_CPU..=ON_CPU], &derived[BLOCKED..]);
        let is_unknown = |entry: &Entry| entry.leaf() == times.unknown;
        let mut lines = Vec::new();
        if let Some(share) = notable_share(waits, 0, is_unknown) {
            let why = match times.switch_events[..] {
                [] => {
                    "the kernel shows where threads wait only to root, or with kernel.perf_event_paranoid at 1 or below"
                }
                _ => {
                    "those switches were not sampled, their samples were lost, or their threads were asleep before and could not be read"
                }
            };
            lines.push(format!(
                "{share:.2}% of waiting time is marked [stack unknown]: {why}."
            ));
        }
        let was_asleep = |entry: &Entry| entry.stop() == StopReason::NoRegisters;
        if let Some(share) = notable_share(waits, 0, was_asleep) {
            let why = Advice::NO_REGISTERS;
            lines.push(format!(
                "{share:.2}% of waiting time is marked [stack cut]: {why}."
            ));
        }
        if let Some(share) = notable_share(on_cpu, USUALLY_UNSAMPLED, is_unknown) {
            let attr = |&event: &usize| &reader.recording().events[event].attr;
            let why = match times.cpu_events.first().map(attr) {
                None => "the recording has no cpu-clock, task-clock or cycles event",
                Some(attr) if attr.has(Flag::ExcludeKernel) => {
                    "no sample fell there, as in the kernel, which was not sampled, or in threads that end within a few periods"
                }
                Some(_) => {
                    "no sample fell there, as in threads that end within a few periods, or where samples were lost or held back"
                }
            };
            lines.push(format!(
                "{share:.2}% of on-cpu is marked [stack unknown]: {why}."
            ));
        }
        let unended = self.schedule.unended;
        let ended: u64 = waits.iter().map(|event| event.total.samples).sum();
        if is_notable(unended, ended + unended) {
            lines.push(format!("{unended} waits are left out: their ends were lost, or came while recording was paused."));
        }
        lines
    }
}

impl Times {
    fn new(reader: &Reader, switch_events: Vec<usize>, cpu_events: Vec<usize>) -> Self {
        let locate = |pseudo| reader.locations().intern(Location::pseudo(pseudo));
        Self {
            switch_events,
            cpu_events,
            blocked: locate(Pseudo::Blocked),
            preempted: locate(Pseudo::Preempted),
            unknown: locate(Pseudo::UnknownStack),
        }
    }
}

/// The percentage of `events` in the entries that pass `test`, if that is notable and above `least`.
fn notable_share(
    events: &[EventProfile],
    least: u64,
    test: impl Fn(&Entry) -> bool,
) -> Option<f64> {
    let entries = || events.iter().flat_map(EventProfile::entries);
    let all: Weight = entries().map(|entry| entry.weight).sum();
    let part: Weight = entries().filter(test).map(|entry| entry.weight).sum();
    (part.period > least && is_notable(part.period, all.period)).then(|| all.percent(part.period))
}

/// Cuts a span where the query's slices of time end.
fn slices(query: &Query, span: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let quantum = query
        .dimensions
        .iter()
        .find_map(|dimension| match dimension {
            Dimension::Time(quantum) => Some((*quantum).max(1)),
            _ => None,
        });
    let quantum = quantum.unwrap_or(u64::MAX);
    let step = quantum.saturating_mul(1 + (span.end - span.start) / quantum / MOST_SLICES);
    let slice_from =
        move |start: u64| start..(start - start % step).saturating_add(step).min(span.end);
    std::iter::successors(Some(slice_from(span.start)), move |last| {
        (last.end < span.end).then(|| slice_from(last.end))
    })
}

/// Rounds up as often as the remainder says, so that samples of period 1 do not all become zero.
fn divide(period: u64, threads: u64, position: u64) -> u64 {
    let scattered = position.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    period / threads + u64::from(scattered % threads < period % threads)
}
