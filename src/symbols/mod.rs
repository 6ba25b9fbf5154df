//! Offsets in objects to functions, inline chains and source lines.

mod answers;
mod demangle;
mod dwarf;
mod elf;
mod frame_bounds;
mod jit;
mod jit_hints;
mod kernel;
mod needs;
mod plt;
mod recording;
mod resolved;
mod resolver;
mod spans;
mod table;

pub use crate::binary::JitHistory;
pub use demangle::demangle;
pub use jit::JitNames;
pub use needs::needed_files;

pub use resolved::{Detail, Frame, Place, Resolved, SourceLine, Symbol, SymbolKind};
pub use resolver::{Resolver, ResolverOptions};
pub use spans::Spans;
