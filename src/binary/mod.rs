//! Finds the file that matches an identity: binaries, debug files, kernel tables and the cache.

pub mod archive;
mod cache;
mod compressed;
mod contents;
mod debug_files;
mod debuginfod;
mod elf;
mod elf_headers;
mod elf_linking;
mod elf_symbols;
mod jit_writer;
mod jitdump;
pub(crate) mod kallsyms;
pub mod kernel;
mod memo;
mod perf_map;
mod range_index;
mod store;
mod version;

pub use cache::{Cache, CacheEntry, CacheError, CacheFile, EntryKind};
pub use contents::{Contents, content_identity, open_regular};
pub use debuginfod::Debuginfod;
pub(crate) use debuginfod::{DownloadDisplay, DownloadStage};
pub use elf::{Binary, BinaryError, Section};
pub(crate) use elf_linking::GotEntry;
pub(crate) use elf_symbols::{Binding, ElfSymbol, SlotTarget, SymbolSource};
pub(crate) use jit_writer::{JitRefusal, JitWriter, last_write};
pub use jitdump::{JitCode, JitDump};
pub(crate) use memo::Memo;
pub(crate) use perf_map::{PerfMap, perf_map_lines};
pub(crate) use range_index::RangeIndex;
pub use store::{RecordingClock, Store, StoreOptions, Unavailable};
pub(crate) use version::{stamp_of, written_at};
