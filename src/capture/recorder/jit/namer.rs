//! Plays the lines of maps, the starts and ends of processes, and hits, in order of time.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::image::{Claim, Image, SharedMemory, Timing};
use super::map_file::Lines;
use super::owners::Span;
use super::runtimes::{Process, Runtimes};
use crate::binary::{last_write, perf_map_lines};
use crate::format::Note;
use crate::sys::clock;

/// For this long after its first lines, a runtime may still list code that has run already.
const START_UP: Duration = Duration::from_secs(1);
/// By a clock that we cannot read, a record is taken to be at most this old.
const MAX_AGE: Duration = Duration::from_secs(1);

/// Something that a record says of a process.
pub enum Occurrence {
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

/// Lines whose gap is not over yet.
struct Pending {
    lines: Lines,
    spans: Vec<Span>,
    has_begun: bool,
}

pub struct Namer {
    /// The recording's clock, if we can read it.
    clock: Option<i32>,
    /// When it showed zero, since the epoch.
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
        occurrences: impl Iterator<Item = (u32, u64, Occurrence)>,
        now: u64,
    ) -> Vec<Note> {
        let occurrences: Vec<_> = occurrences.collect();
        let actor = |(pid, _, occurrence): &(u32, u64, Occurrence)| match occurrence {
            Occurrence::Fork { parent } => *parent,
            _ => *pid,
        };
        self.gather(runtimes, &occurrences.iter().map(actor).collect(), false);
        for (pid, time, occurrence) in occurrences {
            self.advance(time);
            match occurrence {
                Occurrence::Hit { address } => {
                    if let Some(&image) = self.living.get(&pid) {
                        self.images[image].hit(address, time);
                    }
                }
                Occurrence::Code {
                    started,
                    is_java,
                    shared,
                } => self.add_code(pid, started, is_java, shared),
                Occurrence::Fork { parent } => {
                    self.end(pid);
                    self.adopt_findings();
                    if let Some(&parent) = self.living.get(&parent) {
                        self.add(self.images[parent].fork(pid, time));
                    }
                }
                Occurrence::End => self.end(pid),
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
        for lines in findings.lines {
            let spans = perf_map_lines(&lines.text).filter(|(range, _)| !range.is_empty());
            let spans = spans.map(|(range, name)| (range, lines.text[name].into()));
            self.pending.push_back(Pending {
                spans: spans.collect(),
                lines,
                has_begun: false,
            });
            self.next_change = 0;
        }
    }

    /// A record's time since the epoch, or bounds on it.
    fn wall_time(&self, time: u64) -> Range<Duration> {
        let exact = (self.zero).map(|zero| zero.saturating_add(Duration::from_nanos(time)));
        let now = clock::since_epoch();
        exact.map_or(now.saturating_sub(MAX_AGE)..now, |exact| exact..exact)
    }

    /// Zero by a clock that we cannot read, which makes everything due at once.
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

    /// Gives living images what records before the present one led to.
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

    /// Acts on the lines whose gaps have ended by `time`, and then on those whose gaps have begun.
    #[inline]
    fn advance(&mut self, time: u64) {
        self.now = self.now.max(time);
        if self.now >= self.next_change {
            self.advance_pending(self.now);
        }
    }

    fn advance_pending(&mut self, time: u64) {
        self.adopt_findings();
        let mut pending = std::mem::take(&mut self.pending);
        while let Some(ended) = pending.pop_front_if(|it| self.is_over(&it.lines, time)) {
            self.settle(&ended);
            // That has named addresses which later lines put in doubt.
            pending.iter_mut().for_each(|later| later.has_begun = false);
        }
        self.next_change = u64::MAX;
        for later in &mut pending {
            let Range { start, end } = later.lines.gap;
            if !later.has_begun && self.record_time(start) <= time {
                later.has_begun = true;
                self.begin(later);
            }
            let next = self.record_time(if later.has_begun { end } else { start });
            self.next_change = self.next_change.min(next);
        }
        self.pending = pending;
    }

    /// Whether the gap of `lines` has ended, and whoever led to their being read is known.
    fn is_over(&self, lines: &Lines, time: u64) -> bool {
        if self.zero.is_some() {
            return self.record_time(lines.gap.end) <= time;
        }
        let is_awaited = self.processes.iter().any(|(.., it)| it.map == lines.key);
        !is_awaited || time == u64::MAX || lines.gap.end + MAX_AGE < clock::since_epoch()
    }

    fn begin(&mut self, Pending { lines, spans, .. }: &Pending) {
        for writer in self.having_map(lines) {
            if lines.are_first && self.images[writer].first_lines.is_some() {
                self.images[writer].doubt_all();
            }
            self.images[writer].expect(spans.iter());
            for (other, shared) in self.sharing_with(writer) {
                self.images[other].expect(spans.iter().filter(|line| lies_in(line, &shared)));
            }
        }
    }

    /// The images that had this map's name at some time in its gap.
    fn having_map(&self, lines: &Lines) -> Vec<usize> {
        let had = |image: &Image| {
            let is_over = (image.writer.ended).is_some_and(|ended| ended < lines.gap.start);
            image.map == Some(lines.key) && (!is_over || self.zero.is_none())
        };
        let all = 0..self.images.len();
        all.filter(|&index| had(&self.images[index])).collect()
    }

    fn sharing_with(&self, writer: usize) -> Vec<(usize, Vec<SharedMemory>)> {
        let own = &self.images[writer].shared;
        let others = self
            .living
            .values()
            .filter(|&&other| other != writer && !own.is_empty());
        let common = |&other: &usize| {
            let mut shared = self.images[other].shared.clone();
            shared.retain(|memory| own.contains(memory));
            (!shared.is_empty()).then_some((other, shared))
        };
        others.filter_map(common).collect()
    }

    fn settle(&mut self, pending: &Pending) {
        let Pending { lines, spans, .. } = pending;
        self.begin(pending);
        let mut writers = self.having_map(lines);
        // Lines that were appended may be older than the last write, but first ones come at once.
        writers.retain(|&image| {
            let mut writer = self.images[image].writer;
            writer.ended = writer.ended.filter(|_| lines.are_first);
            writer.admit(&lines.file).is_ok()
        });
        let claim = match writers[..] {
            [only] if self.images[only].writer.admit(&lines.file).is_ok() => Claim::Certain,
            _ => Claim::Doubtful,
        };
        for writer in writers {
            let image = &mut self.images[writer];
            if lines.are_first {
                image.first_lines = None;
            }
            let first_lines = *image.first_lines.get_or_insert(lines.gap.end);
            let has_no_times = image.writes_snapshots || !lines.are_prompt || self.zero.is_none();
            let timing = match lines.gap.start < first_lines + START_UP {
                _ if has_no_times => Timing::Timeless,
                true => Timing::First,
                false => Timing::Since(self.record_time(lines.gap.start)),
            };
            self.images[writer].take(spans.iter(), claim, timing);
            for (other, shared) in self.sharing_with(writer) {
                let seen = spans.iter().filter(|line| lies_in(line, &shared));
                self.images[other].take(seen, claim, timing);
            }
            self.pass_on(writer, pending, claim, timing);
        }
    }

    /// Gives lines to the processes that were forked from their writer before they were read.
    fn pass_on(&mut self, writer: usize, pending: &Pending, claim: Claim, timing: Timing) {
        let (Pending { lines, spans, .. }, id) = (pending, |it: &Image| (it.pid, it.started));
        let (written, writer_id) = (last_write(&lines.file), id(&self.images[writer]));
        let mut claims = FxHashMap::default();
        for image in &mut self.images[writer + 1..] {
            let (Some(parent), Some(forked)) = (image.parent, image.writer.started) else {
                continue;
            };
            // A buffer may have held lines from before any fork.
            let may_precede = forked >= lines.gap.start || matches!(timing, Timing::Timeless);
            let own = match claims.get(&parent) {
                Some(&inherited) => inherited,
                None if parent != writer_id || !may_precede => continue,
                None if claim == Claim::Doubtful || forked < written.start => Claim::Doubtful,
                // Its own lines are newer, and may have been read first.
                None if forked < written.end || image.first_lines.is_some() => Claim::Possible,
                None => Claim::Certain,
            };
            claims.insert(id(image), own);
            let shared = image.shared.clone();
            image.take(
                spans.iter().filter(|line| !lies_in(line, &shared)),
                own,
                timing,
            );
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

    /// The flight recorder is about to drop older notes.
    pub fn forget_written(&mut self) {
        self.images.iter_mut().for_each(Image::forget_written);
        self.has_said_records_follow = false;
    }
}

fn lies_in((range, _): &Span, shared: &[SharedMemory]) -> bool {
    shared.iter().any(|memory| memory.0.contains(&range.start))
}
