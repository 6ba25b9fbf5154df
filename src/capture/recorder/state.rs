//! What is running and mapped now, as far as the released side-band says.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::output::{put, put_note};
use super::synthesize;
use crate::base::{Arch, BuildId, CpuMode, Identity, Name};
use crate::format::{Attr, Endian, Note, RawRecord, Record, SampleId, Writer};
use crate::session::{AddressSpace, Change, Moment, Timeline};

/// How long the past is kept for records that come late, and for threads on their way out.
const KEEP_PAST: Duration = Duration::from_millis(250);
/// A timeline never frees an object, so it is made anew once it has gained this many.
const OBJECT_GROWTH: usize = 4096;

pub struct State {
    pub timeline: Timeline,
    /// The layout of side-band records in the recording.
    attr: Attr,
    /// The records of the kernel's image, modules and generated code, by address.
    kernel: BTreeMap<u64, Vec<u8>>,
    /// By pid, with whether it has been written. That waits for the process's first sample.
    command_lines: FxHashMap<u32, (Note, bool)>,
    /// The hash that goes with each provisional id. Every file of the recording needs them.
    hashes: IndexMap<BuildId, BuildId>,
    moment: Moment,
    checkpoint: (Instant, Moment),
    objects_at_start: usize,
}

impl State {
    pub fn new(attr: Attr) -> Self {
        Self {
            timeline: empty_timeline(),
            attr,
            kernel: BTreeMap::new(),
            command_lines: FxHashMap::default(),
            hashes: IndexMap::new(),
            moment: Moment::default(),
            checkpoint: (Instant::now(), Moment::default()),
            objects_at_start: 0,
        }
    }

    /// The moment of the next record. One that comes late counts as being of the present.
    pub fn advance(&mut self, time: u64) -> Moment {
        self.moment = Moment {
            time: time.max(self.moment.time),
            position: self.moment.position + 1,
        };
        self.moment
    }

    pub fn time(&self) -> u64 {
        self.moment.time
    }

    /// Appends a side-band record as the recording has it.
    pub fn encode(&self, record: &Record, id: &SampleId, out: &mut Vec<u8>) {
        // Before 5.12, perf reads the kernel's mappings only in the form that has no identity.
        if let Record::Mmap(mut map) = *record
            && map.mode == CpuMode::Kernel
            && map.extended.take().is_some()
        {
            self.encode(&Record::Mmap(map), id, out);
        }
        // It came out of a record with a longer trailer, so it fits.
        let _ = record.encode(&self.attr, id, &mut Writer::native(out));
    }

    /// Takes in a side-band record, and appends it unless it is to wait. Returns what it changed.
    pub fn take(&mut self, record: &Record, id: &SampleId, out: &mut Vec<u8>) -> Option<Change> {
        match *record {
            Record::Note(ref note @ Note::CommandLine { pid, .. }) => {
                self.command_lines.insert(pid, (note.clone(), false));
                return None;
            }
            Record::Comm {
                pid, exec: true, ..
            } => _ = self.command_lines.remove(&pid),
            Record::Exit(task) => _ = self.command_lines.remove(&task.tid),
            Record::Mmap(map) if map.mode == CpuMode::Kernel => {
                self.remember_kernel(map.start, record)
            }
            Record::Ksymbol {
                address,
                unregister: false,
                ..
            } => self.remember_kernel(address, record),
            Record::Ksymbol { address, .. } => _ = self.kernel.remove(&address),
            _ => {}
        }
        // Notes refer to a program by its start, so readers must see the one that we do.
        let is_start = matches!(
            record,
            Record::Comm { exec: true, .. } | Record::Fork { .. }
        );
        let time = if is_start { self.moment.time } else { id.time };
        self.encode(record, &SampleId { time, ..*id }, out);
        let change = self.timeline.read(record)?;
        self.timeline.apply(self.moment, change.clone());
        Some(change)
    }

