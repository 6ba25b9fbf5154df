//! Says, in a line for each cause, why a runtime that was sampled lacks its own frames.

use std::fmt;

use parking_lot::Mutex;

use super::files::BuiltIn;
use super::shared::Shared;
use crate::base::{Arch, Interner, ObjectKey, ObjectKind};
use crate::format::{Reach, sample_bit};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Shortfall {
    Python(String),
    Java(String),
    JavaScopes,
    JavaArch,
    TooManyLocations,
}

#[derive(Default)]
pub struct Shortfalls {
    all: Mutex<Interner<Shortfall>>,
    /// Python has named its own frames, through trampolines.
    has_trampolines: Mutex<bool>,
}

impl Shortfalls {
    pub fn note(&self, shortfall: Shortfall) {
        self.all.lock().insert(shortfall);
    }

    /// Takes in the first sample in an object.
    pub fn note_hit(&self, key: &ObjectKey, shared: &Shared) {
        if shared.options.no_memory_reads {
            return;
        }
        let held = key.identity.and_then(|it| shared.files.lookup(it));
        match (&key.kind, held.as_ref().and_then(|it| it.built_in())) {
            (_, Some(BuiltIn::Python(interpreter))) => {
                let why = why_no_python(
                    shared,
                    interpreter
                        .as_ref()
                        .map(|it| it.layout.minor)
                        .map_err(ToString::to_string),
                );
                self.all.lock().extend(why.map(Shortfall::Python));
            }
            (ObjectKind::Jit(image), _) if image.program.starts_with(b"python") => {
                *self.has_trampolines.lock() = true
            }
            (ObjectKind::Jit(image), _) if *image.program == *b"java" => {
                self.all.lock().extend(java_shortfall(shared))
            }
            _ => {}
        }
    }

    pub fn lines(&self, shared: &Shared) -> Vec<String> {
        let mut all = self.all.lock().clone();
        all.retain(|it| !matches!(it, Shortfall::Python(_)) || !*self.has_trampolines.lock());
        all.extend(
            shared
                .locations
                .is_full()
                .then_some(Shortfall::TooManyLocations),
        );
        all.iter().map(ToString::to_string).collect()
    }
}

const KEPT_STACKS: &str = "they are found while unwinding; record without --keep-stacks";

fn why_no_python(shared: &Shared, minor: Result<u8, String>) -> Option<String> {
    let sources = &shared.sources;
    // Without stacks, nobody expects callers.
    (sources.layouts.iter()).find(|it| it.attr.samples(sample_bit::CALLCHAIN))?;
    let why = match (sources.setup.reach, minor) {
        (_, Err(why)) => return Some(why),
        _ if !sources.copies_stacks() => "record with -g",
        (Reach::Pages, _) => {
            return Some(format!(
                "the kernel refused the BPF program that reads them: {}",
                sources.program.as_ref()?.refusal.get()?
            ));
        }
        (Reach::NeedsPrivilege, Ok(12..)) => {
            "record as root, or run python with -X perf, as 'reperf profile' does"
        }
        (Reach::NeedsPrivilege, _) => "record as root, or with CAP_BPF and CAP_PERFMON",
        (Reach::NeedsKernel, _) => "reading them needs Linux 5.5 or later with BTF",
        (Reach::KeptStacks, _) => KEPT_STACKS,
        (Reach::Tracepoints, _) => "they cannot be read at tracepoints",
        (Reach::NeedsDescriptors, _) => "raise 'ulimit -n'",
    };
    Some(why.to_owned())
}

fn java_shortfall(shared: &Shared) -> Option<Shortfall> {
    match shared.sources.steady_clock() {
        _ if shared.sources.keeps_stacks() => Some(Shortfall::Java(KEPT_STACKS.into())),
        None => Some(Shortfall::Java(
            "they need a clock that does not step; record with -k mono, outside any time namespace"
                .into(),
        )),
        _ if Arch::host() != Arch::X86_64 => Some(Shortfall::JavaArch),
        _ => None,
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Python(why) => write!(f, "Python functions are not shown: {why}."),
            Self::Java(why) => write!(f, "Methods of a JVM are not shown: {why}. Its stacks are whole only with -XX:+PreserveFramePointer."),
            Self::JavaArch => f.write_str("Except on x86-64, a JVM's interpreted methods are not named, and its stacks are whole only with -XX:+PreserveFramePointer."),
            Self::JavaScopes => f.write_str("The innermost frame of compiled Java has no line, and shows inlined methods only around loops, since the JVM describes only its calls; run java with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints."),
            Self::TooManyLocations => f.write_str("Python and Java frames past the first million distinct ones are not shown; record for less time."),
        }
    }
}
