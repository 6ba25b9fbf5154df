//! Says why a recording has no samples, or far fewer than the CPU time of its targets should give.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::cpu_use::{CpuUse, Times};
use super::losses::Losses;
use super::shared::Shared;
use crate::base::{Name, escape};
use crate::events::{Event, Tasks};
use crate::format::{Flag, Record};
use crate::model::is_notable;
use crate::sys::procfs;

/// Fewer samples than this are next to none.
const FEW: u64 = 10;
/// The kernel splits CPU time by its ticks, so less than this shows little.
const MEASURABLE: Duration = Duration::from_millis(100);
/// One time dwarfs another if it is this many times as long.
const DWARFS: u32 = 20;
const MOST_PIDS: usize = 8;

/// What the records show of tasks that the events may have missed.
pub struct Coverage {
    /// For each event.
    pub samples: Vec<u64>,
    forks: u64,
    /// The name of each process that has begun an exec and mapped nothing yet.
    loading: FxHashMap<u32, Name>,
    /// The latest of those that seemed to exit instead. That is how the kernel detaches events.
    detached: Option<(u32, Name)>,
}

/// The facts of one recording, with its first event that is not ours.
struct Diagnosis<'a> {
    coverage: &'a Coverage,
    cpu_use: &'a CpuUse,
    event: &'a Event,
    samples: u64,
    /// The CPU time between two samples, if the event measures that.
    period: Option<Duration>,
    off_cpu: bool,
}

impl Coverage {
    pub fn new(events: usize) -> Self {
        Self {
            samples: vec![0; events],
            forks: 0,
            loading: FxHashMap::default(),
            detached: None,
        }
    }

    pub fn observe(&mut self, record: &Record) {
        match *record {
            Record::Fork { synthesized, .. } => self.forks += u64::from(!synthesized),
            Record::Comm {
                pid,
                comm,
                exec: true,
                ..
            } => _ = self.loading.insert(pid, comm.into()),
            Record::Mmap(map) => _ = self.loading.remove(&map.pid),
            Record::Exit(task) if self.loading.contains_key(&task.tid) => {
                self.detached = self.loading.remove_entry(&task.tid)
            }
            _ => {}
        }
    }

    /// The cause and its remedy, if samples are lacking and no other notice says why.
    pub fn explain(&self, shared: &Shared, losses: &Losses) -> Option<String> {
        let (sources, cpu_use) = (&shared.sources, shared.cpu_use.get()?);
        let all = self.samples.iter().sum();
        let lost = losses.overflowed + losses.dropped();
        if !cpu_use.was_ever_on {
            return Some(
                "Sampling never came on; shorten -D, or send 'enable' through --control.".into(),
            );
        } else if is_notable(lost, lost + all) || losses.side_band > 0 {
            return None;
        }
        let event = &sources.sampled.events[0].event;
        let attr = &event.attr;
        let period = match attr.has(Flag::Freq) {
            true if attr.is_clock()
                || attr.is_cycles() && sources.recorded.iter().all(|it| it.attr.is_cycles()) =>
            {
                Some(1_000_000_000 / attr.sample_period.max(1))
            }
            false if attr.is_clock() => Some(attr.sample_period),
            _ => None,
        };
        let diagnosis = Diagnosis {
            coverage: self,
            cpu_use,
            event,
            // A hybrid CPU has an event of cycles for each kind of core.
            samples: if attr.is_clock() {
                self.samples[0]
            } else {
                all
            },
            period: period.map(Duration::from_nanos),
            off_cpu: shared.options.off_cpu,
        };
        let is_throttled = is_notable(losses.throttles, all);
        let is_few = all < FEW || diagnosis.off_cpu && diagnosis.samples < FEW;
        (diagnosis.detached(is_few))
            .or_else(|| diagnosis.busy_relatives(is_few))
            .or_else(|| diagnosis.short_threads().filter(|_| !is_throttled))
            .or_else(|| is_few.then(|| diagnosis.few())?)
    }
}

