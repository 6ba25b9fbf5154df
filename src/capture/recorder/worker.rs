//! Turns drained samples into recorded ones: unwinds them, and notes the objects that they hit.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;

use super::batch::{Batch, Entry};
use super::files::MappedFile;
use super::output::put_note;
use super::process_memory::AnyProcess;
use super::runtime_frames::RuntimeFrames;
use super::sample_program::RuntimeState;
use super::shared::Shared;
use crate::base::StopReason::{BadFrame, JitEdge, JitFrame, NoRegisters, NoRule, StackSwitch};
use crate::base::{Arch, CpuMode, ObjectId, ObjectKind, StopReason};
use crate::format::{
    Callchain, Endian, Note, Registers, RuntimeStack, Sample, ThreadState, Words, Writer,
    sample_bit,
};
use crate::model::Endings;
use crate::session::{AddressSpace, Mapping, Moment, Timeline, View, VirtualMachine};
use crate::unwind::{Code, Frame, PAGE, Pages, Snapshot, UnwindTable, Unwinder, pointers_mask};

/// A sample, and its moment in the timeline.
pub type Work<'a> = (&'a Batch, &'a Entry, Moment);

/// What all workers read during one round.
pub struct Context<'a> {
    pub shared: &'a Shared,
    pub timeline: &'a Timeline,
    /// The processes whose generated code keeps frame pointers.
    pub framed: &'a FxHashSet<u32>,
    /// One for each object. They last one round, so that a file that changes is noticed.
    pub tables: &'a [OnceLock<Option<Arc<UnwindTable>>>],
}

/// The first sample or frame in an object, with where it can be opened.
pub struct Hit {
    pub pid: u32,
    pub mapping: Mapping,
}

#[derive(Default)]
pub struct Worker {
    unwinder: Unwinder,
    frames: Vec<Frame>,
    chain: Vec<u8>,
    pub runtime_frames: RuntimeFrames,
    runtime_words: Vec<[u8; 4]>,
    is_hit: Vec<bool>,
    /// The records of the last round, and where each sample's ends.
    pub records: Vec<u8>,
    pub ends: Vec<usize>,
    pub hits: Vec<Hit>,
    /// The process and address of each frame in generated code.
    pub generated: Vec<(Moment, u32, u64)>,
    /// The objects whose tables it filled in.
    pub loaded: Vec<ObjectId>,
    /// The cgroups of its samples.
    pub cgroups: Vec<u64>,
    pub endings: Endings,
}

impl Worker {
    pub fn new(shared: &Shared) -> Self {
        let timed = |clock| Unwinder::with_memory(Box::new(AnyProcess { clock }));
        let clock = shared
            .sources
            .steady_clock()
            .filter(|_| shared.reads_runtimes());
        Self {
            unwinder: clock.map(timed).unwrap_or_default(),
            ..Self::default()
        }
    }

    pub fn run(&mut self, work: &[Work], context: &Context) {
        self.records.clear();
        self.ends.clear();
        self.is_hit.resize(context.tables.len(), false);
        for &work in work {
            self.convert(work, context);
            self.ends.push(self.records.len());
        }
    }

    pub fn forget_hits(&mut self) {
        self.is_hit.clear();
        self.unwinder.forget_rules();
    }

