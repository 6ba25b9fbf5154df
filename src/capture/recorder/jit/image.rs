//! One process image's generated code: who owns it now, what was hit, and what has been written.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::map_file::MapKey;
use super::owners::{Owners, Span};
use crate::binary::{Contents, JitDump, JitWriter};
use crate::format::Note;

/// How sure it is that lines describe an image's code from now on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    Certain,
    /// They do if they contradict nothing.
    Possible,
    /// They only show that what they cover may have changed.
    Doubtful,
}

/// Which earlier samples lines may name.
#[derive(Clone, Copy)]
pub enum Timing {
    /// Those from this time on.
    Since(u64),
    /// All. A runtime lists the code that it starts with only once it has opened its map.
    First,
    /// All, and the lines say nothing of when their code was there.
    Timeless,
}

/// Memory that processes share, with a number that tells it from other memory at its addresses.
#[derive(Clone, PartialEq, Eq)]
pub struct SharedMemory(pub Range<u64>, pub u64);

#[derive(Default)]
pub struct Image {
    pub pid: u32,
    /// By the recording's clock.
    pub started: u64,
    pub writer: JitWriter,
    pub map: Option<MapKey>,
    /// Its map lists what was live at one moment, as Java's does.
    pub writes_snapshots: bool,
    /// When its map got its first lines.
    pub first_lines: Option<Duration>,
    pub parent: Option<(u32, u64)>,
    pub shared: Vec<SharedMemory>,
    /// Its jitdump, and those of its ancestors, each with the time of the fork.
    pub dumps: Vec<(Arc<File>, Option<u64>)>,
    /// Whether any map was seen that has, or may have, lines for it.
    has_lines: bool,
    current: Owners,
    /// The lines without a time, for addresses that have no other owner.
    timeless: Owners,
    /// Counts the changes to both.
    version: u64,
    /// Each address that was hit, with the version at its last hit.
    hits: FxHashMap<u64, u64>,
    /// Those that were hit when they had no current owner, with the last such time.
    unowned: BTreeMap<u64, u64>,
    /// The names that the recording has already.
    written: Owners,
    written_timeless: Owners,
    records: Vec<u8>,
}

impl Image {
    pub fn fork(&self, pid: u32, started: u64) -> Self {
        let inherit =
            |(file, forked): &(Arc<File>, Option<u64>)| (file.clone(), forked.or(Some(started)));
        Self {
            pid,
            started,
            parent: Some((self.pid, self.started)),
            shared: self.shared.clone(),
            dumps: self.dumps.iter().map(inherit).collect(),
            has_lines: self.has_lines,
            current: self.current.clone(),
            timeless: self.timeless.clone(),
            ..Self::default()
        }
    }

