//! Finds the file that matches an identity: binaries, debug files, kernel tables and the cache.

pub mod archive;
mod cache;
mod compressed;
mod contents;
mod debug_files;
mod debuginfod;
mod elf;
mod elf_headers;
mod elf_symbols;
mod jit_writer;
mod jitdump;
pub(crate) mod kallsyms;
pub mod kernel;
mod memo;
mod perf_map;
mod store;
mod timeline;
mod version;

pub use cache::{Cache, CacheEntry, CacheError, CacheFile, EntryKind};
pub use contents::{Contents, content_identity, open_regular};
pub use debuginfod::Debuginfod;
pub use elf::{Binary, BinaryError, Section};
pub(crate) use elf_symbols::{Binding, ElfSymbol, SlotTarget, SymbolSource};
pub(crate) use jit_writer::{JitRefusal, JitWriter, last_write};
pub use jitdump::{JitCode, JitHistory};
pub(crate) use memo::Memo;
pub(crate) use perf_map::{PerfMap, perf_map_lines};
pub use store::{RecordingClock, Store, StoreOptions, Unavailable};
pub(crate) use timeline::Timeline;
pub(crate) use version::{stamp_of, written_at};