    fn convert(&mut self, (batch, entry, moment): Work, context: &Context) -> Option<()> {
        let (raw, pages) = (batch.record(entry)?, &batch.bytes[entry.pages.clone()]);
        let runtime = entry
            .runtime
            .map(|index| &batch.runtime_states[index as usize]);
        if let Some(state) = ThreadState::of(raw) {
            return self.convert_sleeper(state, pages, runtime, moment, context);
        }
        let attr = &context.shared.sources.layouts[entry.event].attr;
        let recorded = &context.shared.sources.recorded.get(entry.event)?.attr;
        let mut sample = Sample::decode(raw, attr).ok()?;
        sample.id.id = context
            .shared
            .sources
            .recorded_id(entry.event, sample.id.id);
        let view = context.timeline.view(sample.id.pid, sample.id.tid, moment);
        let mut chain = std::mem::take(&mut self.chain);
        let mut callchain = sample.callchain;
        if attr.samples(sample_bit::STACK_USER) {
            let snapshot = Snapshot {
                pages: Pages::new(pages),
                goroutine: match runtime {
                    Some(&RuntimeState::Go(goroutine)) => Some(goroutine),
                    _ => None,
                },
                ..Snapshot::of(Arch::host(), attr, &sample)
            };
            let stop = self.unwind(&sample, &snapshot, entry.stripped, &view, context);
            self.plan_pages(&snapshot, stop, context);
            self.endings[stop as usize] += u64::from(!self.frames.is_empty());
            callchain = self.chain_of(&sample, stop, &mut chain);
            self.add_python(runtime, stop, view.user_space(sample.mode()), context);
        } else {
            self.name_kernels_chain(&sample, &view, context);
        }
        self.mark_hits(&sample, callchain, &view, moment, context);
        self.runtime_words.clear();
        if !recorded.samples(sample_bit::STACK_USER) {
            self.runtime_frames.end(&mut self.runtime_words);
            (sample.callchain, sample.runtime_stack) =
                (callchain, RuntimeStack::new(&self.runtime_words));
        }
        let encoded = sample.encode(recorded, &mut Writer::native(&mut self.records));
        self.chain = chain;
        encoded.ok()
    }

    /// Puts the Python frames that were read with a sample among those that were last unwound.
    fn add_python(
        &mut self,
        runtime: Option<&RuntimeState>,
        stop: StopReason,
        space: Option<&AddressSpace>,
        context: &Context,
    ) {
        if let Some(RuntimeState::Python(stack)) = runtime {
            let frames = self
                .frames
                .iter()
                .copied()
                .zip(self.unwinder.stack_pointers());
            let mut maps = MappingFinder::new(space);
            (self.runtime_frames).add_python(
                stack,
                (frames, !stop.is_cut()),
                |at| maps.find(at),
                context,
            );
        }
    }

    /// Names the Java frames of a sample that we do not unwind.
    #[inline]
    fn name_kernels_chain(&mut self, sample: &Sample, view: &View, context: &Context) {
        self.runtime_frames.begin();
        if view.virtual_machine().is_none() || !sample.branches.is_empty() {
            return;
        }
        let mut runs = Callchain::new(sample.callchain).runs(sample.mode());
        let user = runs
            .find(|run| run.mode == CpuMode::User)
            .map(|run| run.addresses);
        let only =
            (sample.callchain.is_empty() && sample.mode() == CpuMode::User).then_some(sample.ip);
        let addresses = only.into_iter().chain(user.unwrap_or_default().iter());
        let frames = addresses.enumerate().map(|(depth, address)| Frame {
            address,
            exact: depth == 0,
        });
        self.runtime_frames
            .add_java(frames, view, sample.id.time, context);
    }

    /// Gives a thread that was found asleep its user frames. `memory` holds its two pointers and
    /// its stack, and is never recorded.
    fn convert_sleeper(
        &mut self,
        mut state: ThreadState,
        memory: &[u8],
        runtime: Option<&RuntimeState>,
        moment: Moment,
        context: &Context,
    ) -> Option<()> {
        let (events, mut chain, mut words) =
            (&context.shared.sources.recorded, Vec::new(), Vec::new());
        if let Some((event, mut sample)) = state.decode_sample(events, Endian::NATIVE) {
            let view = context.timeline.view(state.pid, state.tid, moment);
            if let Some(snapshot) = sleeper_snapshot(&sample, memory) {
                let stop = match self.unwind(&sample, &snapshot, false, &view, context) {
                    // Each of these comes of following a frame pointer or another register.
                    BadFrame | NoRule | JitEdge | JitFrame | StackSwitch => NoRegisters,
                    stop => stop,
                };
                sample.callchain = self.chain_of(&sample, stop, &mut chain);
                self.add_python(runtime, stop, view.user_space(sample.mode()), context);
                self.runtime_frames.end(&mut words);
                sample.runtime_stack = RuntimeStack::new(&words);
            }
            self.mark_hits(&sample, sample.callchain, &view, moment, context);
            let mut record = Vec::new();
            let encoded = sample.encode(&events[event].attr, &mut Writer::native(&mut record));
            state.sample = encoded.ok().map(|()| record[..].into())?;
        }
        put_note(Note::ThreadState(state), &mut self.records);
        Some(())
    }

