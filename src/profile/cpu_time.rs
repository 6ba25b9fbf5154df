//! Makes each thread's samples add up to the time for which its switch records say that it ran.
//!
//! A thread's first sample comes a whole period after its start, and an ordinary user gets none in
//! the kernel. The time that samples miss gets no stack: theirs would be the wrong ones.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::marks::{Kind, Mark};
use super::schedule::{Interval, State, span};
use crate::format::EventTable;

/// Unsampled time is gathered up to this many nanoseconds, so that jitter makes no intervals.
const SMALLEST_INTERVAL: u64 = 250_000;

#[derive(Default)]
pub(super) struct CpuTime {
    /// For each event, the nanoseconds that one unit of its periods stands for. Zero for an event
    /// that does not measure running.
    rates: Vec<f64>,
    /// For each thread whose samples claim more time than it ran, the part of that which it did.
    scales: FxHashMap<u32, f64>,
}

impl CpuTime {
    /// A cycle takes what it usually took between two samples of one run.
    pub fn new<'a>(
        events: &EventTable,
        cpu_events: &[usize],
        runs: impl Iterator<Item = &'a [Mark]>,
    ) -> Self {
        let mut rates = vec![0.0; events.len()];
        cpu_events.iter().for_each(|&event| rates[event] = 1.0);
        let scales = FxHashMap::default();
        if cpu_events.iter().all(|&at| events[at].attr.is_clock()) {
            return Self { rates, scales };
        }
        let mut seen = vec![Vec::new(); events.len()];
        let (mut running, mut cycles) = (0.0, 0.0);
        for run in runs {
            running += length(span(run)) as f64;
            let is_counted = |mark: &&Mark| mark.period > 0 && rates[mark.event as usize] > 0.0;
            let mut last: Option<&Mark> = None;
            for mark in run.iter().filter(is_counted) {
                cycles += mark.period as f64;
                // A period counts from the last sample of its own kind of core.
                let previous = last.replace(mark).filter(|last| last.event == mark.event);
                if let Some(gap @ 1..) = previous.map(|last| mark.time() - last.time()) {
                    seen[mark.event as usize].push(gap as f64 / mark.period as f64);
                }
            }
        }
        for &event in cpu_events {
            let middle = seen[event].len() / 2;
            rates[event] = match &mut seen[event][..] {
                [] => running / f64::max(cycles, 1.0),
                seen => *seen.select_nth_unstable_by(middle, f64::total_cmp).1,
            };
        }
        Self { rates, scales }
    }

    /// The nanoseconds that a thread's sample stands for.
    pub fn of_sample(&self, event: usize, tid: u32, period: u64) -> u64 {
        let scale = self.scales.get(&tid).unwrap_or(&1.0);
        (period as f64 * self.rates[event] * scale).round() as u64
    }

    fn claimed(&self, mark: &Mark) -> u64 {
        match mark.kind {
            Kind::Running if mark.period > 0 => {
                (mark.period as f64 * self.rates[mark.event as usize]).round() as u64
            }
            _ => 0,
        }
    }

    /// Scales a thread's samples down to its `runs`, or adds intervals for what they lack.
    pub fn balance(&mut self, thread: &[Mark], runs: &[&[Mark]], intervals: &mut Vec<Interval>) {
        let running = sum(runs.iter().map(|run| length(span(run))));
        let claimed = sum(thread.iter().map(|mark| self.claimed(mark)));
        if claimed > running {
            (self.scales).insert(thread[0].tid, running as f64 / claimed as f64);
            return;
        }
        // A sample may also stand for time in earlier runs, so the gaps are more than is missing.
        let gaps: Vec<_> = runs.iter().flat_map(|run| self.gaps(run)).collect();
        let all = sum(gaps.iter().map(|(gap, _)| length(gap.clone())));
        let (missing, mut passed, mut given) = (running - claimed, 0u64, 0);
        for (gap, mark) in gaps {
            passed = passed.saturating_add(length(gap.clone()));
            let due = (u128::from(missing) * u128::from(passed) / u128::from(all)) as u64;
            if due - given >= SMALLEST_INTERVAL || passed == all && due > given {
                intervals.push(Interval {
                    position: mark.moment.position,
                    has_stack: false,
                    state: State::Running,
                    span: gap,
                    weight: due - given,
                    cgroup: mark.cgroup,
                });
                given = due;
            }
        }
    }

    /// The parts of a run that lie in no sample's period, each with the mark that follows it.
    fn gaps<'a>(&self, run: &'a [Mark]) -> impl Iterator<Item = (Range<u64>, &'a Mark)> {
        let mut covered = run[0].time();
        run.iter().enumerate().filter_map(move |(index, mark)| {
            let claimed =
                Some(self.claimed(mark)).filter(|&it| it > 0 || index + 1 == run.len())?;
            let start = std::mem::replace(&mut covered, mark.time());
            let gap = start..mark.time().saturating_sub(claimed);
            (!gap.is_empty()).then_some((gap, mark))
        })
    }
}

fn length(span: Range<u64>) -> u64 {
    span.end - span.start
}

fn sum(parts: impl Iterator<Item = u64>) -> u64 {
    parts.fold(0, u64::saturating_add)
}