    /// Puts in doubt the addresses of lines that may or may not have been written by now.
    pub fn expect<'a>(&mut self, lines: impl Iterator<Item = &'a Span>) {
        lines.for_each(|line| self.current.dispute(line));
        self.version += 1;
    }

    /// Puts all names in doubt: its map was truncated, so its last lines may have gone unread.
    pub fn doubt_all(&mut self) {
        self.current.dispute_all();
        self.version += 1;
    }

    pub fn take<'a>(
        &mut self,
        lines: impl Iterator<Item = &'a Span>,
        certainty: Certainty,
        timing: Timing,
    ) {
        (self.version, self.has_lines) = (self.version + 1, true);
        let (mut in_gap, mut affected) = (Owners::default(), BTreeSet::new());
        for line in lines {
            let since = match timing {
                Timing::Since(time) => time,
                _ => 0,
            };
            let hits = self.unowned.range(line.0.clone());
            let mut hits = hits.filter(|(_, time)| **time >= since).peekable();
            let was_hit = hits.peek().is_some();
            affected.extend(hits.map(|(&address, _)| address));
            match (timing, certainty) {
                (Timing::Timeless, _) => {}
                (_, Certainty::Certain) => self.current.assign(line),
                (_, Certainty::Possible) => self.current.propose(line),
                (_, Certainty::Doubtful) => self.current.dispute(line),
            }
            match (timing, certainty) {
                (_, Certainty::Doubtful) => self.timeless.dispute(line),
                (Timing::Timeless, _) => self.timeless.propose(line),
                (Timing::First, _) if was_hit => self.timeless.propose(line),
                (Timing::Since(_), _) if was_hit => in_gap.propose(line),
                _ => {}
            }
        }
        let mut last = None;
        for address in affected {
            match (timing, in_gap.find(address)) {
                (Timing::Since(time), Some(span)) if last.as_ref() != Some(&span) => {
                    // A reader gave such an address the timeless name, if it has one.
                    let timeless = self.timeless.find(address);
                    let agrees = timeless.is_none_or(|(_, name)| name == span.1);
                    let name = if agrees { &span.1[..] } else { &[] };
                    JitDump::put_name(time, span.0.clone(), name, &mut self.records);
                    self.written.remove(&span.0);
                    last = Some(span);
                }
                _ => self.write_timeless(address),
            }
        }
    }

    #[inline]
    pub fn hit(&mut self, address: u64, time: u64) {
        if self.hits.insert(address, self.version) == Some(self.version) {
            return;
        }
        match self.current.find(address) {
            Some(span) => write(&mut self.written, address, span, time, &mut self.records),
            None => {
                self.unowned.insert(address, time);
                self.write_timeless(address);
            }
        }
    }

    fn write_timeless(&mut self, address: u64) {
        if let Some(span) = self.timeless.find(address) {
            let written = &mut self.written_timeless;
            write(written, address, span, 0, &mut self.records);
        }
    }

    /// What has been written may be dropped, so later hits must stand alone.
    pub fn forget_written(&mut self) {
        (self.written, self.written_timeless) = Default::default();
        self.version += 1;
    }

    pub fn take_notes(&mut self, notes: &mut Vec<Note>) {
        let records = std::mem::take(&mut self.records);
        self.put_notes(&records, false, notes);
    }

    /// The last notes for the samples so far. `is_monotonic` describes the recording's clock.
    pub fn close(&mut self, is_monotonic: bool, notes: &mut Vec<Note>) {
        let mut hits: Vec<u64> = std::mem::take(&mut self.hits).into_keys().collect();
        if hits.is_empty() {
            return;
        }
        // Even an empty record stops readers from using the map file, whose lines have no times.
        if self.has_lines {
            JitDump::put_name(0, 0..0, b"", &mut self.records);
        }
        self.take_notes(notes);
        self.unowned.clear();
        self.forget_written();

        hits.sort_unstable();
        let is_hit = |code: Range<u64>| {
            let first = hits.get(hits.partition_point(|&address| address < code.start));
            first.is_some_and(|address| code.contains(address))
        };
        let shared: Vec<_> = self.shared.iter().map(|memory| memory.0.clone()).collect();
        let mut records = Vec::new();
        for (file, forked) in &self.dumps {
            if let Some(dump) = Contents::map(file).ok().and_then(JitDump::parse) {
                let forked = forked.filter(|_| is_monotonic && dump.is_monotonic());
                dump.extract(forked, &shared, is_hit, &mut records);
            }
        }
        self.put_notes(&records, true, notes);
    }

    fn put_notes(&self, records: &[u8], dump: bool, notes: &mut Vec<Note>) {
        for bytes in records.chunks(Note::MAX_JIT_BYTES) {
            notes.push(Note::JitRecords {
                pid: self.pid,
                started: self.started,
                dump,
                bytes: bytes.into(),
            });
        }
    }
}

/// Appends a record for `span`, unless a reader has that for `address` already.
fn write(written: &mut Owners, address: u64, span: Span, time: u64, records: &mut Vec<u8>) {
    if written.find(address).as_ref() != Some(&span) {
        JitDump::put_name(time, span.0.clone(), &span.1, records);
        written.assign(&span);
    }
}
