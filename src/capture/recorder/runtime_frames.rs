//! One worker's share of finding the Python and Java frames of samples.

use rustc_hash::FxHashMap;

use super::files::MappedFile;
use super::process_memory::OneProcess;
use super::runtime_notices::Shortfall;
use super::worker::Context;
use crate::base::ObjectKind;
use crate::format::StackPart;
use crate::runtimes::hotspot::{self, JavaWalk, Unreadable};
use crate::runtimes::python::{NativeFrame, PythonStack, Splicer};
use crate::session::{Mapping, View, VirtualMachine};
use crate::sys::clock;
use crate::unwind::Frame;

/// How long a JVM that is starting is left alone, and how long one without samples is remembered.
const RETRY_NANOSECONDS: u64 = 2_000_000;
const IDLE_NANOSECONDS: u64 = 60_000_000_000;

struct Jvm {
    reader: Result<hotspot::Reader, Unreadable>,
    /// When it was last sampled, or last found not to have started.
    time: u64,
}

#[derive(Default)]
pub struct RuntimeFrames {
    /// By the pid, and when its program started.
    jvms: FxHashMap<(u32, u64), Jvm>,
    named: Vec<(usize, u32)>,
    splicer: Splicer,
    native: Vec<NativeFrame>,
    /// Those of the last sample.
    parts: Vec<StackPart>,
    /// The locations that samples have had since they were last taken.
    pub used: Vec<u32>,
}

impl RuntimeFrames {
    /// Forgets the last sample's frames.
    pub fn begin(&mut self) {
        self.named.clear();
        self.parts.clear();
    }

    /// The walk of a sample at `time`, if its process is a JVM that can be read.
    #[inline]
    pub fn java<'a>(
        &'a mut self,
        view: &View,
        time: u64,
        context: &Context<'a>,
    ) -> Option<JavaWalk<'a>> {
        let Some(VirtualMachine::HotSpot(libjvm)) = view.virtual_machine() else {
            return None;
        };
        let key = (view.pid, view.started());
        let is_due = |jvm: &Jvm| {
            matches!(jvm.reader, Err(Unreadable::NotNow)) && jvm.time + RETRY_NANOSECONDS < time
        };
        if self.jvms.get(&key).is_none_or(is_due) {
            self.jvms
                .retain(|_, jvm| jvm.time + IDLE_NANOSECONDS > time);
            self.jvms.insert(key, open_jvm(view.pid, libjvm, context)?);
        }
        let jvm = self.jvms.get_mut(&key)?;
        let reader = jvm.reader.as_mut().ok()?;
        jvm.time = time;
        Some(JavaWalk {
            reader,
            locations: &context.shared.locations,
            time,
            named: &mut self.named,
            is_innermost: true,
        })
    }

    /// Names the Java frames among a sample's user `frames`.
    pub fn add_java(
        &mut self,
        frames: impl Iterator<Item = Frame>,
        view: &View,
        time: u64,
        context: &Context,
    ) {
        let mut parts = std::mem::take(&mut self.parts);
        if let Some(mut walk) = self.java(view, time, context) {
            for (depth, frame) in frames.enumerate() {
                match walk.location(depth, frame) {
                    Some(number) => {
                        parts.extend([StackPart::Location(number), StackPart::Replaced(1)])
                    }
                    None => parts.push(StackPart::Native(1)),
                }
            }
            if std::mem::take(&mut walk.reader.has_missed_scopes) {
                context.shared.shortfalls.note(Shortfall::JavaScopes);
            }
        }
        self.parts = parts;
    }

    /// Puts Python's frames among the `frames` that were unwound, which come with their stack pointers.
    pub fn add_python(
        &mut self,
        stack: &PythonStack,
        (frames, is_whole): (impl Iterator<Item = (Frame, Option<u64>)>, bool),
        mut mapping_at: impl FnMut(u64) -> Option<Mapping>,
        context: &Context,
    ) {
        let is_generated =
            |it: Mapping| matches!(context.timeline.objects.kind(it.object), ObjectKind::Jit(_));
        self.native.clear();
        self.native.extend(frames.map(|(frame, sp)| {
            let address = frame.address.wrapping_sub((!frame.exact).into());
            let is_generated = mapping_at(address).is_some_and(is_generated);
            NativeFrame {
                address,
                sp,
                is_generated,
            }
        }));
        let (native, locations) = ((&self.native[..], is_whole), &context.shared.locations);
        self.parts.clear();
        if self.native.is_empty()
            || self
                .splicer
                .splice(stack, native, locations, &mut self.parts)
                .is_none()
        {
            self.parts.clear();
        }
    }

    /// Appends the words of the sample's [`RuntimeStack`](crate::format::RuntimeStack).
    pub fn end(&mut self, words: &mut Vec<[u8; 4]>) {
        if self
            .parts
            .iter()
            .any(|part| matches!(part, StackPart::Location(_)))
        {
            self.parts.iter().for_each(|part| part.push_to(words));
            self.used
                .extend(self.parts.iter().filter_map(StackPart::location));
        }
    }
}

fn open_jvm(pid: u32, libjvm: Mapping, context: &Context) -> Option<Jvm> {
    let shared = context.shared;
    let clock = shared
        .sources
        .steady_clock()
        .filter(|_| shared.reads_runtimes())?;
    let key = context.timeline.objects.key(libjvm.object);
    let held = shared
        .files
        .get(key.identity?, &MappedFile::of(pid, libjvm, &key.path))?;
    let binary = held.table.binary();
    let bias = binary.bias(
        libjvm.start,
        libjvm.offset_of(libjvm.start)..libjvm.offset_of(libjvm.end),
    )?;
    let reader = hotspot::Reader::new(Box::new(OneProcess::new(pid, clock)), binary, bias);
    match reader {
        Ok(_) | Err(Unreadable::NotNow) => {}
        Err(why) => shared.shortfalls.note(Shortfall::Java(why.to_string())),
    }
    let time = clock::now(clock)?;
    Some(Jvm { reader, time })
}
