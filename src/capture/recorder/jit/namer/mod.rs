//! Follows the starts, forks and ends of processes with generated code, and their hits.

mod lines;

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::image::{Image, SharedMemory};
use super::runtimes::{Process, Runtimes};
use crate::format::Note;
use crate::sys::clock;
use lines::Pending;

/// By a clock that we cannot read, a record is taken to be at most this old.
const MAX_AGE: Duration = Duration::from_secs(1);

/// What a record says of a process that matters to the names of its generated code.
pub enum JitEvent {
    /// It mapped generated code.
    Code {
        started: u64,
        is_java: bool,
        shared: Option<Range<u64>>,
    },
    Fork {
        parent: u32,
    },
    /// Its program has ended, by an exec or by the exit of its last thread.
    End,
    Hit {
        address: u64,
    },
}

pub struct Namer {
    /// The recording's clock, if we can read it.
    clock: Option<i32>,
    /// The time since the epoch at which that clock was zero.
    zero: Option<Duration>,
    /// In order of their starts.
    images: Vec<Image>,
    /// The image that has each pid now.
    living: FxHashMap<u32, usize>,
    /// What was found of processes, until their images are there.
    processes: Vec<(u32, u64, Process)>,
    dumps: Vec<(u32, u64, File)>,
    pending: VecDeque<Pending>,
    /// Nothing that is pending changes before this time.
    next_change: u64,
    now: u64,
    /// The times of the last two sweeps, since the epoch.
    sweeps: [Duration; 2],
    has_said_records_follow: bool,
}

impl Namer {
    pub fn new(clock: Option<i32>) -> Self {
        Self {
            clock,
            zero: None,
            images: Vec::new(),
            living: FxHashMap::default(),
            processes: Vec::new(),
            dumps: Vec::new(),
            pending: VecDeque::new(),
            next_change: 0,
            now: 0,
            sweeps: Default::default(),
            has_said_records_follow: false,
        }
    }

    /// Takes what happened up to the time `now`, in order, and returns the notes that it needs.
    pub fn play(
        &mut self,
        runtimes: &Runtimes,
        jit_events: impl Iterator<Item = (u32, u64, JitEvent)>,
        now: u64,
    ) -> Vec<Note> {
        let jit_events: Vec<_> = jit_events.collect();
        let actor = |(pid, _, jit_event): &(u32, u64, JitEvent)| match jit_event {
            JitEvent::Fork { parent } => *parent,
            _ => *pid,
        };
        self.gather(runtimes, &jit_events.iter().map(actor).collect(), false);
        for (pid, time, jit_event) in jit_events {
            self.advance(time);
            match jit_event {
                JitEvent::Hit { address } => {
                    if let Some(&image) = self.living.get(&pid) {
                        self.images[image].hit(address, time);
                    }
                }
                JitEvent::Code {
                    started,
                    is_java,
                    shared,
                } => self.add_code(pid, started, is_java, shared),
                JitEvent::Fork { parent } => {
                    self.end(pid);
                    self.adopt_findings();
                    if let Some(&parent) = self.living.get(&parent) {
                        self.add(self.images[parent].fork(pid, time));
                    }
                }
                JitEvent::End => self.end(pid),
            }
        }
        self.advance(now);
        self.adopt_up_to(now);
        let mut notes = Vec::new();
        for image in &mut self.images {
            let is_named_late = image.writes_snapshots || !image.dumps.is_empty();
            if is_named_late && !std::mem::replace(&mut self.has_said_records_follow, true) {
                notes.push(Note::JitRecordsFollow);
            }
            image.take_notes(&mut notes);
        }
        notes
    }

    fn gather(&mut self, runtimes: &Runtimes, active: &FxHashSet<u32>, last: bool) {
        let findings = runtimes.take_findings(active, last);
        // Measured again each time, since the time of day may be set.
        let now = self.clock.and_then(clock::now);
        self.zero = now.map(|now| clock::since_epoch().saturating_sub(Duration::from_nanos(now)));
        self.processes.extend(findings.processes);
        self.dumps.extend(findings.dumps);
        findings
            .lines
            .into_iter()
            .for_each(|lines| self.queue(lines));
    }

    /// A record's time since the epoch, or bounds on it.
    fn wall_time(&self, time: u64) -> Range<Duration> {
        let exact = (self.zero).map(|zero| zero.saturating_add(Duration::from_nanos(time)));
        let now = clock::since_epoch();
        exact.map_or(now.saturating_sub(MAX_AGE)..now, |exact| exact..exact)
    }

    /// The inverse. If we cannot read the clock it is zero, so that everything is due at once.
    fn record_time(&self, wall: Duration) -> u64 {
        (self.zero).map_or(0, |zero| wall.saturating_sub(zero).as_nanos() as u64)
    }