    /// Notes the hits of a stack that is carried over from an earlier file.
    pub fn revisit(&mut self, state: &ThreadState, now: Moment, context: &Context) -> Option<()> {
        let events = &context.shared.sources.recorded;
        let (event, sample) = state.decode_sample(events, Endian::NATIVE)?;
        let view = context.timeline.view(state.pid, state.tid, now);
        let (mut chain, mut callchain) = (Vec::new(), sample.callchain);
        self.is_hit.resize(context.tables.len(), false);
        if !sample.user_stack.is_empty() {
            let snapshot = Snapshot::of(Arch::host(), &events[event].attr, &sample);
            let stop = self.unwind(&sample, &snapshot, false, &view, context);
            callchain = self.chain_of(&sample, stop, &mut chain);
        }
        let locations = sample
            .runtime_stack
            .parts()
            .filter_map(|part| part.location());
        self.runtime_frames.used.extend(locations);
        // Readers name generated code by the time at which the stack was taken.
        let time = sample.id.time;
        self.mark_hits(&sample, callchain, &view, Moment { time, ..now }, context);
        Some(())
    }

    /// A sample's callchain with the frames that were last unwound.
    fn chain_of<'c>(&self, sample: &Sample, stop: StopReason, chain: &'c mut Vec<u8>) -> Words<'c> {
        let frames = self.frames.iter().map(|frame| (frame.address, frame.exact));
        chain.clear();
        let kernels = Callchain::new(sample.callchain);
        kernels.encode_with_user_frames(frames, stop, &mut Writer::native(chain));
        Words::new(chain, Endian::NATIVE)
    }

    fn unwind(
        &mut self,
        sample: &Sample,
        snapshot: &Snapshot,
        stripped: bool,
        view: &View,
        context: &Context,
    ) -> StopReason {
        let mut maps = MappingFinder::new(view.user_space(sample.mode()));
        let loaded = &mut self.loaded;
        let code_at = |address| match maps.find(address) {
            Some(mapping) => context.code(view, mapping, address, loaded),
            None => Code::Unmapped,
        };
        self.runtime_frames.begin();
        let java = self.runtime_frames.java(view, snapshot.time, context);
        let mut java = java.filter(|_| Arch::host() == Arch::X86_64);
        let managed = java.as_mut().map(|it| it as _);
        let stop = match self
            .unwinder
            .unwind_with(snapshot, code_at, managed, &mut self.frames)
        {
            StopReason::StackExhausted | StopReason::NoStack if stripped => StopReason::Overloaded,
            stop => stop,
        };
        // Inside the exec that starts a recording, the user registers are our own.
        let is_unmapped = |frame: &Frame| maps.find(frame.address).is_none();
        if sample.mode() != CpuMode::User && self.frames.first().is_some_and(is_unmapped) {
            self.frames.clear();
        }
        (self.runtime_frames).add_java(self.frames.iter().copied(), view, snapshot.time, context);
        stop
    }

    /// Lets later samples of this stack capture the pages that it needed, and no others.
    fn plan_pages(&self, snapshot: &Snapshot, stop: StopReason, context: &Context) -> Option<()> {
        let copied = match (stop, snapshot.pages.count()) {
            (StopReason::StackExhausted, _) => None,
            (StopReason::Complete | StopReason::DepthLimit, pages @ 1..) => {
                Some((snapshot.stack.len() + pages * PAGE) as u64)
            }
            _ => return None,
        };
        let capture = context.shared.sources.program.as_ref()?;
        capture.learn(snapshot.stack_pointer()?, &self.unwinder.extents(), copied);
        Some(())
    }

    fn mark_hits(
        &mut self,
        sample: &Sample,
        callchain: Words,
        view: &View,
        moment: Moment,
        context: &Context,
    ) {
        let mut user = MappingFinder::new(view.user_space(sample.mode()));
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
            let Some(mapping) = mapping else { return };
            if let ObjectKind::Jit(_) = context.timeline.objects.kind(mapping.object) {
                self.generated.push((moment, view.pid, address));
            }
            if !std::mem::replace(&mut self.is_hit[mapping.object.index()], true) {
                self.hits.push(Hit {
                    pid: view.pid,
                    mapping,
                });
            }
        };
        mark(sample.mode(), sample.ip);
        if sample.cgroup != 0 && self.cgroups.last() != Some(&sample.cgroup) {
            self.cgroups.push(sample.cgroup);
        }
        for run in Callchain::new(callchain).runs(sample.mode()) {
            for (depth, address) in run.addresses.iter().enumerate() {
                mark(run.mode, address.wrapping_sub(u64::from(depth > 0)));
            }
        }
        // A branch does not say in which half of the address space it lies.
        for address in sample.branches.iter().flat_map(|it| [it.from, it.to]) {
            mark(CpuMode::User, address);
            mark(CpuMode::Kernel, address);
        }
    }
}

