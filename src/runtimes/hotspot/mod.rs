//! HotSpot, from JDK 11 to 25. Its frames are on the native stack, so a sample's copy has them. What
//! they mean is read from the running JVM: its code cache, and its methods' names and lines.

mod blobs;
mod compiled;
mod compressed;
mod interpreter;
mod known;
mod loops;
mod methods;
mod scopes;
mod structs;
mod stubs;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Locations, Memory};
use crate::base::StopReason::{self, JitEdge, JitFrame, StackSwitch, Unverified};
use crate::base::{Runtime, RuntimeLocation};
use crate::binary::Binary;
use crate::unwind::{Exit, Frame, FrameState, ManagedCode, Source};
use blobs::{Blob, BlobKind, Way};
use compiled::Compiled;
use known::{Cause, Known, Watch};
use methods::Method;
use structs::Structs;

/// The "Shared Object" of all Java frames.
const OBJECT: &str = "[java]";
/// Past either of these, all that was read is forgotten.
const MAX_CACHED_BYTES: usize = 128 << 20;
const MAX_METHODS: usize = 200_000;
/// About what a frame's place takes in the cache.
const SITE_BYTES: usize = 128;
const LAST_WITH_SWEEPER: u64 = 19;
const RSP: u8 = 7;

/// Why a JVM's frames cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it has not started, or has exited")]
    NotNow,
    #[error(
        "its memory may not be read; record as root, or start it through reperf, which kernel.yama.ptrace_scope allows up to 1"
    )]
    Denied,
    #[error("it is not HotSpot")]
    NotHotSpot,
    #[error("it is version {0}, and only JDK 11 to 25 can be read")]
    Version(u64),
}

/// Reads one JVM, and keeps what it has read.
pub struct Reader {
    memory: Box<dyn Memory>,
    structs: Structs,
    collections: Watch,
    sweeps: Option<Watch>,
    /// By their addresses. One is absent while it is in use.
    blobs: BTreeMap<u64, Option<Box<Known<Blob>>>>,
    methods: FxHashMap<u64, Known<Method>>,
    cached_bytes: usize,
    /// Some sample was at a compiled instruction of which the JVM keeps no scope.
    pub has_missed_scopes: bool,
}

/// One sample's use of a [`Reader`].
pub struct JavaWalk<'a> {
    pub reader: &'a mut Reader,
    pub locations: &'a Locations,
    pub time: u64,
    /// The depths and location numbers of the frames whose addresses alone do not name them.
    pub named: &'a mut Vec<(usize, u32)>,
    /// No Java frame has been passed, so registers that Java code does not save are still known.
    pub is_innermost: bool,
}

impl Reader {
    /// `libjvm` is loaded in `memory`, with `bias` added to its addresses.
    pub fn new(memory: Box<dyn Memory>, libjvm: &Binary, bias: u64) -> Result<Self, Unreadable> {
        let structs = Structs::read(&*memory, libjvm, bias)?;
        let (heap, count) = structs.collections;
        Ok(Self {
            collections: Watch::new(Cause::Collection(heap, count)),
            sweeps: (structs.version <= LAST_WITH_SWEEPER).then(|| Watch::new(Cause::Sweep)),
            memory,
            structs,
            blobs: BTreeMap::new(),
            methods: FxHashMap::default(),
            cached_bytes: 0,
            has_missed_scopes: false,
        })
    }

    /// For a `value` whose reading began at `checked_at` and has just ended.
    fn known<T>(&mut self, value: T, checked_at: u64) -> Option<Known<T>> {
        Some(Known {
            value,
            since: self.collections.quiet_since(&*self.memory, u64::MAX)?,
            checked_at,
            used_at: 0,
        })
    }

    fn with_blob<T>(
        &mut self,
        address: u64,
        time: u64,
        act: impl FnOnce(&mut Self, &mut Blob) -> T,
    ) -> Option<T> {
        if self.cached_bytes > MAX_CACHED_BYTES || self.methods.len() > MAX_METHODS {
            (self.blobs, self.methods, self.cached_bytes) = Default::default();
        }
        let mut known = self.take_blob(address, time)?;
        let outcome = known.at(time).map(|blob| act(self, blob));
        self.put_blob(known);
        outcome
    }

    /// `Ok(None)` if no frame can be there.
    fn way_out(&mut self, blob: &mut Blob, frame: Frame) -> Result<Option<Way>, StopReason> {
        if let Some(&known) = blob.exits.get(&frame) {
            return known;
        }
        let plain = |exit| Way { exit, method: None };
        if let BlobKind::Compiled(compiled) = &blob.kind
            && let Some(exit) = compiled.exit_at_call(&blob.header, frame)
        {
            return *blob.exits.entry(frame).or_insert(Ok(Some(plain(exit))));
        }
        let is_read = !blob.code.is_empty() && !matches!(blob.kind, BlobKind::Stub);
        (is_read || self.load_code(blob).is_some() && self.is_still_there(blob))
            .then_some(())
            .ok_or(Unverified)?;
        let way = match &blob.kind {
            BlobKind::Interpreter(codelets) => interpreter::way_out(codelets, blob, frame),
            _ if !Compiled::is_possible(blob, frame) => {
                return if stubs::thaws(blob) {
                    Err(StackSwitch)
                } else {
                    Ok(None)
                };
            }
            BlobKind::Compiled(compiled) => compiled.exit(blob, frame).map(plain),
            BlobKind::Stub => stubs::exit(blob, frame).map(plain),
        };
        self.cached_bytes += SITE_BYTES;
        let way = way
            .map(Some)
            .ok_or(if frame.exact { JitEdge } else { JitFrame });
        *blob.exits.entry(frame).or_insert(way)
    }

