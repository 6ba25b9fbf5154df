//! One run of `stat`: from enabling the counters to whatever ends it.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use crate::events::{OpenEvent, Opened, Reading, Target, Tasks};
use crate::sys::child::{Exit, Workload};
use crate::sys::control::{self, Command, Control};
use crate::sys::procfs;
use crate::sys::signals::{Signal, Signals, wait_readable};

use super::table::{Layout, Table};

/// How often to look whether the processes of `-p` still run.
const LIVENESS_PERIOD: Duration = Duration::from_millis(100);
/// How long a workload gets to act on a signal.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    AtOnce,
    After(Duration),
    /// When the controller says `enable`.
    OnCommand,
}

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub start: Start,
    pub interval: Option<Duration>,
    pub interval_count: Option<u64>,
    pub timeout: Option<Duration>,
}

/// What a run reports as it goes.
pub enum Progress<'a> {
    /// The counts since the last interval, and the time since the run began.
    Interval(&'a Table, Duration),
    Notice(&'a str),
}

pub struct Run<'a> {
    pub opened: &'a Opened,
    pub layout: &'a Layout,
    pub target: &'a Target,
    pub schedule: Schedule,
    pub workload: Option<Workload>,
    pub control: Option<&'a mut Control>,
    pub signals: &'a Signals,
    pub report: &'a mut dyn FnMut(Progress) -> io::Result<()>,
}

pub struct Outcome {
    pub total: Table,
    pub exit: Option<Exit>,
    /// The workload's status, or zero if the run's own limits ended it.
    pub status: u8,
    /// A signal or the controller asked us to stop, so no further run should start.
    pub interrupted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Exited,
    Limit,
    Stopped,
    Signal(Signal),
}

/// Every counter at one moment.
struct Snapshot {
    readings: Vec<Vec<Reading>>,
    enabled_for: Duration,
}

/// Adds up the time for which the counters are enabled.
#[derive(Default)]
struct Stopwatch {
    earlier: Duration,
    since: Option<Instant>,
}

impl Stopwatch {
    fn switch(&mut self, on: bool) {
        (self.earlier, self.since) = (self.total(), on.then(Instant::now));
    }

