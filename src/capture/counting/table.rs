//! From each counter's readings to the rows that `stat` prints.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::events::{Clock, Cpus, Event, Instance, OpenEvent, Reading, Source, Thread};
use crate::sys::child::Exit;
use crate::sys::procfs;
use crate::sys::sysfs::{Sysfs, Topology};

/// What each row sums over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Aggregation {
    #[default]
    Global,
    Cpu,
    Core,
    Die,
    Socket,
    Node,
    Thread,
}

/// An event as it is shown: the boxes of an uncore PMU make one.
#[derive(Debug)]
pub struct Series {
    pub event: Event,
    pub generic_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    NotSupported,
    NotCounted,
}

/// One row.
#[derive(Clone, Debug)]
pub struct Count {
    pub series: Arc<Series>,
    /// As in `CPU3`, `S0-D0-C1` or `bash-42`. Empty for a global row.
    pub aggregate: Arc<str>,
    /// How many counters were summed.
    pub counters: usize,
    /// Scaled for multiplexing, but not yet by the event's own scale.
    pub value: Result<f64, Missing>,
    /// The sums as the kernel gave them.
    pub reading: Reading,
    /// The standard error of a mean over runs, as a fraction of it.
    pub spread: Option<f64>,
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub counts: Vec<Count>,
    /// For how long the counters were enabled.
    pub elapsed: Duration,
}

/// Which counters make up each row.
pub struct Layout {
    rows: Vec<Row>,
    scale: bool,
}

struct Row {
    series: Arc<Series>,
    aggregate: Arc<str>,
    parts: Vec<Part>,
}

impl Row {
    fn new(series: &Arc<Series>, aggregate: &Arc<str>) -> Self {
        Self {
            series: series.clone(),
            aggregate: aggregate.clone(),
            parts: Vec::new(),
        }
    }
}

/// One counter of a row.
struct Part {
    event: usize,
    instance: usize,
    thread: Option<Thread>,
}

impl Part {
    /// Whether both count one event of one thread, each on its own CPU.
    fn shares_time_with(&self, other: &Self) -> bool {
        self.thread.is_some() && (self.event, self.thread) == (other.event, other.thread)
    }
}

impl Layout {
    pub fn new(events: &[OpenEvent], aggregation: Aggregation, merge: bool, scale: bool) -> Self {
        let sysfs = Sysfs::system();
        let mut aggregates: BTreeMap<_, (AggregateId, Arc<str>)> = BTreeMap::new();
        let mut parts: BTreeMap<(usize, AggregateId), Row> = BTreeMap::new();
        let mut without_counters = Vec::new();
        for (number, (series, members)) in merge_boxes(events, merge).into_iter().enumerate() {
            let row = |aggregate: &Arc<str>| Row::new(&series, aggregate);
            for &event in &members {
                for (index, instance) in events[event].instances.iter().enumerate() {
                    let known = aggregates.entry((instance.thread, instance.cpu));
                    let (key, aggregate) =
                        known.or_insert_with(|| aggregation.aggregate(instance, &sysfs));
                    let row = parts
                        .entry((number, *key))
                        .or_insert_with(|| row(aggregate));
                    row.parts.push(Part {
                        event,
                        instance: index,
                        thread: instance.thread,
                    });
                }
            }
            if members.iter().all(|&it| events[it].instances.is_empty()) {
                without_counters.push((number, series));
            }
        }
        let mut aggregates: BTreeMap<_, _> = aggregates.into_values().collect();
        if aggregates.is_empty() {
            aggregates.insert(AggregateId::default(), "".into());
        }
        for (number, series) in without_counters {
            let is_tool = matches!(series.event.source, Source::Tool(_));
            for (key, aggregate) in aggregates.iter().take(if is_tool { 1 } else { usize::MAX }) {
                parts.insert((number, *key), Row::new(&series, aggregate));
            }
        }
        let mut rows: Vec<_> = parts.into_iter().collect();
        if aggregation.sums_cpus() {
            rows.sort_by_key(|((_, aggregate), _)| *aggregate);
        }
        let rows = rows.into_iter().map(|(_, row)| row).collect();
        Self { rows, scale }
    }

