//! Turns drained samples into recorded ones: unwinds them, and notes the objects that they hit.

use std::sync::{Arc, OnceLock};

use super::batch::Entry;
use super::files::{Files, Place};
use super::sources::Sources;
use crate::base::{Arch, CpuMode, ObjectId, ObjectKind, StopReason};
use crate::format::{Attr, Callchain, Endian, RawRecord, Sample, Words, Writer, sample_bit};
use crate::session::{AddressSpace, Mapping, Moment, Timeline, View};
use crate::unwind::{Code, Frame, Snapshot, UnwindTable, Unwinder};

pub enum Work<'a> {
    Sample(RawRecord<'a>, &'a Entry, Moment),
    /// A thread has exited or called exec.
    Forget(u32),
}

/// What all workers read during one release.
pub struct Context<'a> {
    pub sources: &'a Sources,
    pub timeline: &'a Timeline,
    pub files: &'a Files,
    /// One for each object. They last one release, so that a file that changes is noticed.
    pub tables: &'a [OnceLock<Option<Arc<UnwindTable>>>],
}

/// The first sign of an object, with where it can be opened.
pub struct Hit {
    pub pid: u32,
    pub mapping: Mapping,
}

/// How many user stacks ended for each [`StopReason`].
pub type Endings = [u64; StopReason::ALL.len()];

#[derive(Default)]
pub struct Worker {
    unwinder: Unwinder,
    frames: Vec<Frame>,
    chain: Vec<u8>,
    is_hit: Vec<bool>,
    /// The records of the last release, and where each sample's ends.
    pub records: Vec<u8>,
    pub ends: Vec<usize>,
    pub hits: Vec<Hit>,
    /// The objects whose tables it filled in.
    pub loaded: Vec<ObjectId>,
    pub endings: Endings,
}

impl Worker {
    pub fn new(sources: &Sources) -> Self {
        let is_live = sources.clock() == Some(libc::CLOCK_MONOTONIC)
            && sources.steady_now().is_some()
            && !sources.keeps_stacks();
        Self {
            unwinder: if is_live {
                Unwinder::live()
            } else {
                Unwinder::default()
            },
            ..Self::default()
        }
    }

    pub fn run(&mut self, work: &[Work], context: &Context) {
        self.records.clear();
        self.ends.clear();
        self.is_hit.resize(context.tables.len(), false);
        for item in work {
            match *item {
                Work::Forget(tid) => self.unwinder.forget_thread(tid),
                Work::Sample(raw, entry, moment) => {
                    self.convert(raw, entry, moment, context);
                    self.ends.push(self.records.len());
                }
            }
        }
    }

    pub fn forget_hits(&mut self) {
        self.is_hit.clear();
        self.unwinder.forget_rules();
    }

    fn convert(
        &mut self,
        raw: RawRecord,
        entry: &Entry,
        moment: Moment,
        context: &Context,
    ) -> Option<()> {
        let attr = &context.sources.layouts[entry.event].attr;
        let recorded = &context.sources.recorded.get(entry.event)?.attr;
        let mut sample = Sample::decode(raw, attr).ok()?;
        let view = context.timeline.view(sample.id.pid, sample.id.tid, moment);
        let mut chain = std::mem::take(&mut self.chain);
        let mut callchain = sample.callchain;
        if attr.samples(sample_bit::STACK_USER) {
            let stop = self.unwind(&sample, attr, entry.stripped, &view, context);
            let frames = self.frames.iter().map(|frame| (frame.address, frame.exact));
            chain.clear();
            Callchain::new(callchain).encode_with_user_frames(
                frames,
                stop,
                &mut Writer::native(&mut chain),
            );
            callchain = Words::new(&chain, Endian::NATIVE);
        }
        self.mark_hits(&sample, callchain, &view);
        if !recorded.samples(sample_bit::STACK_USER) {
            sample.callchain = callchain;
        }
        let encoded = sample.encode(recorded, &mut Writer::native(&mut self.records));
        self.chain = chain;
        encoded.ok()
    }

