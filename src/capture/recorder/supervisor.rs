//! Decides when events are on and when a recording ends.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::coordinator::Running;
use super::cpu_use::CpuMeter;
use super::pipeline::Pipeline;
use super::summary::Summary;
use super::{Error, Notify, threads};
use crate::events::{OpenEvent, Target, Tasks};
use crate::sys::child::Workload;
use crate::sys::control::{self, Command, Control};
use crate::sys::signals::{Flag, Signal, Signals, wait_readable};

/// How long a workload has to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);
/// `timeout` and a closing terminal send their signal twice, so only a later one gives up.
const ABANDON_AFTER: Duration = Duration::from_secs(2);

pub struct Supervisor {
    pipeline: Pipeline,
    workload: Option<Workload>,
    steering: Steering,
    notify: Notify,
    can_switch: bool,
    /// When events next go on or off.
    schedule: VecDeque<(Instant, bool)>,
    is_interrupted: bool,
    /// Whether switches are recorded now.
    is_on: bool,
    meter: CpuMeter,
}

/// What can end a recording or steer it, beside its targets exiting.
#[derive(Default)]
pub struct Steering {
    /// The channel of `--control`.
    pub control: Option<Control>,
    /// A stopping signal ends the recording, and SIGUSR2 asks for a new file.
    pub signals: Option<Signals>,
    /// Raising it ends the recording.
    pub stop: Option<Flag>,
}

impl Supervisor {
    /// Turns on what is on from the start, and lets the workload run.
    pub fn start(
        pipeline: Pipeline,
        target: &Target,
        mut workload: Option<Workload>,
        steering: Steering,
        notify: Notify,
    ) -> Result<Self, Error> {
        let options = pipeline.shared.options.clone();
        let on_and_off = [true, false].into_iter().cycle();
        let mut edges = options.windows.0.iter().zip(on_and_off).peekable();
        let mut meter = CpuMeter::start(target);
        let is_on = edges.next_if(|(at, _)| at.is_zero()).is_some();
        meter.turn(is_on);
        match is_on {
            true => pipeline.shared.sources.sampled.start()?,
            false => notify(control::switched(false, None)),
        }
        if is_on && !matches!(target.tasks, Tasks::Child(_)) {
            pipeline.note_start();
        }
        if let Some(workload) = &mut workload {
            workload.release()?;
        }
        let started = Instant::now();
        Ok(Self {
            pipeline,
            workload,
            steering,
            notify,
            can_switch: options.switch.is_some() || options.overwrite.is_some(),
            schedule: edges.map(|(&at, on)| (started + at, on)).collect(),
            is_interrupted: false,
            is_on,
            meter,
        })
    }

    pub fn run(mut self, running: Running) -> Result<Summary, Error> {
        let watched = self.watch();
        self.pipeline.stop_sampling();
        let cpu_use = self.meter.read(self.workload.as_mut());
        let _ = self.pipeline.shared.cpu_use.set(cpu_use);
        // Before the last pass, since a runtime may write its JIT map as it exits.
        let status = self.end_workload();
        self.pipeline.close();
        let ended = Instant::now();
        loop {
            let signals = self.steering.signals.as_ref().map(AsFd::as_fd);
            if wait_readable([Some(running.done.as_fd()), signals], None)?[0] {
                break;
            }
            if self.take_signals() && ended.elapsed() > ABANDON_AFTER {
                return Err(Error::Abandoned);
            }
        }
        let mut summary = threads::join(running.thread)?;
        summary.status = watched.and(status)?;
        Ok(summary)
    }

