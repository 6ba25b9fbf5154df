//! Offsets in objects to functions, inline chains and source lines.

mod resolved;

pub use resolved::{Detail, Frame, Place, Resolved, SourceLine, Symbol, SymbolKind};