    fn unwind(
        &mut self,
        sample: &Sample,
        attr: &Attr,
        stripped: bool,
        view: &View,
        context: &Context,
    ) -> StopReason {
        let mut maps = Finder::new(view.user_space(sample.mode()));
        let loaded = &mut self.loaded;
        let code_at = |address| match maps.find(address) {
            Some(mapping) => context.code(view.pid, mapping, address, loaded),
            None => Code::Unmapped,
        };
        let snapshot = Snapshot::of(Arch::host(), attr, sample);
        let stop = match self.unwinder.unwind(&snapshot, code_at, &mut self.frames) {
            stop if stop.is_cut() && stripped => StopReason::Overloaded,
            stop => stop,
        };
        // Inside the exec that starts a recording, the user registers are our own.
        if sample.mode() != CpuMode::User
            && self
                .frames
                .first()
                .is_some_and(|first| maps.find(first.address).is_none())
        {
            self.frames.clear();
        }
        self.endings[stop as usize] += u64::from(!self.frames.is_empty());
        stop
    }

    fn mark_hits(&mut self, sample: &Sample, callchain: Words, view: &View) {
        let mut user = Finder::new(view.user_space(sample.mode()));
        let mut kernel: Option<Mapping> = None;
        let mut mark = |mode: CpuMode, address: u64| {
            let mapping = match mode {
                CpuMode::User => user.find(address),
                CpuMode::Kernel => {
                    kernel = kernel
                        .filter(|last| last.contains(address))
                        .or_else(|| view.kernel_mapping(address));
                    kernel
                }
                _ => None,
            };
            if let Some(mapping) = mapping
                && !std::mem::replace(&mut self.is_hit[mapping.object.index()], true)
            {
                self.hits.push(Hit {
                    pid: view.pid,
                    mapping,
                });
            }
        };
        mark(sample.mode(), sample.ip);
        for run in Callchain::new(callchain).runs(sample.mode()) {
            for (depth, address) in run.addresses.iter().enumerate() {
                mark(run.mode, address.wrapping_sub(u64::from(depth > 0)));
            }
        }
        // A branch does not say in which half of the address space it lies.
        for address in sample
            .branches
            .iter()
            .flat_map(|branch| [branch.from, branch.to])
        {
            mark(CpuMode::User, address);
            mark(CpuMode::Kernel, address);
        }
    }
}

impl<'a> Context<'a> {
    fn code(
        &self,
        pid: u32,
        mapping: Mapping,
        address: u64,
        loaded: &mut Vec<ObjectId>,
    ) -> Code<'a> {
        match self.timeline.objects.kind(mapping.object) {
            ObjectKind::File { .. } | ObjectKind::Vdso => {}
            ObjectKind::Jit { .. } => return Code::Jit,
            _ => return Code::Unmapped,
        }
        let table = self.tables[mapping.object.index()].get_or_init(|| {
            loaded.push(mapping.object);
            let key = self.timeline.objects.key(mapping.object);
            match key.kind {
                ObjectKind::Vdso => Some(self.files.vdso()?.1.clone()),
                _ => Some(
                    self.files
                        .get(key.identity?, &Place::of(pid, mapping, &key.path))?
                        .table
                        .clone(),
                ),
            }
        });
        let offset = mapping.offset_of(address);
        table
            .as_ref()
            .map_or(Code::Missing, |table| Code::File { table, offset })
    }
}

/// Looks up addresses that tend to lie in the same two mappings as the ones before.
struct Finder<'a> {
    space: Option<&'a AddressSpace>,
    recent: [Option<Mapping>; 2],
}

impl<'a> Finder<'a> {
    fn new(space: Option<&'a AddressSpace>) -> Self {
        Self {
            space,
            recent: [None; 2],
        }
    }

    #[inline]
    fn find(&mut self, address: u64) -> Option<Mapping> {
        let recent = self
            .recent
            .iter()
            .flatten()
            .find(|mapping| mapping.contains(address));
        recent.copied().or_else(|| {
            let found = self.space?.find(address)?;
            self.recent = [Some(found), self.recent[0]];
            Some(found)
        })
    }
}
