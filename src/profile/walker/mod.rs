//! Turns a sample's addresses into locations, unwinding its stack copy if it has one.

mod runtime;

use rustc_hash::FxHashMap;

use super::granularity::Granularity;
use super::locations::LocationCache;
use super::reader::Reader;
use crate::base::{Arch, CpuMode, ObjectKind, StopReason};
use crate::format::{Attr, Callchain, SampleId, Words, branch_bit, sample_bit};
use crate::model::{Address, Location, LocationId};
use crate::session::{AddressSpace, Hit, Mapping, Moment, Objects, View};
use crate::symbols::Detail;
use crate::unwind::{self, Snapshot, Unwinder};

/// The kernel's limit where an attr gives none.
const DEFAULT_MAX_STACK: usize = 127;
const NOWHERE: Mapping = Mapping {
    start: 0,
    end: 0,
    object: Objects::UNKNOWN,
    bias: 0,
};

/// What one worker keeps from chunk to chunk.
#[derive(Default)]
pub struct WalkerCache {
    pub(super) locations: LocationCache,
    unwinder: Unwinder,
    unwound: Vec<unwind::Frame>,
    /// The last kernel and user runs. The next sample of a thread mostly has the same callers, and
    /// reusing their numbers saves a sixth of a report of deep stacks.
    runs: [LastRun; 2],
    /// The numbers and addresses of the user frames that are being spliced.
    native: Vec<(u32, u64)>,
    runtime_locations: FxHashMap<u32, LocationId>,
}

#[derive(Default)]
struct LastRun {
    addresses: Vec<u8>,
    ids: Vec<u32>,
}

/// Walks the samples of one chunk.
pub struct Walker<'a> {
    reader: &'a Reader,
    cache: WalkerCache,
    arch: Arch,
    granularity: Granularity,
    detail: Detail,
    view: View<'a>,
    space: Option<&'a AddressSpace>,
    /// Most callers are in the same mapping. Trying it first saves a tenth of a report of C++ code.
    last_mapping: Mapping,
    time: u64,
    /// A location was met whose meaning depends on the time.
    met_jit: bool,
    /// The first address of the present walk.
    first: Option<(u64, CpuMode)>,
    /// If set, it is kept in step with the list that walks append to, and holds the run-time
    /// address of each location.
    pub addresses: Option<Vec<u64>>,
}

/// What is known of a stack besides its locations.
#[derive(Clone, Copy, Debug, Default)]
pub struct Walk {
    /// Why it ends where it does.
    pub stop: StopReason,
    /// The callchain does not start at the sampled address, so its own start is the second location.
    pub skid: bool,
}

/// Whether an event's samples have callers.
pub fn has_stacks(attr: &Attr) -> bool {
    attr.samples(sample_bit::CALLCHAIN | sample_bit::STACK_USER)
}

impl<'a> Walker<'a> {
    /// `detail` is what the locations will be named with.
    pub fn new(
        reader: &'a Reader,
        mut cache: WalkerCache,
        granularity: Granularity,
        detail: Detail,
    ) -> Self {
        cache.runs.iter_mut().for_each(LastRun::clear);
        let view =
            reader
                .session()
                .timeline()
                .view(SampleId::UNKNOWN, SampleId::UNKNOWN, Moment::END);
        let arch = reader.recording().arch();
        Self {
            reader,
            cache,
            arch,
            granularity,
            detail,
            view,
            space: None,
            last_mapping: NOWHERE,
            time: 0,
            met_jit: false,
            first: None,
            addresses: None,
        }
    }

    /// Moves to a sample's thread and moment. Returns whether the view has changed.
    #[inline]
    pub fn enter(&mut self, hit: &Hit) -> bool {
        let SampleId { pid, tid, time, .. } = hit.sample.id;
        let changed = !self.view.covers(pid, tid, hit.moment);
        if changed {
            self.view = self.reader.session().timeline().view(pid, tid, hit.moment);
            self.cache.runs[0].clear();
        }
        let space = self.view.user_space(hit.sample.mode());
        if space.map(std::ptr::from_ref) != self.space.map(std::ptr::from_ref) {
            (self.space, self.last_mapping) = (space, NOWHERE);
            self.cache.runs[1].clear();
        }
        self.time = time;
        changed
    }