    /// The counts between two snapshots, each indexed by event and instance.
    pub(super) fn table(
        &self,
        [before, after]: [&[Vec<Reading>]; 2],
        elapsed: Duration,
        exit: Option<Exit>,
    ) -> Table {
        let count = |row: &Row| {
            let event = &row.series.event;
            let (mut reading, mut total) = (Reading::default(), 0.0);
            for parts in row.parts.chunk_by(Part::shares_time_with) {
                let part = Reading::across_cpus(parts.iter().map(|part| {
                    let now = after[part.event][part.instance];
                    let mut change = now.since(&before[part.event][part.instance]);
                    if event.snapshot {
                        change.value = now.value;
                    }
                    change
                }));
                reading += part;
                total += part.scaled().filter(|_| self.scale).unwrap_or(part.value) as f64;
            }
            let value = match event.source {
                Source::Tool(clock) => {
                    let time = match clock {
                        Clock::Elapsed => Some(elapsed),
                        Clock::User => exit.map(|exit| exit.user_time),
                        Clock::System => exit.map(|exit| exit.system_time),
                    };
                    let time = time.map(|time| time.as_nanos() as u64);
                    [reading.value, reading.enabled, reading.running] = [time.unwrap_or(0); 3];
                    time.map(|time| time as f64).ok_or(Missing::NotCounted)
                }
                _ if row.parts.is_empty() => Err(Missing::NotSupported),
                _ if reading.running == 0 || event.is_blind() && reading.value == 0 => {
                    Err(Missing::NotCounted)
                }
                _ => Ok(total),
            };
            Count {
                series: row.series.clone(),
                aggregate: row.aggregate.clone(),
                counters: row.parts.len(),
                value,
                reading,
                spread: None,
            }
        };
        let counts = self.rows.iter().map(count).collect();
        Table { counts, elapsed }
    }
}

/// Each series, and the positions of its events.
fn merge_boxes(events: &[OpenEvent], merge: bool) -> Vec<(Arc<Series>, Vec<usize>)> {
    let mut all: Vec<(Arc<Series>, Vec<usize>)> = Vec::new();
    for (index, OpenEvent { event, .. }) in events.iter().enumerate() {
        let is_box = matches!(event.cpus, Cpus::Shared(_));
        let is_other_box = |&member: &usize| {
            let other = &events[member].event;
            (&other.name, &other.cgroup) == (&event.name, &event.cgroup) && other.pmu != event.pmu
        };
        if is_box
            && merge
            && let Some((_, members)) = all.iter_mut().find(|s| s.1.iter().all(is_other_box))
        {
            members.push(index);
            continue;
        }
        let mut event = event.clone();
        if let Some(pmu) = event.pmu.as_ref().filter(|_| is_box && !merge) {
            event.name = format!("{} [{pmu}]", event.name);
        }
        let generic_name = event.generic_name();
        let series = Series {
            event,
            generic_name,
        };
        all.push((Arc::new(series), vec![index]));
    }
    all
}

type AggregateId = [u32; 3];

impl Aggregation {
    /// Whether a row covers several CPUs, and so says how many.
    pub fn sums_cpus(self) -> bool {
        matches!(self, Self::Core | Self::Die | Self::Socket | Self::Node)
    }

    fn aggregate(self, instance: &Instance, sysfs: &Sysfs) -> (AggregateId, Arc<str>) {
        let cpu = instance.cpu.unwrap_or(0);
        let (key, label) = match (self, instance.thread) {
            (Self::Global, _) => ([0; 3], String::new()),
            (Self::Cpu, _) => ([cpu, 0, 0], format!("CPU{cpu}")),
            (Self::Node, _) => ([sysfs.node(cpu), 0, 0], format!("N{}", sysfs.node(cpu))),
            (Self::Thread, None) => ([0; 3], "all".to_owned()),
            (Self::Thread, Some(thread)) => {
                let comm = procfs::comm(thread.tid).unwrap_or("unknown".into());
                ([thread.tid, 0, 0], format!("{comm}-{}", thread.tid))
            }
            (Self::Core | Self::Die | Self::Socket, _) => {
                let Topology { socket, die, core } = sysfs.topology(cpu);
                match self {
                    Self::Socket => ([socket, 0, 0], format!("S{socket}")),
                    Self::Die => ([socket, die, 0], format!("S{socket}-D{die}")),
                    _ => ([socket, die, core], format!("S{socket}-D{die}-C{core}")),
                }
            }
        };
        (key, label.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::{Purpose, Selection, Target, Tasks, open};

    #[test]
    fn a_threads_counters_on_several_cpus_are_scaled_as_one() {
        let target = Target::new(Tasks::Own, None).unwrap();
        let twice = Selection::parse("faults:u,faults:u").unwrap();
        let mut events = open(twice, &target, Purpose::Counting).unwrap().events;
        let second = events.pop().unwrap();
        events[0].instances.extend(second.instances);
        let on_cpu = |running| Reading {
            value: running,
            enabled: 100,
            running,
            lost: 0,
        };
        let (before, after) = (vec![Reading::default(); 2], vec![on_cpu(10), on_cpu(40)]);
        let layout = Layout::new(&events, Aggregation::Global, true, true);
        let table = layout.table([&[before], &[after]], Duration::ZERO, None);
        assert_eq!(table.counts[0].value, Ok(100.0));
    }
}