    fn total(&self) -> Duration {
        self.earlier + self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl Run<'_> {
    pub fn finish(mut self) -> io::Result<Outcome> {
        let unread = |open: &OpenEvent| vec![Reading::default(); open.instances.len()];
        let zero = || Snapshot {
            readings: self.opened.events.iter().map(unread).collect(),
            enabled_for: Duration::ZERO,
        };
        let (mut previous, mut watch) = (zero(), Stopwatch::default());
        if self.schedule.start == Start::AtOnce {
            self.opened.start()?;
            watch.switch(true);
        }
        let began = Instant::now();
        if let Some(workload) = &mut self.workload {
            workload.release().map_err(io::Error::other)?;
        }
        let end = self.wait(began, &mut watch, &mut previous);
        watch.switch(false);
        let (ended, disabled) = (began.elapsed(), self.opened.disable());
        let exit = self.end_workload(*end.as_ref().unwrap_or(&End::Stopped))?;
        let end = disabled.and(end)?;
        let last = self.snapshot(&watch)?;
        // A limit on intervals ends the run just after one.
        let ends_on_interval = end == End::Limit && self.schedule.timeout.is_none_or(|t| ended < t);
        if self.schedule.interval.is_some() && !ends_on_interval {
            let table = self.between(&previous, &last, None);
            (self.report)(Progress::Interval(&table, ended))?;
        }
        let ours = matches!(end, End::Limit | End::Stopped);
        let own_exit = exit.filter(|exit| !ours || exit.signal.is_none());
        Ok(Outcome {
            total: self.between(&zero(), &last, exit),
            exit,
            status: own_exit.map_or(0, |exit| exit.status),
            interrupted: matches!(end, End::Stopped | End::Signal(_)),
        })
    }

    fn wait(
        &mut self,
        began: Instant,
        watch: &mut Stopwatch,
        previous: &mut Snapshot,
    ) -> io::Result<End> {
        let Schedule {
            start,
            interval,
            mut interval_count,
            timeout,
        } = self.schedule;
        let mut next_interval = interval;
        let mut delay = match start {
            Start::After(delay) => Some(delay),
            Start::AtOnce | Start::OnCommand => None,
        };
        loop {
            let deadline = [delay, next_interval, timeout].into_iter().flatten().min();
            let limit = deadline.map(|deadline| deadline.saturating_sub(began.elapsed()));
            if let Some(end) = self.poll(limit, watch)? {
                return Ok(end);
            }
            let now = began.elapsed();
            if timeout.is_some_and(|timeout| timeout <= now) {
                return Ok(End::Limit);
            }
            if delay.take_if(|delay| *delay <= now).is_some() {
                self.switch(true, None, watch)?;
            }
            if let (Some(next), Some(interval)) = (&mut next_interval, interval)
                && *next <= now
            {
                let snapshot = self.snapshot(watch)?;
                let table = self.between(previous, &snapshot, None);
                (self.report)(Progress::Interval(&table, now))?;
                *previous = snapshot;
                // Stay on the grid, skipping any ticks that were missed.
                *next = now + interval
                    - Duration::from_nanos_u128(now.as_nanos() % interval.as_nanos());
                interval_count = interval_count.map(|left| left.saturating_sub(1));
                if interval_count == Some(0) {
                    return Ok(End::Limit);
                }
            }
        }
    }

    /// Sleeps until something happens, and says so if it ends the run.
    fn poll(&mut self, limit: Option<Duration>, watch: &mut Stopwatch) -> io::Result<Option<End>> {
        let watches_tasks = self.workload.is_none() && self.target.tasks != Tasks::All;
        let limit = limit
            .into_iter()
            .chain(watches_tasks.then_some(LIVENESS_PERIOD))
            .min();
        let fds = [
            self.workload.as_ref().map(AsFd::as_fd),
            Some(self.signals.as_fd()),
            self.control.as_ref().and_then(|control| control.fd()),
        ];
        let [exited, _, commanded] = wait_readable(fds, limit)?;
        let mut signals = self.signals.take().into_iter();
        if let Some(signal) = signals.find(|signal| Signal::STOPPING.contains(signal)) {
            return Ok(Some(End::Signal(signal)));
        }
        if exited || watches_tasks && !is_alive(self.target) {
            return Ok(Some(End::Exited));
        }
        Ok((commanded && self.handle_commands(watch)?).then_some(End::Stopped))
    }

    /// Carries out the controller's commands. Returns whether it said to stop.
    fn handle_commands(&mut self, watch: &mut Stopwatch) -> io::Result<bool> {
        let Some(control) = self.control.take() else {
            return Ok(false);
        };
        let is_stopped = control.serve(|command| match command {
            Command::Switch { on, event } => self.switch(on, event, watch),
            Command::Snapshot => Ok(()),
            Command::Unknown(line) => (self.report)(Progress::Notice(&format!(
                "unknown control command {line:?}; use enable, disable, stop or ping"
            ))),
        });
        self.control = Some(control);
        is_stopped
    }

    fn switch(&mut self, on: bool, name: Option<&str>, watch: &mut Stopwatch) -> io::Result<()> {
        let meant = self.opened.named(name);
        for open in &meant {
            if on { open.enable()? } else { open.disable()? }
        }
        if name.is_none() || on && !meant.is_empty() {
            watch.switch(on);
        }
        (self.report)(Progress::Notice(&match name.filter(|_| meant.is_empty()) {
            Some(name) => format!("no event is named {name:?}"),
            None => control::switched(on, name),
        }))
    }

    fn end_workload(&mut self, end: End) -> io::Result<Option<Exit>> {
        let Some(workload) = &mut self.workload else {
            return Ok(None);
        };
        if matches!(end, End::Signal(Signal::Interrupt | Signal::Quit)) {
            // A terminal has sent it the same signal.
            wait_readable([Some(workload.as_fd())], Some(GRACE))?;
        }
        match workload.has_exited() {
            true => workload.wait().map(Some),
            false => workload.terminate(GRACE).map(Some),
        }
    }

    fn snapshot(&self, watch: &Stopwatch) -> io::Result<Snapshot> {
        let read = |open: &OpenEvent| open.instances.iter().map(|i| i.fd.read()).collect();
        let readings = self.opened.events.iter().map(read);
        Ok(Snapshot {
            enabled_for: watch.total(),
            readings: readings.collect::<Result<_, _>>()?,
        })
    }

    fn between(&self, before: &Snapshot, after: &Snapshot, exit: Option<Exit>) -> Table {
        let elapsed = after.enabled_for - before.enabled_for;
        self.layout
            .table([&before.readings, &after.readings], elapsed, exit)
    }
}

fn is_alive(target: &Target) -> bool {
    let runs = |tid: u32| procfs::status(tid).is_ok_and(|s| !matches!(s.state, b'Z' | b'X'));
    let has_threads =
        |&pid: &u32| procfs::threads(pid).is_ok_and(|tids| tids.into_iter().any(runs));
    target.threads.iter().any(|thread| runs(thread.tid))
        || matches!(&target.tasks, Tasks::Processes(pids) if pids.iter().any(has_threads))
}