    #[inline]
    pub fn view(&self) -> &View<'a> {
        &self.view
    }

    /// Ends the chunk. The cache can then make final the numbers that walks appended.
    pub fn finish(mut self) -> WalkerCache {
        self.cache.locations.look_up(&self.reader.locations);
        self.cache
    }

    /// The location of an address that may be the kernel's or the process's.
    pub fn locate_anywhere(&mut self, address: u64) -> LocationId {
        let in_kernel = self.user_mapping(address).is_none()
            && (address >> 63 == 1 || self.view.kernel_mapping(address).is_some());
        let mode = if in_kernel {
            CpuMode::Kernel
        } else {
            CpuMode::User
        };
        let location = match self.translate(address, mode, false) {
            (address, 0) => Location::Native(address),
            (address, epoch) => Location::Jit(address, epoch),
        };
        self.cache.locations.id(&self.reader.locations, location)
    }

    /// Appends provisional numbers for a sample's locations: the sampled address, then its callers, then
    /// [`LocationId::CUT`] if callers are missing.
    pub fn walk(&mut self, hit: &Hit, out: &mut Vec<u32>) -> Walk {
        let (sample, start) = (hit.sample, out.len());
        let attr = &self.reader.recording().events[hit.sampler].attr;
        let chain = Callchain::new(sample.callchain);
        let unwinds = attr.samples(sample_bit::STACK_USER) && sample.user_registers.abi != 0;
        let has_call_stack = attr.branch_sample_type & branch_bit::CALL_STACK != 0;
        let deferred = chain
            .deferred
            .map(|cookie| self.reader.session().deferred_frames(sample.id.tid, cookie));
        let mut stop = chain.stop;
        self.first = None;
        let mut user_start = None;
        for run in chain.runs(sample.mode()) {
            user_start = user_start.or((run.mode == CpuMode::User).then_some(out.len()));
            match run.mode {
                CpuMode::User if unwinds => {}
                CpuMode::User if has_call_stack => {
                    self.push_run(run.addresses.split_at(1).0, run.mode, out)
                }
                mode => self.push_run(run.addresses, mode, out),
            }
        }
        let limit = if attr.sample_max_stack == 0 {
            DEFAULT_MAX_STACK
        } else {
            attr.sample_max_stack.into()
        };
        if unwinds {
            stop = self.push_unwound(&Snapshot::of(self.arch, attr, sample), out);
        } else if has_call_stack {
            self.note(sample.branches.iter().map(|call| call.from));
            out.extend(
                sample
                    .branches
                    .iter()
                    .map(|call| self.number(call.from, CpuMode::User, false)),
            );
        } else if let Some(frames) = deferred {
            let runs = Callchain::new(frames.unwrap_or_default()).runs(CpuMode::User);
            runs.for_each(|run| self.push_run(run.addresses, run.mode, out));
        } else if out.len() - start == limit && !stop.is_cut() {
            stop = StopReason::DepthLimit;
        }
        let starts_elsewhere =
            attr.samples(sample_bit::IP) && self.first != Some((sample.ip, sample.mode()));
        let skid = starts_elsewhere && out.len() > start;
        if skid || out.len() == start {
            let is_only_frame = !skid && sample.mode() == CpuMode::User;
            user_start = user_start
                .map(|at| at + 1)
                .or(is_only_frame.then_some(start));
            out.insert(start, self.number(sample.ip, sample.mode(), false));
            self.addresses
                .iter_mut()
                .for_each(|addresses| addresses.insert(start, sample.ip));
        }
        if let Some(user_start) = user_start.filter(|_| !sample.runtime_stack.is_empty()) {
            self.splice(sample.runtime_stack, user_start, out);
        }
        if stop.is_cut() {
            self.note([0]);
            out.push(LocationId::CUT.0);
        }
        Walk { stop, skid }
    }

    /// Like [`Walker::walk`], but keeps at most `limit` addresses, and always the sampled one.
    #[inline(always)]
    pub fn walk_up_to(&mut self, hit: &Hit, limit: Option<usize>, out: &mut Vec<u32>) -> Walk {
        if limit == Some(0) && !hit.sample.runtime_stack.is_empty() {
            let start = out.len();
            self.walk(hit, out);
            out.truncate(start + 1);
            return Walk::default();
        } else if limit == Some(0) {
            self.note([hit.sample.ip]);
            out.push(self.number(hit.sample.ip, hit.sample.mode(), false));
            return Walk::default();
        }
        let start = out.len();
        let walk = self.walk(hit, out);
        out.truncate(
            limit
                .unwrap_or(usize::MAX)
                .saturating_add(start + usize::from(walk.skid)),
        );
        walk
    }

    #[inline]
    fn note(&mut self, more: impl IntoIterator<Item = u64>) {
        if let Some(addresses) = &mut self.addresses {
            addresses.extend(more);
        }
    }

    fn push_run(&mut self, addresses: Words, mode: CpuMode, out: &mut Vec<u32>) {
        self.note(addresses.iter());
        let start = out.len();
        let slot = [CpuMode::Kernel, CpuMode::User]
            .iter()
            .position(|&kept| kept == mode);
        let shared = slot.map_or(0, |slot| self.cache.runs[slot].shared_callers(addresses));
        self.met_jit = false;
        for (depth, address) in addresses
            .split_at(addresses.len() - shared)
            .0
            .iter()
            .enumerate()
        {
            out.push(self.number(address, mode, depth > 0));
        }
        let Some(last) = slot.map(|slot| &mut self.cache.runs[slot]) else {
            return;
        };
        out.extend_from_slice(&last.ids[last.ids.len() - shared..]);
        last.clear();
        if !self.met_jit {
            last.addresses.extend_from_slice(addresses.as_bytes());
            last.ids.extend_from_slice(&out[start..]);
        }
    }

    fn push_unwound(&mut self, snapshot: &Snapshot, out: &mut Vec<u32>) -> StopReason {
        let (reader, space) = (self.reader, self.space);
        let mut last = NOWHERE;
        let code_at = |address| {
            if !last.contains(address) {
                last = space
                    .and_then(|space| space.find(address))
                    .unwrap_or(NOWHERE);
            }
            match reader.key(last.object).kind {
                ObjectKind::File { .. } | ObjectKind::Vdso => {
                    match reader.unwind_table(last.object) {
                        Some(table) => unwind::Code::File {
                            table,
                            offset: last.offset_of(address),
                        },
                        None => unwind::Code::Missing,
                    }
                }
                _ => unwind::Code::without_file(reader.key(last.object), |image| {
                    unwind::keeps_frame_pointers(&image.program, &[])
                }),
            }
        };
        let mut frames = std::mem::take(&mut self.cache.unwound);
        frames.clear();
        let stop = self.cache.unwinder.unwind(snapshot, code_at, &mut frames);
        out.extend(
            frames
                .iter()
                .map(|frame| self.number(frame.address, CpuMode::User, !frame.exact)),
        );
        self.note(frames.iter().map(|frame| frame.address));
        self.cache.unwound = frames;
        stop
    }

    #[inline]
    fn user_mapping(&mut self, address: u64) -> Option<Mapping> {
        if !self.last_mapping.contains(address) {
            self.last_mapping = self.space?.find(address)?;
        }
        Some(self.last_mapping)
    }

    #[inline]
    fn number(&mut self, address: u64, mode: CpuMode, is_return: bool) -> u32 {
        self.first.get_or_insert((address, mode));
        let (mut at, epoch) = self.translate(address, mode, is_return);
        if epoch != 0 {
            let location = Location::Jit(at, epoch);
            return self.cache.locations.id(&self.reader.locations, location).0;
        } else if at.object == Objects::UNKNOWN {
            if self.granularity == Granularity::Name {
                (at.offset, at.is_span) = (0, true);
            }
        } else if self.granularity != Granularity::Address
            && mode == CpuMode::User
            && (address ^ at.offset).is_multiple_of(Address::SPAN_ALIGNMENT)
            && let Some(span) = self.reader.span_at(at, self.detail)
        {
            return span.0;
        }
        self.cache.locations.provisional(at)
    }

    /// A run-time address as one in an object, and the epoch of its code if a JIT made that.
    // Returned through memory, its fields would be read before their stores are done.
    #[inline(always)]
    fn translate(&mut self, address: u64, mode: CpuMode, is_return: bool) -> (Address, u32) {
        let probe = address.saturating_sub(is_return.into());
        let mapping = match mode {
            CpuMode::Kernel if is_return => self.view.kernel_caller_mapping(probe),
            CpuMode::Kernel => self.view.kernel_mapping(probe),
            CpuMode::User => self.user_mapping(probe),
            _ => None,
        };
        let mapping = mapping.unwrap_or(NOWHERE);
        let (object, offset, mut epoch) = (mapping.object, mapping.offset_of(address), 0);
        // Of user mappings, only JIT memory and fixed-address programs have no bias.
        if mapping.bias == 0
            && let Some(names) = self.reader.jit_epochs(object)
        {
            (epoch, self.met_jit) = (names.epoch(probe, self.time), true);
        }
        let mut translated = Address::new(object, offset, mode);
        translated.is_return = is_return && object != Objects::UNKNOWN;
        (translated, epoch)
    }
}

impl LastRun {
    fn clear(&mut self) {
        self.addresses.clear();
        self.ids.clear();
    }

    /// How many return addresses, from the root, `addresses` has in common with this run.
    #[inline]
    fn shared_callers(&self, addresses: Words) -> usize {
        fn callers(bytes: &[u8]) -> impl Iterator<Item = &[u8; 8]> {
            bytes
                .get(8..)
                .unwrap_or_default()
                .as_chunks()
                .0
                .iter()
                .rev()
        }
        callers(&self.addresses)
            .zip(callers(addresses.as_bytes()))
            .take_while(|(a, b)| a == b)
            .count()
    }
}
