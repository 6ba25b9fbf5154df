//! Decides when events are on and when a recording ends.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use super::cpu_use::Meter;
use super::pipeline::{Pipeline, Writing};
use super::summary::Summary;
use super::{Error, Notify, threads};
use crate::events::{OpenEvent, Target, Tasks};
use crate::sys::child::Workload;
use crate::sys::control::{Command, Control};
use crate::sys::signals::{Flag, Signal, Signals, wait_readable};

/// How long a workload has to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);
/// `timeout` and a closing terminal send their signal twice, so only a later one gives up.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Supervisor {
    pipeline: Pipeline,
    workload: Option<Workload>,
    control: Option<Control>,
    signals: Option<Signals>,
    stop: Option<Flag>,
    notify: Notify,
    can_switch: bool,
    /// When events next go on or off.
    schedule: VecDeque<(Instant, bool)>,
    is_interrupted: bool,
    /// Whether switches are recorded now.
    is_on: bool,
    meter: Meter,
}

/// What can end a recording or steer it, beside its targets exiting.
#[derive(Default)]
pub struct Steering {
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
        let mut edges = options
            .windows
            .0
            .iter()
            .zip([true, false].into_iter().cycle())
            .peekable();
        let mut meter = Meter::start(target);
        let is_on = edges.next_if(|(at, _)| at.is_zero()).is_some();
        meter.turn(is_on);
        match is_on {
            true => pipeline.shared.sources.sampled.start()?,
            false => notify("Events disabled".to_owned()),
        }
        if is_on && !matches!(target.tasks, Tasks::Child(_)) {
            pipeline.note_start();
        }
        if let Some(workload) = &mut workload {
            workload.release()?;
        }
        let (
            Steering {
                control,
                signals,
                stop,
            },
            started,
        ) = (steering, Instant::now());
        Ok(Self {
            pipeline,
            workload,
            control,
            signals,
            stop,
            notify,
            can_switch: options.switch.is_some() || options.overwrite.is_some(),
            schedule: edges.map(|(&at, on)| (started + at, on)).collect(),
            is_interrupted: false,
            is_on,
            meter,
        })
    }

    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    pub fn run(mut self, writing: Writing) -> Result<Summary, Error> {
        let watched = self.watch();
        self.pipeline.stop_sampling();
        let cpu_use = self.meter.read(self.workload.as_mut());
        let _ = self.pipeline.shared.cpu_use.set(cpu_use);
        // Before the last pass, since a runtime may write its JIT map as it exits.
        let status = self.end_workload();
        self.pipeline.close();
        let ended = Instant::now();
        while !wait_readable(
            [
                Some(writing.done.as_fd()),
                self.signals.as_ref().map(AsFd::as_fd),
            ],
            None,
        )?[0]
        {
            if self.take_signals() && ended.elapsed() > PATIENCE {
                return Err(Error::Abandoned);
            }
        }
        let mut summary = threads::join(writing.thread)?;
        summary.status = watched.and(status)?;
        Ok(summary)
    }

    /// Returns when the recording should end.
    fn watch(&mut self) -> io::Result<()> {
        loop {
            let timeout = self
                .schedule
                .front()
                .map(|(at, _)| at.saturating_duration_since(Instant::now()));
            let fds = [
                self.control.as_ref().and_then(Control::fd),
                self.signals.as_ref().map(AsFd::as_fd),
                self.stop.as_ref().map(AsFd::as_fd),
                Some(self.pipeline.shared.exhausted.as_fd()),
                // A command sets the duration, even if it is not what is sampled.
                Some(
                    self.workload
                        .as_ref()
                        .map_or(self.pipeline.shared.deserted.as_fd(), AsFd::as_fd),
                ),
            ];
            let [commanded, _, ends @ ..] = wait_readable(fds, timeout)?;
            if self.take_signals() || ends.contains(&true) || commanded && self.obey()? {
                return Ok(());
            }
            while let Some((_, on)) = self.schedule.pop_front_if(|(at, _)| *at <= Instant::now()) {
                self.turn(on, None)?;
            }
        }
    }

    /// Returns whether one of them asks us to stop.
    fn take_signals(&mut self) -> bool {
        let arrived = self.signals.as_ref().map(Signals::take).unwrap_or_default();
        if arrived.contains(&Signal::User2) {
            self.request_switch();
        }
        let is_stopping = arrived
            .iter()
            .any(|signal| Signal::STOPPING.contains(signal));
        self.is_interrupted |= is_stopping;
        is_stopping
    }

    fn request_switch(&self) {
        if self.can_switch {
            let mut request = self
                .pipeline
                .shared
                .switch_request
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            request.get_or_insert_with(Instant::now);
        } else {
            (self.notify)(
                "A new file needs --switch-output or --overwrite; recording goes on".to_owned(),
            );
        }
    }

    /// Carries out the controller's commands. Returns whether it said to stop.
    fn obey(&mut self) -> io::Result<bool> {
        let commands = self.control.as_mut().map(Control::receive).transpose()?;
        for command in commands.unwrap_or_default() {
            match &command {
                Command::Enable(event) => self.turn(true, event.as_deref())?,
                Command::Disable(event) => self.turn(false, event.as_deref())?,
                Command::Snapshot => self.request_switch(),
                Command::Stop | Command::Ping => {}
                Command::Unknown(line) => (self.notify)(format!(
                    "{line:?} is not a control command; use enable, disable, snapshot, ping or stop"
                )),
            }
            self.control.iter_mut().for_each(Control::acknowledge);
            if command == Command::Stop {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Turns all events, or the named one, on or off.
    fn turn(&mut self, on: bool, name: Option<&str>) -> io::Result<()> {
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
        let state = if on { "enabled" } else { "disabled" };
        (self.notify)(match name {
            None => format!("Events {state}"),
            Some(name) if events.is_empty() => {
                format!("There is no event {name:?} in this recording")
            }
            Some(name) => format!("Event {name} {state}"),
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