    /// Returns when the recording should end.
    fn watch(&mut self) -> io::Result<()> {
        loop {
            let next = self.schedule.front();
            let timeout = next.map(|(at, _)| at.saturating_duration_since(Instant::now()));
            // A command sets the duration, even if it is not what is sampled.
            let workload = self.workload.as_ref().map(AsFd::as_fd);
            let fds = [
                self.steering.control.as_ref().and_then(Control::fd),
                self.steering.signals.as_ref().map(AsFd::as_fd),
                self.steering.stop.as_ref().map(AsFd::as_fd),
                Some(self.pipeline.shared.output_full.as_fd()),
                workload.or(Some(self.pipeline.shared.targets_exited.as_fd())),
            ];
            let [commanded, _, ends @ ..] = wait_readable(fds, timeout)?;
            if self.take_signals() || ends.contains(&true) || commanded && self.handle_commands()? {
                return Ok(());
            }
            while let Some((_, on)) = self.schedule.pop_front_if(|(at, _)| *at <= Instant::now()) {
                self.switch_events(on, None)?;
            }
        }
    }

    /// Returns whether one of them asks us to stop.
    fn take_signals(&mut self) -> bool {
        let arrived = self
            .steering
            .signals
            .as_ref()
            .map(Signals::take)
            .unwrap_or_default();
        if arrived.contains(&Signal::User2) {
            self.request_switch();
        }
        let is_stopping = arrived.iter().any(|it| Signal::STOPPING.contains(it));
        self.is_interrupted |= is_stopping;
        is_stopping
    }

    fn request_switch(&self) {
        if self.can_switch {
            let mut request = self.pipeline.shared.switch_request.lock();
            request.get_or_insert_with(Instant::now);
        } else {
            (self.notify)(
                "A new file needs --switch-output or --overwrite; recording goes on".to_owned(),
            );
        }
    }

    /// Carries out the controller's commands. Returns whether it said to stop.
    fn handle_commands(&mut self) -> io::Result<bool> {
        let Some(mut control) = self.steering.control.take() else {
            return Ok(false);
        };
        let is_stopped = control.serve(|command| {
            match command {
                Command::Switch { on, event } => self.switch_events(on, event)?,
                Command::Snapshot => self.request_switch(),
                Command::Unknown(line) => (self.notify)(format!(
                    "{line:?} is not a control command; use enable, disable, snapshot, ping or stop"
                )),
            }
            Ok(())
        });
        self.steering.control = Some(control);
        is_stopped
    }

    /// Turns all events, or the named one, on or off.
    fn switch_events(&mut self, on: bool, name: Option<&str>) -> io::Result<()> {
        let sources = &self.pipeline.shared.sources;
        let events = sources.sampled.named(name);
        let switches = &sources.sampled.events[sources.recorded.len()..];
        if on && !events.is_empty() {
            // Without the switches, the time between samples would all count as running.
            (events.iter().copied().chain(switches)).try_for_each(OpenEvent::enable)?;
            if !std::mem::replace(&mut self.is_on, true) {
                self.pipeline.note_start();
            }
        } else if name.is_none() {
            self.pipeline.pause()?;
            self.is_on = false;
        } else {
            events.iter().try_for_each(|open| open.disable())?;
        }
        if !events.is_empty() {
            self.meter.turn(on);
        }
        (self.notify)(match name.filter(|_| events.is_empty()) {
            Some(name) => format!("There is no event {name:?} in this recording"),
            None => control::switched(on, name),
        });
        Ok(())
    }

    fn end_workload(&mut self) -> io::Result<Option<u8>> {
        let Some(workload) = &mut self.workload else {
            return Ok(None);
        };
        let ended_itself = workload.has_exited();
        let exit = if ended_itself {
            workload.wait()?
        } else {
            workload.terminate(GRACE)?
        };
        // Ctrl-C reaches the workload and us together, in either order.
        self.take_signals();
        let is_our_doing = !ended_itself || self.is_interrupted;
        let died_of_signal = exit.signal.is_some()
            || Signal::STOPPING
                .map(|signal| 128 + signal as u8)
                .contains(&exit.status);
        Ok((!(is_our_doing && died_of_signal)).then_some(exit.status))
    }
}
