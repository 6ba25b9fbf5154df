//! A function's machine code, from whichever file holds it.

use std::sync::Arc;

use crate::base::{Arch, ObjectKey, ObjectKind};
use crate::binary::{Binary, Store, Unavailable};
use crate::model::Function;

/// The largest real functions have a few megabytes.
const MAX_FUNCTION_BYTES: u64 = 16 << 20;

/// Why a function cannot be shown, and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NoCode {
    #[error("a pprof or folded file has no instructions; use the recording that it was made from")]
    OtherFormat,
    #[error(
        "the kernel's code is not in the recording; pass --vmlinux with the image of the kernel that ran"
    )]
    Kernel,
    #[error(
        "the code was made at run time and not saved; have the runtime write a jitdump (node --perf-prof, python -X perf_jit)"
    )]
    Generated,
    #[error(
        "no symbol or unwind table says where the function begins and ends; install the debug symbols"
    )]
    Unbounded,
    #[error(transparent)]
    File(#[from] Unavailable),
    #[error("the file does not hold the code that the symbol describes")]
    Absent,
    #[error("the function is larger than 16 MiB")]
    TooLarge,
    #[error("only x86 and AArch64 code can be disassembled")]
    Architecture,
}

pub(super) struct Image {
    pub arch: Arch,
    pub bytes: Vec<u8>,
    /// The address to show for the first byte: in a program or library, that of its symbol.
    pub address: u64,
    pub binary: Option<Arc<Binary>>,
    pub linking: Linking,
}

/// How the addresses in an image's instructions become offsets in its object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Linking {
    Segments,
    /// They are the same.
    Loaded,
    /// They mean nothing until the kernel relocates them.
    Unlinked,
}

impl Image {
    /// `arch` is the recording's, for code that has no file.
    pub fn load(
        store: &Store,
        key: &ObjectKey,
        function: &Function,
        epoch: u32,
        arch: Arch,
    ) -> Result<Self, NoCode> {
        let from_file = |binary: &Arc<Binary>, bytes: Option<&[u8]>, address, linking| {
            Ok(Self {
                arch: binary.arch(),
                bytes: prefix(bytes.ok_or(NoCode::Absent)?, function.size)?,
                address,
                binary: Some(binary.clone()),
                linking,
            })
        };
        match &key.kind {
            ObjectKind::File { .. } | ObjectKind::Vdso => {
                let binary = store.open(key)?;
                let address = binary.address_of(function.start).ok_or(NoCode::Absent)?;
                from_file(
                    &binary,
                    binary.bytes_at(address),
                    address,
                    Linking::Segments,
                )
            }
            ObjectKind::Kernel { anchor } => {
                let binary = store.open(key).map_err(|_| NoCode::Kernel)?;
                let slide = match anchor {
                    Some((name, at @ 1..)) => {
                        binary.symbol_value(name).map(|it| at.wrapping_sub(it))
                    }
                    _ => None,
                };
                let bytes = binary.bytes_at(function.start.wrapping_sub(slide.unwrap_or(0)));
                from_file(&binary, bytes, function.start, Linking::Loaded)
            }
            ObjectKind::Module { .. } => {
                let binary = store.open(key)?;
                let bytes = binary.code_of_symbol(&function.name());
                from_file(&binary, bytes, function.start, Linking::Unlinked)
            }
            ObjectKind::Jit(image) => {
                let dump = store.jit_dump(image).ok_or(NoCode::Generated)?;
                let mut epochs = dump
                    .epochs(function.start)
                    .filter(|&each| epoch == 0 || each == epoch);
                let code = epochs
                    .next()
                    .and_then(|epoch| dump.code(function.start, epoch));
                let code = code
                    .filter(|code| code.start == function.start)
                    .ok_or(NoCode::Generated)?;
                Ok(Self {
                    arch,
                    bytes: prefix(code.code, function.size)?,
                    address: function.start,
                    binary: None,
                    linking: Linking::Loaded,
                })
            }
            ObjectKind::Generated { .. } | ObjectKind::Runtime(_) | ObjectKind::Unknown => {
                Err(NoCode::Generated)
            }
        }
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        match self.linking {
            Linking::Segments => self.binary.as_ref()?.offset_of(address),
            Linking::Loaded => Some(address),
            Linking::Unlinked => None,
        }
    }
}

/// A size from kallsyms includes padding, so it may run past the end of the code.
fn prefix(bytes: &[u8], size: u64) -> Result<Vec<u8>, NoCode> {
    match size.min(bytes.len() as u64) {
        0 => Err(NoCode::Absent),
        size if size > MAX_FUNCTION_BYTES => Err(NoCode::TooLarge),
        size => Ok(bytes[..size as usize].to_vec()),
    }
}
