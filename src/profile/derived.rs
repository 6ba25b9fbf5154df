//! Events that no counter counted: waiting time, wall-clock time and latency.
//!
//! They follow the recorded events in a profile, so every view shows them as it shows those.

use std::io;

use super::code::{Location, LocationId, Pseudo};
use super::entries::EventProfile;
use super::query::Query;
use super::reader::Reader;
use super::schedule::{Schedule, is_thread};
use super::walker::has_stacks;
use crate::format::{Attr, SampleId, event_kind};
use crate::session::{Chunk, Hit};

/// The events that divide up each thread's time, in nanoseconds.
pub const TIME_EVENTS: [&str; 4] = ["wall-clock", "on-cpu", "blocked", "preempted"];
const WALL_CLOCK: usize = 0;
const ON_CPU: usize = 1;
const BLOCKED: usize = 2;
const PREEMPTED: usize = 3;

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
    switch_event: Option<usize>,
    cpu_events: Vec<usize>,
    /// What one unit of their periods stands for, where that is not a nanosecond.
    nanoseconds: Option<f64>,
    blocked: LocationId,
    preempted: LocationId,
    unknown: LocationId,
}

/// Whether an event's periods are nanoseconds on a CPU.
pub(super) fn is_clock(attr: &Attr) -> bool {
    attr.kind == event_kind::SOFTWARE && attr.config <= 1
}

/// The upper half of the config names the PMU of a hybrid CPU.
fn is_cycles(attr: &Attr) -> bool {
    attr.kind == event_kind::HARDWARE && attr.config as u32 == 0
}

fn switch_event(reader: &Reader) -> Option<usize> {
    const CONTEXT_SWITCHES: u64 = 3;
    let recording = reader.recording();
    let samples_switches = |&event: &usize| {
        let attr = &recording.events[event].attr;
        let counts = attr.kind == event_kind::SOFTWARE && attr.config == CONTEXT_SWITCHES;
        recording.tally.samples[event] > 0
            && (counts || reader.event_name(event).starts_with(b"sched:sched_switch"))
    };
    let events = (0..recording.events.len()).filter(samples_switches);
    events.min_by_key(|&event| !has_stacks(&recording.events[event].attr))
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
        let switch_event = switch_event(reader);
        let schedule = Schedule::read(reader, chunks, switch_event)?;
        let (first, last) = tally.sample_times.unwrap_or((schedule.start(), 0));
        Ok(Some(Self {
            recorded: reader.recording().events.len(),
            latency: query.latency && !times,
            run: match times {
                true => (first.min(schedule.start()), last.max(schedule.end)),
                false => tally.sample_times.unwrap_or_default(),
            },
            times: times.then(|| Times::new(reader, &schedule, switch_event)),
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
            if let (Some(times), true) = (self.times.as_ref().filter(on_cpu), is_thread(id.tid)) {
                let time = times
                    .nanoseconds
                    .map_or(period, |each| (period as f64 * each) as u64);
                share(self.recorded + ON_CPU, time);
                share(self.recorded + WALL_CLOCK, time);
            }
        }
        if hit.event == hit.sampler {
            self.share_wait(query, id, hit.moment.position, shares);
        }
    }

    /// Lists what the wait that the record at `position` stands for adds, if there is one.
    pub fn share_wait(&self, query: &Query, id: &SampleId, position: u64, shares: &mut Vec<Share>) {
        let (Some(times), Some(wait)) = (&self.times, self.schedule.wait_at(position)) else {
            return;
        };
        let (event, state) = match wait.preempted {
            true => (PREEMPTED, times.preempted),
            false => (BLOCKED, times.blocked),
        };
        for part in query.filter.clip(id.cpu, wait.start..wait.end, self.run) {
            let share = |event, state| Share {
                event: self.recorded + event,
                period: part.end - part.start,
                time: part.start,
                state,
            };
            shares.extend([share(event, None), share(WALL_CLOCK, Some(state))]);
        }
    }

    /// What stands for the stack of a wait that was not sampled.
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
        let (cpu, switch) = (times.cpu_events.first().copied(), times.switch_event);
        let attr = |event: usize| &reader.recording().events[event].attr;
        let richest = cpu
            .into_iter()
            .chain(switch)
            .max_by_key(|&event| has_stacks(attr(event)));
        let sources = [richest, cpu, switch, switch];
        for ((event, name), source) in derived.iter_mut().zip(TIME_EVENTS).zip(sources) {
            (event.name, event.origin) = (name.into(), Origin::Time(source.or(cpu).unwrap_or(0)));
        }
        for &event in times.cpu_events.iter().chain(&switch) {
            if recorded[event].origin == Origin::Recorded {
                recorded[event].origin = Origin::Superseded;
            }
        }
        derived[WALL_CLOCK].notices = self.notices(times, reader, &derived[BLOCKED..]);
    }

    fn notices(&self, times: &Times, reader: &Reader, waits: &[EventProfile]) -> Vec<String> {
        let entries = waits.iter().flat_map(EventProfile::entries);
        let (mut all, mut unknown) = (0.0, 0.0);
        for entry in entries {
            all += entry.weight.period as f64;
            if entry.leaf() == times.unknown {
                unknown += entry.weight.period as f64;
            }
        }
        let remedy = match times.switch_event {
            None => {
                "the kernel shows where threads wait only to root, or with kernel.perf_event_paranoid at 1 or below"
            }
            Some(_) => "those switches were not sampled, or their samples were lost",
        };
        let (share, unended) = (100.0 * unknown / all, self.schedule.unended);
        let mut lines = Vec::new();
        if unknown > 0.0 {
            lines.push(format!(
                "{share:.2}% of waiting time is marked [stack unknown]: {remedy}."
            ));
        }
        if unended > 0 {
            lines.push(format!("{unended} waits are left out: their ends were lost, or came while recording was paused."));
        }
        if times.cpu_events.is_empty() {
            lines.push(format!(
                "wall-clock holds only waits: {} has no cpu-clock, task-clock or cycles event.",
                reader.recording().name
            ));
        }
        lines
    }
}

impl Times {
    fn new(reader: &Reader, schedule: &Schedule, switch_event: Option<usize>) -> Self {
        let events = &reader.recording().events;
        let all =
            |test: fn(&Attr) -> bool| (0..events.len()).filter(move |&at| test(&events[at].attr));
        let clock = all(is_clock).next();
        let cpu_events = clock.map_or_else(|| all(is_cycles).collect(), |clock| vec![clock]);
        let counted: f64 = cpu_events
            .iter()
            .map(|&at| schedule.periods[at] as f64)
            .sum();
        let locate = |pseudo| reader.locations().intern(Location::pseudo(pseudo));
        Self {
            switch_event,
            nanoseconds: clock
                .is_none()
                .then(|| schedule.running as f64 / counted.max(1.0)),
            cpu_events,
            blocked: locate(Pseudo::Blocked),
            preempted: locate(Pseudo::Preempted),
            unknown: locate(Pseudo::UnknownStack),
        }
    }
}

/// Rounds up as often as the remainder says, so that samples of period 1 do not all become zero.
fn divide(period: u64, threads: u64, position: u64) -> u64 {
    let scattered = position.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    period / threads + u64::from(scattered % threads < period % threads)
}
