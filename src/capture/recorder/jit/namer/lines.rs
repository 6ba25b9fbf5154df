//! Decides which process images the lines of a perf map describe, and from when.
//!
//! Lines were written at some time in their *gap*, between the read that found them and the one
//! before. During the gap their addresses are in doubt; when it ends, the lines take effect.

use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{MAX_AGE, Namer};
use crate::binary::{last_write, perf_map_lines};
use crate::capture::recorder::jit::image::{Certainty, Image, SharedMemory, Timing};
use crate::capture::recorder::jit::{map_file::Lines, owners::Span};
use crate::sys::clock;

/// For this long after its first lines, a runtime may still list code that has run already.
const START_UP: Duration = Duration::from_secs(1);

/// Lines whose gap is not over yet.
pub(super) struct Pending {
    lines: Lines,
    spans: Vec<Span>,
    has_begun: bool,
}

impl Namer {
    pub(super) fn queue(&mut self, lines: Lines) {
        let spans = perf_map_lines(&lines.text).filter(|(range, _)| !range.is_empty());
        let spans = spans.map(|(range, name)| (range, lines.text[name].into()));
        self.pending.push_back(Pending {
            spans: spans.collect(),
            lines,
            has_begun: false,
        });
        self.next_change = 0;
    }

    /// Acts on the lines whose gaps have ended by `time`, and then on those whose gaps have begun.
    pub(super) fn advance(&mut self, time: u64) {
        self.now = self.now.max(time);
        if self.now >= self.next_change {
            self.advance_pending(self.now);
        }
    }

    pub(super) fn advance_pending(&mut self, time: u64) {
        self.adopt_findings();
        let mut pending = std::mem::take(&mut self.pending);
        while let Some(ended) = pending.pop_front_if(|it| self.is_over(&it.lines, time)) {
            self.end_gap(&ended);
            // That has named addresses which later lines put in doubt.
            pending.iter_mut().for_each(|later| later.has_begun = false);
        }
        self.next_change = u64::MAX;
        for later in &mut pending {
            let Range { start, end } = later.lines.gap;
            if !later.has_begun && self.record_time(start) <= time {
                later.has_begun = true;
                self.begin_gap(later);
            }
            let next = self.record_time(if later.has_begun { end } else { start });
            self.next_change = self.next_change.min(next);
        }
        self.pending = pending;
    }

    /// Whether the gap of `lines` has ended, and the process that has their map is known.
    fn is_over(&self, lines: &Lines, time: u64) -> bool {
        if self.zero.is_some() {
            return self.record_time(lines.gap.end) <= time;
        }
        let is_awaited = self.processes.iter().any(|(.., it)| it.map == lines.key);
        !is_awaited || time == u64::MAX || lines.gap.end + MAX_AGE < clock::since_epoch()
    }

    fn begin_gap(&mut self, Pending { lines, spans, .. }: &Pending) {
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

    fn end_gap(&mut self, pending: &Pending) {
        let Pending { lines, spans, .. } = pending;
        self.begin_gap(pending);
        let mut writers = self.having_map(lines);
        // Lines that were appended may be older than the last write, but first ones come at once.
        writers.retain(|&image| {
            let mut writer = self.images[image].writer;
            writer.ended = writer.ended.filter(|_| lines.are_first);
            writer.admit(&lines.file).is_ok()
        });
        let certainty = match writers[..] {
            [only] if self.images[only].writer.admit(&lines.file).is_ok() => Certainty::Certain,
            _ => Certainty::Doubtful,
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
            self.images[writer].take(spans.iter(), certainty, timing);
            for (other, shared) in self.sharing_with(writer) {
                let seen = spans.iter().filter(|line| lies_in(line, &shared));
                self.images[other].take(seen, certainty, timing);
            }
            self.give_to_children(writer, pending, certainty, timing);
        }
    }

    /// Gives lines to the processes that were forked from their writer before they were read.
    fn give_to_children(
        &mut self,
        writer: usize,
        pending: &Pending,
        certainty: Certainty,
        timing: Timing,
    ) {
        let (Pending { lines, spans, .. }, id) = (pending, |it: &Image| (it.pid, it.started));
        let (written, writer_id) = (last_write(&lines.file), id(&self.images[writer]));
        let mut certainties = FxHashMap::default();
        for image in &mut self.images[writer + 1..] {
            let (Some(parent), Some(forked)) = (image.parent, image.writer.started) else {
                continue;
            };
            // A buffer may have held lines from before any fork.
            let may_precede = forked >= lines.gap.start || matches!(timing, Timing::Timeless);
            let own = match certainties.get(&parent) {
                Some(&inherited) => inherited,
                None if parent != writer_id || !may_precede => continue,
                None if certainty == Certainty::Doubtful || forked < written.start => {
                    Certainty::Doubtful
                }
                // Its own lines are newer, and may have been read first.
                None if forked < written.end || image.first_lines.is_some() => Certainty::Possible,
                None => Certainty::Certain,
            };
            certainties.insert(id(image), own);
            let shared = image.shared.clone();
            image.take(
                spans.iter().filter(|line| !lies_in(line, &shared)),
                own,
                timing,
            );
        }
    }
}

fn lies_in((range, _): &Span, shared: &[SharedMemory]) -> bool {
    shared.iter().any(|memory| memory.0.contains(&range.start))
}