    fn add_code(&mut self, pid: u32, started: u64, is_java: bool, shared: Option<Range<u64>>) {
        if !self.living.contains_key(&pid) {
            let mut image = Image::default();
            (image.pid, image.started, image.writes_snapshots) = (pid, started, is_java);
            self.add(image);
        }
        let known = &mut self.images[self.living[&pid]].shared;
        // A change of protection announces the same memory again.
        if let Some(range) = shared.filter(|new| !known.iter().any(|it| it.0.contains(&new.start)))
        {
            known.push(SharedMemory(range, self.now ^ u64::from(pid) << 40));
        }
    }

    fn add(&mut self, mut image: Image) {
        image.writer.started = (image.started != 0).then(|| self.wall_time(image.started).start);
        self.living.insert(image.pid, self.images.len());
        self.images.push(image);
        self.adopt_up_to(self.now);
    }

    fn end(&mut self, pid: u32) {
        if let Some(&image) = self.living.get(&pid) {
            self.adopt_findings();
            self.images[image].writer.ended = Some(self.wall_time(self.now).end);
            self.living.remove(&pid);
        }
    }

    /// Gives living images the maps and jitdumps that were found for earlier records.
    fn adopt_findings(&mut self) {
        self.adopt_up_to(self.now.saturating_sub(1));
    }

    fn adopt_up_to(&mut self, now: u64) {
        let images = &mut self.images;
        let image_of = |pid, time, images: &[Image]| {
            let living = self.living.get(&pid).copied();
            living.filter(|&image| (images[image].started..=now).contains(&time))
        };
        self.processes.retain(|&(pid, time, process)| {
            let image = image_of(pid, time, images).map(|image| &mut images[image]);
            let adopted = image.map(|image| {
                (image.map, image.writer.uid) = (Some(process.map), process.uid);
                image.writer.started = image.writer.started.or(process.started);
            });
            adopted.is_none()
        });
        for (pid, time, file) in std::mem::take(&mut self.dumps) {
            let Some(image) = image_of(pid, time, images) else {
                self.dumps.push((pid, time, file));
                continue;
            };
            // Whoever had this file before has lost its records.
            let inode = |file: &File| file.metadata().map(|it| (it.dev(), it.ino())).ok();
            for other in images.iter_mut().filter(|other| other.pid == pid) {
                other.dumps.retain(|(held, _)| inode(held) != inode(&file));
            }
            images[image].dumps.push((Arc::new(file), None));
        }
    }

    /// Lets go of what only ended processes needed, in steps that leave time for their last lines.
    pub fn sweep(&mut self, runtimes: &Runtimes, alive: &FxHashSet<u32>) -> Vec<Note> {
        let gone = self.living.keys().filter(|pid| !alive.contains(pid));
        for pid in gone.copied().collect::<Vec<_>>() {
            self.end(pid);
        }
        let [before_last, last] = self.sweeps;
        self.sweeps = [last, clock::since_epoch()];
        let has_ended_by = |image: &Image, time| image.writer.ended.is_some_and(|at| at < time);
        let in_use = self
            .images
            .iter()
            .filter(|image| !has_ended_by(image, last));
        runtimes.release(&in_use.filter_map(|image| image.map).collect(), last);

        let (mut notes, is_monotonic) = (Vec::new(), self.is_monotonic());
        for mut image in (self.images).extract_if(.., |image| has_ended_by(image, before_last)) {
            image.close(is_monotonic, &mut notes);
        }
        let living = (self.images.iter().enumerate()).filter(|(_, it)| it.writer.ended.is_none());
        self.living = living.map(|(index, image)| (image.pid, index)).collect();
        let is_awaited = |pid: u32, time: u64| time > self.now || alive.contains(&pid);
        self.processes
            .retain(|&(pid, time, _)| is_awaited(pid, time));
        self.dumps.retain(|&(pid, time, _)| is_awaited(pid, time));
        notes
    }

    fn is_monotonic(&self) -> bool {
        self.clock == Some(libc::CLOCK_MONOTONIC)
    }

    /// The notes with which a file ends. After the `last`, no sample comes.
    pub fn close(&mut self, runtimes: &Runtimes, last: bool) -> Vec<Note> {
        self.gather(runtimes, &self.living.keys().copied().collect(), last);
        self.advance_pending(if last { u64::MAX } else { self.now });
        let (mut notes, is_monotonic) = (Vec::new(), self.is_monotonic());
        for image in &mut self.images {
            image.close(is_monotonic, &mut notes);
        }
        self.has_said_records_follow = false;
        notes
    }

    /// The buffer of `--overwrite` is about to drop older notes.
    pub fn forget_written(&mut self) {
        self.images.iter_mut().for_each(Image::forget_written);
        self.has_said_records_follow = false;
    }
}