    fn name(
        &mut self,
        blob: &mut Blob,
        frame: Frame,
        time: u64,
        locations: &Locations,
    ) -> Option<u32> {
        if let Some(&number) = blob.numbers.get(&frame) {
            return Some(number);
        }
        let named = |name| RuntimeLocation::named(Runtime::Java, OBJECT, name);
        let location = match &blob.kind {
            BlobKind::Compiled(_) => {
                let frames = self.compiled_frames(blob, frame, time)?;
                self.is_still_there(blob).then(|| RuntimeLocation {
                    frames,
                    ..named(b"")
                })?
            }
            _ if frame.address == self.structs.call_stub_return => named(b"call_stub"),
            _ => named(&blob.name),
        };
        self.cached_bytes += SITE_BYTES;
        Some(
            *blob
                .numbers
                .entry(frame)
                .or_insert(locations.number(location)?),
        )
    }
}

impl JavaWalk<'_> {
    /// The number of the location of a frame of the stack that was walked, or of any other.
    pub fn location(&mut self, depth: usize, frame: Frame) -> Option<u32> {
        if let Ok(index) = self.named.binary_search_by_key(&depth, |it| it.0) {
            return Some(self.named[index].1);
        }
        let (time, locations) = (self.time, self.locations);
        let name = |reader: &mut Reader, blob: &mut Blob| reader.name(blob, frame, time, locations);
        self.owns(frame.address)
            .then(|| self.reader.with_blob(frame.address, time, name))??
    }

    /// The location of an interpreted frame.
    fn interpreted(
        &mut self,
        state: &FrameState,
        (source, is_saved): (Source, bool),
    ) -> Result<u32, StopReason> {
        let method = self
            .reader
            .method(state.evaluate(source)?, self.time)
            .ok_or(Unverified)?;
        let is_made = interpreter::is_made(source);
        let current = (is_made && self.is_innermost).then(|| state.register(interpreter::R13));
        let saved = (is_made && is_saved).then(|| {
            state
                .evaluate(interpreter::slot(interpreter::BYTECODE))
                .ok()
        });
        let address = [current, saved]
            .into_iter()
            .flatten()
            .flatten()
            .find(|it| method.bytecodes.contains(it));
        let bytecode = address.map(|it| (it - method.bytecodes.start) as u32);
        if let Some(&number) = method.numbers.get(&bytecode) {
            return Ok(number);
        }
        let location = RuntimeLocation {
            runtime: Runtime::Java,
            object: OBJECT.into(),
            frames: vec![method.frame(bytecode)],
        };
        let number = self.locations.number(location).ok_or(Unverified)?;
        Ok(*method.numbers.entry(bytecode).or_insert(number))
    }
}

impl ManagedCode for JavaWalk<'_> {
    fn owns(&self, address: u64) -> bool {
        self.reader.structs.code.contains(&address)
    }

    fn exit(&mut self, state: &FrameState) -> Result<Option<Exit>, StopReason> {
        let (time, locations, mut is_stub, mut deoptimizes) =
            (self.time, self.locations, false, false);
        let way = self
            .reader
            .with_blob(state.frame.address, time, |reader, blob| {
                let mut frame = state.frame;
                (is_stub, deoptimizes) = (
                    matches!(blob.kind, BlobKind::Stub),
                    stubs::deoptimizes(blob),
                );
                if let BlobKind::Compiled(compiled) = &blob.kind
                    && !frame.exact
                    && compiled.deopt_handlers.contains(&frame.address)
                {
                    frame.address = state.evaluate(Source {
                        register: RSP,
                        offset: compiled.original_pc,
                        is_loaded: true,
                    })?;
                    blob.header
                        .code
                        .contains(&frame.address)
                        .then_some(())
                        .ok_or(JitFrame)?;
                    self.named.extend(
                        reader
                            .name(blob, frame, time, locations)
                            .map(|it| (state.depth, it)),
                    );
                }
                reader.way_out(blob, frame)
            });
        let Some(Way { exit, method }) = way.ok_or(Unverified)?? else {
            return Ok(None);
        };
        if let Some(method) = method {
            let number = self.interpreted(state, method)?;
            self.named.push((state.depth, number));
        }
        if deoptimizes {
            let is_compiled =
                |_: &mut Reader, blob: &mut Blob| matches!(blob.kind, BlobKind::Compiled(_));
            let caller = state.evaluate(exit.pc)?;
            (self.owns(caller) && self.reader.with_blob(caller, time, is_compiled) == Some(true))
                .then_some(())
                .ok_or(JitFrame)?;
        }
        self.is_innermost &= is_stub && state.frame.address != self.reader.structs.call_stub_return;
        Ok(Some(exit))
    }
}