    fn remember_kernel(&mut self, address: u64, record: &Record) {
        let mut bytes = Vec::new();
        self.encode(record, &SYNTHESIZED, &mut bytes);
        self.kernel.insert(address, bytes);
    }

    /// Appends the command line of a process, unless this file has it.
    pub fn put_command_line(&mut self, pid: u32, out: &mut Vec<u8>) {
        if let Some((note, is_written @ false)) = self.command_lines.get_mut(&pid) {
            *is_written = true;
            put_note(note.clone(), out);
        }
    }

    pub fn command_line(&self, pid: u32) -> Option<&Name> {
        match self.command_lines.get(&pid)? {
            (Note::CommandLine { arguments, .. }, _) => Some(arguments),
            _ => None,
        }
    }

    /// Appends the note of a file's hash, and repeats it in every snapshot.
    pub fn put_hash(&mut self, provisional: BuildId, hash: BuildId, out: &mut Vec<u8>) {
        put_note(Note::Hashed { provisional, hash }, out);
        self.hashes.insert(provisional, hash);
    }

    pub fn retain_hashes(&mut self, mapped: &FxHashSet<Identity>) {
        let mapped: FxHashSet<_> = mapped.iter().map(|it| it.provisional_id()).collect();
        self.hashes.retain(|id, _| mapped.contains(id));
    }

    /// The records that a new file needs first, to be read without the earlier ones.
    pub fn snapshot(&mut self) -> Vec<u8> {
        for (_, is_written) in self.command_lines.values_mut() {
            *is_written = false;
        }
        let mut records = self.describe();
        for (&provisional, &hash) in &self.hashes {
            put_note(Note::Hashed { provisional, hash }, &mut records);
        }
        records
    }

    fn describe(&self) -> Vec<u8> {
        let mut records: Vec<u8> = self.kernel.values().flatten().copied().collect();
        synthesize::live_tasks(&self.timeline, |record| match record {
            Record::Note(_) => put(record, &mut records),
            _ => self.encode(record, &SYNTHESIZED, &mut records),
        });
        records
    }

    /// The living processes, and the files that they have mapped.
    pub fn in_use(&self) -> (FxHashSet<u32>, FxHashSet<Identity>) {
        let mut pids = FxHashSet::default();
        let processes = self
            .timeline
            .live_threads()
            .filter(|it| pids.insert(it.pid));
        let mappings = processes
            .filter_map(|view| view.user_space(CpuMode::User))
            .flat_map(AddressSpace::mappings);
        let objects: FxHashSet<_> = mappings.map(|mapping| mapping.object).collect();
        let identities = objects
            .into_iter()
            .filter_map(|object| self.timeline.objects.key(object).identity);
        (pids, identities.collect())
    }

    /// Frees what only the past needs. Returns whether objects were freed or have new ids.
    pub fn tidy(&mut self) -> bool {
        if self.checkpoint.0.elapsed() < KEEP_PAST {
            return false;
        }
        self.timeline.forget_before(self.checkpoint.1);
        self.checkpoint = (Instant::now(), self.moment);
        if self.timeline.objects.ids().len() < 2 * self.objects_at_start + OBJECT_GROWTH {
            return false;
        }
        let records = self.describe();
        self.timeline = empty_timeline();
        for record in
            RawRecord::all(&records, Endian::NATIVE).filter_map(|raw| Record::decode(raw).ok())
        {
            if let Some(change) = self.timeline.read(&record) {
                self.timeline.apply(Moment::default(), change);
            }
        }
        self.objects_at_start = self.timeline.objects.ids().len();
        true
    }
}

fn empty_timeline() -> Timeline {
    let mut timeline = Timeline::default();
    timeline.set_arch(Arch::host());
    timeline
}

/// The trailer of a record of our own making.
pub const SYNTHESIZED: SampleId = SampleId {
    pid: 0,
    tid: 0,
    time: 0,
    id: 0,
    stream_id: 0,
    cpu: 0,
};
