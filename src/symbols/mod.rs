//! Offsets in objects to functions, inline chains and source lines.

mod answers;
mod demangle;
mod dwarf;
mod elf;
mod frame_bounds;
mod jit;
mod jit_hints;
mod kernel;
mod mangled;
mod needs;
mod overloads;
mod plt;
mod recording;
mod resolved;
mod resolver;
mod signature;
mod spans;
mod table;

pub use demangle::demangle;
pub use jit::JitNames;
pub use needs::needed_files;
pub use resolved::{Detail, Frame, MissingFile, Place, Resolved, SourceLine, Symbol, SymbolKind};
pub use resolver::{Resolver, ResolverOptions};
pub use signature::Signature;
pub use spans::Spans;