impl Diagnosis<'_> {
    fn excludes(&self, flag: Flag) -> bool {
        self.event.attr.has(flag)
    }

    /// The CPU time that the samples stand for.
    fn covered(&self) -> Option<Duration> {
        Some(self.period?.mul_f64(self.samples as f64))
    }

    /// The part of the targets' CPU time in which the event can occur.
    fn visible(&self, times: &Times) -> Duration {
        times.user * u32::from(!self.excludes(Flag::ExcludeUser))
            + times.system * u32::from(!self.excludes(Flag::ExcludeKernel))
    }

    /// The CPU time of a command, if its samples cover less than half of that.
    fn shortfall(&self) -> Option<Duration> {
        let used = self.visible(self.cpu_use.times.as_ref()?);
        let enough = MEASURABLE.max(self.period?.saturating_mul(2 * FEW as u32));
        let is_whole = self.cpu_use.was_always_on && matches!(self.cpu_use.tasks, Tasks::Child(_));
        (is_whole && used >= enough && self.covered()? < used / 2).then_some(used)
    }

    fn detached(&self, is_few: bool) -> Option<String> {
        let (pid, name) = self.coverage.detached.as_ref()?;
        let is_command = self.cpu_use.tasks == Tasks::Child(*pid);
        let matters = is_command || is_few || self.shortfall().is_some();
        let who = if is_root() { "" } else { " as root" };
        (matters && self.cpu_use.tasks != Tasks::All).then(|| format!(
            "'{}' was not sampled: the kernel detaches events from a program that is set-user-id or set-group-id, gains capabilities, or may not be read. Record{who} with -a, or record a plain copy of it.",
            escape(name)
        ))
    }

    fn busy_relatives(&self, is_few: bool) -> Option<String> {
        let times = self.cpu_use.times.as_ref()?;
        let dwarfs = |time: Duration| {
            let seen = self.covered().unwrap_or_default() + times.user + times.system;
            time >= MEASURABLE && time / DWARFS > seen && (is_few || self.period.is_some())
        };
        if dwarfs(times.siblings) {
            let used = seconds(times.siblings);
            return Some(format!(
                "The recorded threads hardly ran, while others of their process used {used} of CPU time; record the process with -p."
            ));
        } else if !dwarfs(times.descendants) {
            return None;
        }
        let remedy = match &times.earlier_children[..] {
            [] if !self.cpu_use.inherit => "follow them with --inherit".to_owned(),
            [] => return None,
            pids => {
                let list: Vec<_> = pids.iter().take(MOST_PIDS).map(u32::to_string).collect();
                let more = if pids.len() > MOST_PIDS {
                    " and the rest"
                } else {
                    ""
                };
                format!(
                    "children that ran before the recording are not followed, so record them with -p {}{more}",
                    list.join(",")
                )
            }
        };
        let used = seconds(times.descendants);
        Some(format!(
            "The recorded process hardly ran, while its children used {used} of CPU time; {remedy}."
        ))
    }

    fn short_threads(&self) -> Option<String> {
        let (used, covered, period) = (self.shortfall()?, self.covered()?, self.period?);
        let (tasks, percent) = (self.coverage.forks, 100.0 * covered.div_duration_f64(used));
        let start = format!(
            "The samples cover {percent:.0}% of the {} of CPU time that the command used",
            seconds(used)
        );
        if !self.cpu_use.inherit && tasks > 0 {
            return Some(format!(
                "{start}: its threads and children were not followed; leave out --no-inherit."
            ));
        }
        // Each misses up to a period, and a process also the time in which it is taken apart.
        let lifetime = used.div_f64((tasks + 1) as f64);
        if lifetime > period.saturating_mul(4) {
            return Some(format!("{start}."));
        }
        let frequency = ((FEW as f64 / lifetime.as_secs_f64()) as u64).next_multiple_of(1000);
        let limit = procfs::kernel_setting("perf_event_max_sample_rate").unwrap_or(frequency);
        let frequency = frequency.min(limit);
        let faster = match period.mul_f64(frequency as f64) >= Duration::from_secs(2) {
            true if self.event.attr.has(Flag::Freq) => format!(", or with -F {frequency}"),
            true => format!(", or with -c {}", 1_000_000_000 / frequency.max(1)),
            false => String::new(),
        };
        let who = if is_root() { "" } else { " as root" };
        Some(format!(
            "{start}: it started {tasks} threads or processes, and each is first sampled only after a whole period. Record{who} with -a, which times whole CPUs{faster}."
        ))
    }

    fn few(&self) -> Option<String> {
        let CpuUse { elapsed, times, .. } = self.cpu_use;
        let (name, attr) = (&self.event.name, &self.event.attr);
        if self.period.is_none() && !attr.is_cycles() {
            return (self.samples == 0).then(|| {
                match attr.has(Flag::Freq) || attr.sample_period <= 1 {
                    true => format!("{name} did not occur in what was recorded."),
                    false => format!(
                        "{name} occurred too seldom for one sample in {}; lower -c.",
                        attr.sample_period
                    ),
                }
            });
        }
        let times = times.as_ref()?;
        let (used, visible) = (times.user + times.system, self.visible(times));
        if *elapsed >= 2 * MEASURABLE && used + times.descendants < *elapsed / DWARFS {
            let (used, elapsed) = (seconds(used), seconds(*elapsed));
            return (!self.off_cpu).then(|| format!("What was recorded used {used} of CPU time in {elapsed}: it was waiting or blocked. Record with --off-cpu to see where."));
        } else if !self.cpu_use.was_always_on {
            return (self.samples == 0).then(|| {
                "Nothing was sampled while events were on; keep them on for longer.".into()
            });
        } else if used >= MEASURABLE && visible < used / DWARFS {
            let (side, remedy) = match self.excludes(Flag::ExcludeKernel) {
                true if is_root() => ("the kernel", "record without :u or --all-user"),
                true => ("the kernel", "record as root"),
                false => ("user space", "record without :k or --all-kernel"),
            };
            return Some(format!(
                "What was recorded ran in {side}, which was not sampled; {remedy}."
            ));
        }
        let faster = if attr.has(Flag::Freq) {
            "raise -F"
        } else {
            "lower -c"
        };
        let is_too_short = visible < self.period?.saturating_mul(2 * FEW as u32);
        (is_too_short && (self.samples == 0 || used >= MEASURABLE)).then(|| format!(
            "What was recorded used only {} of CPU time, too little for this rate; record for longer, or {faster}.",
            seconds(used)
        ))
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn seconds(time: Duration) -> String {
    format!("{:.3} s", time.as_secs_f64())
}