fn sleeper_snapshot<'a>(sample: &Sample, memory: &'a [u8]) -> Option<Snapshot<'a>> {
    let (pointers, stack) = memory.split_at_checked(2 * size_of::<u64>())?;
    let registers = Words::new(pointers, Endian::NATIVE);
    Some(Snapshot {
        arch: Arch::host(),
        pid: sample.id.pid,
        tid: sample.id.tid,
        time: sample.id.time,
        abi: match registers.iter().all(|pointer| pointer >> 32 == 0) {
            true => Registers::ABI_32,
            false => Registers::ABI_64,
        },
        mask: pointers_mask(Arch::host())?,
        registers,
        stack,
        ..Snapshot::default()
    })
}

impl<'a> Context<'a> {
    fn code(
        &self,
        view: &View,
        mapping: Mapping,
        address: u64,
        loaded: &mut Vec<ObjectId>,
    ) -> Code<'a> {
        let (pid, is_dotnet) = (view.pid, || {
            matches!(view.virtual_machine(), Some(VirtualMachine::DotNet))
        });
        let mapped = self.timeline.objects.mapped_key(mapping.object);
        if !matches!(mapped.kind, ObjectKind::File { .. } | ObjectKind::Vdso) {
            return Code::without_file(mapped, |_| is_dotnet() || self.framed.contains(&pid));
        }
        let table = self.tables[mapping.object.index()].get_or_init(|| {
            loaded.push(mapping.object);
            let key = self.timeline.objects.key(mapping.object);
            match key.kind {
                ObjectKind::Vdso => self.shared.files.vdso(key.identity?).cloned(),
                _ => {
                    let mapped = MappedFile::of(pid, mapping, &key.path);
                    Some(self.shared.files.get(key.identity?, &mapped)?.table.clone())
                }
            }
        });
        let offset = mapping.offset_of(address);
        table
            .as_ref()
            .map_or(Code::Missing, |table| Code::File { table, offset })
    }
}

/// Looks up addresses that tend to lie in the same two mappings as the ones before.
struct MappingFinder<'a> {
    space: Option<&'a AddressSpace>,
    recent: [Option<Mapping>; 2],
}

impl<'a> MappingFinder<'a> {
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
