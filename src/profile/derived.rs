//! Events that no counter counted: waiting time and wall-clock time.
//!
//! They follow the recorded events in a profile, so every view shows them as it shows those.

use std::ops::Range;

use super::query::{Measure, Query};
use super::reader::Reader;
use super::schedule::{Interval, Schedule, State};
use super::walker::has_stacks;
use crate::base::StopReason;
use crate::format::{Attr, Flag, SampleId};
use crate::model::{Dimension, Entry, EventProfile, Label, Marker, Notice, Origin, Profile};
use crate::model::{TIME_EVENTS, Unit, Unsampled, Weight, is_notable};
use crate::session::{self, Chunk, Hit};

/// Indexes into [`TIME_EVENTS`].
const WALL_CLOCK: usize = 0;
const ON_CPU: usize = 1;
const BLOCKED: usize = 2;
const PREEMPTED: usize = 3;
/// Bounds the work that one corrupt time can cause. An hour has fewer slices of 10 ms.
const MOST_SLICES: u64 = 1 << 19;
/// Any process starts and ends unsampled. This many nanoseconds of that need no explaining.
const USUALLY_UNSAMPLED: u64 = 10_000_000;

/// A part of one event's total that a record stands for.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub event: usize,
    pub period: u64,
    pub time: u64,
    /// It becomes the leaf of the record's stack.
    pub marker: Option<Marker>,
}

/// What switch records say of a recording.
pub(super) struct Derivation {
    pub schedule: Schedule,
    /// The times that ranges in percent are of.
    pub run: (u64, u64),
    /// The number of recorded events.
    recorded: usize,
    /// Whether [`TIME_EVENTS`] are derived, and not only how many threads were running.
    has_times: bool,
    switch_events: Vec<usize>,
    cpu_events: Vec<usize>,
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
    pub fn new(
        reader: &Reader,
        query: &Query,
        chunks: &[Chunk],
    ) -> Result<Option<Self>, session::Error> {
        let tally = &reader.recording().tally;
        let weighs_periods = !query.branches && query.measures().eq([&Measure::Period]);
        let has_times =
            weighs_periods && (query.waits || tally.off_cpu && !query.needs_parallelism());
        if !has_times && !query.needs_parallelism() {
            return Ok(None);
        }
        let (switch_events, cpu_events) = (switch_events(reader), cpu_events(reader));
        let schedule = Schedule::read(reader, chunks, &switch_events, &cpu_events)?;
        let (first, last) = tally.sample_times.unwrap_or((schedule.start, 0));
        Ok(Some(Self {
            run: match has_times {
                true => (first.min(schedule.start), last.max(schedule.end)),
                false => tally.sample_times.unwrap_or_default(),
            },
            recorded: reader.recording().events.len(),
            has_times,
            schedule,
            switch_events,
            cpu_events,
        }))
    }

    /// The running time that a sample stands for, if any.
    pub fn share_running(&self, hit: &Hit) -> Option<[Share; 2]> {
        let SampleId { tid, time, .. } = hit.sample.id;
        let is_timed = self.has_times && self.cpu_events.contains(&hit.event);
        (is_timed && SampleId::is_thread(tid)).then(|| {
            let period = (self.schedule.cpu_time).of_sample(hit.event, tid, hit.period);
            [ON_CPU, WALL_CLOCK].map(|event| Share {
                event: self.recorded + event,
                period,
                time,
                marker: None,
            })
        })
    }

    /// The intervals that the record at `position` stands for.
    pub fn intervals_at(&self, position: u64) -> impl Iterator<Item = &Interval> {
        let intervals = self.has_times.then(|| self.schedule.intervals_at(position));
        intervals.into_iter().flatten()
    }

    /// Lists what an interval that began on `cpu` adds.
    pub fn share_interval(&self, query: &Query, cpu: u32, of: &Interval, shares: &mut Vec<Share>) {
        let (event, marker) = match of.state {
            State::Running => (ON_CPU, None),
            State::Blocked => (BLOCKED, Some(Marker::Blocked)),
            State::Preempted => (PREEMPTED, Some(Marker::Preempted)),
        };
        let parts = query.filter.clip(cpu, of.span.clone(), self.run);
        for part in parts.into_iter().flat_map(|part| slices(query, part)) {
            let share = |event, marker| Share {
                event: self.recorded + event,
                period: of.weight_of(&part),
                time: part.start,
                marker,
            };
            shares.extend([share(event, None), share(WALL_CLOCK, marker)]);
        }
    }

    /// Appends the derived events to the recorded ones.
    pub fn add_events(&self, events: &mut Vec<EventProfile>) {
        if !self.has_times {
            return;
        }
        let [cpu, switch] = [&self.cpu_events, &self.switch_events].map(|it| it.first().copied());
        let richest = (cpu.into_iter().chain(switch)).max_by_key(|&it| events[it].has_stacks);
        for (name, source) in TIME_EVENTS.into_iter().zip([richest, cpu, switch, switch]) {
            let source = &events[source.or(cpu).unwrap_or(0)];
            let time = Measure::Period.value_type(Unit::Nanoseconds);
            let mut event = EventProfile::new(name.into(), Origin::Time, [time]);
            (event.attr, event.has_stacks) = (source.attr.clone(), source.has_stacks);
            events.push(event);
        }
        for &event in self.cpu_events.iter().chain(&self.switch_events) {
            if events[event].origin == Origin::Recorded {
                events[event].origin = Origin::Superseded;
            }
        }
    }

    /// On the time that has no stack.
    pub fn notices(&self, profile: &Profile) -> Vec<Notice> {
        let Some(derived) = profile
            .events
            .get(self.recorded..)
            .filter(|_| self.has_times)
        else {
            return Vec::new();
        };
        let (on_cpu, waits) = (&derived[ON_CPU..=ON_CPU], &derived[BLOCKED..]);
        let is_unknown = |entry: &Entry| entry.leaf() == Marker::UnknownStack.into();
        let was_asleep = |entry: &Entry| entry.stop() == StopReason::NoRegisters;
        let were_sampled = !self.switch_events.is_empty();
        let attr = |&event: &usize| profile.events[event].attr.as_ref();
        let why = match self.cpu_events.first().and_then(attr) {
            None => Unsampled::All,
            Some(attr) if attr.has(Flag::ExcludeKernel) => Unsampled::Kernel,
            Some(_) => Unsampled::Gaps,
        };
        let count = self.schedule.unended;
        let ended: u64 = waits.iter().map(|event| event.total.samples).sum();
        let notices = [
            notable_share(waits, 0, is_unknown).map(|percent| Notice::UnknownWaits {
                percent,
                were_sampled,
            }),
            notable_share(waits, 0, was_asleep).map(|percent| Notice::EarlierWaits { percent }),
            notable_share(on_cpu, USUALLY_UNSAMPLED, is_unknown)
                .map(|percent| Notice::UnknownRunning { percent, why }),
            is_notable(count, ended + count).then_some(Notice::UnendedWaits { count }),
        ];
        notices.into_iter().flatten().collect()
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
    let quantum = query.labels.iter().find_map(|label| match *label {
        Label::Dimension(Dimension::Time(quantum)) => Some(quantum.max(1)),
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
