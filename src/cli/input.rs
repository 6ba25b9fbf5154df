//! The options that every command which reads a recording shares.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::Global;
use super::status::{Status, notice};
use crate::base::{CpuSet, Name};
use crate::binary::StoreOptions;
use crate::model::Notice;
use crate::profile::{Query, Reader, ReaderOptions, SampleFilter, TimeRanges};
use crate::session::{Recording, Session};

#[derive(clap::Args, Clone, Default)]
pub struct InputArgs {
    /// The recording: a file, a --threads directory, or - for standard input [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub input: Option<PathBuf>,

    /// Read a recording that belongs to another user
    #[arg(short, long)]
    pub force: bool,
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Symbols")]
pub struct SymbolArgs {
    /// Look for the recorded machine's files under this folder
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,

    /// Take kernel names from this copy of /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,

    /// Take kernel names from this kernel image
    #[arg(short = 'k', long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,

    /// Show names as the linker sees them
    #[arg(long, overrides_with = "demangle")]
    no_demangle: bool,

    /// Demangle Rust, C++, OCaml and D names (the default)
    #[arg(long)]
    demangle: bool,

    /// Leave inlined functions out of stacks
    #[arg(long, overrides_with = "inline")]
    pub no_inline: bool,

    /// Show inlined functions in stacks (the default)
    #[arg(long)]
    inline: bool,

    /// Keep the interpreter's own C functions between Python's frames
    #[arg(long)]
    show_interpreter: bool,
}

// Lists of names are separated by commas; `file://PATH` stands for the lines of a file.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// Only these commands
    #[arg(short, long, value_name = "LIST")]
    comms: Vec<OsString>,

    /// Only samples in these objects
    #[arg(short, long, value_name = "LIST")]
    dsos: Vec<OsString>,

    /// Only samples in these functions, inlined or not; a plain name means all its overloads
    #[arg(short = 'S', long, value_name = "LIST")]
    symbols: Vec<OsString>,

    /// Only these processes
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pid: Vec<u32>,

    /// Only these threads
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    tid: Vec<u32>,

    /// Only these CPUs, as in 0-3,8
    #[arg(short = 'C', long, value_name = "LIST")]
    cpu: Vec<CpuSet>,

    /// Only these times: START,STOP in seconds, or slices such as 10%/2 and 0%-25%
    #[arg(long, value_name = "RANGES")]
    time: Vec<TimeRanges>,
}

impl InputArgs {
    pub fn open(&self, symbols: &SymbolArgs, global: &Global) -> anyhow::Result<Reader> {
        symbols.open(self.path(), self.force, global)
    }

    /// A pipe on standard input is read when no file is named and there is no perf.data. perf prefers
    /// the pipe, and so hangs under any program that leaves one open.
    pub fn path(&self) -> &Path {
        let piped =
            || std::fs::metadata("/dev/stdin").is_ok_and(|stdin| stdin.file_type().is_fifo());
        match &self.input {
            Some(path) => path,
            None if piped() && !Path::new("perf.data").exists() => Path::new("-"),
            None => Path::new("perf.data"),
        }
    }
}

impl SymbolArgs {
    pub fn open(&self, path: &Path, force: bool, global: &Global) -> anyhow::Result<Reader> {
        let options = self.options(global)?;
        Ok(Reader::new(Session::open(path, force)?, options))
    }

    /// Whether `query` needs inlined functions looked up: to show them, or to find those of `-S`.
    pub fn inlines(&self, query: &Query) -> bool {
        !self.no_inline && (query.stacks || !query.filter.symbols.is_empty())
    }

    pub fn options(&self, global: &Global) -> anyhow::Result<ReaderOptions> {
        for (flag, path) in [
            ("--symfs", &self.symfs),
            ("--kallsyms", &self.kallsyms),
            ("--vmlinux", &self.vmlinux),
        ] {
            if let Some(path) = path {
                path.metadata()
                    .with_context(|| format!("cannot use {flag} {}", Name::from(path.as_path())))?;
            }
        }
        let store = StoreOptions {
            cache_dir: global.buildid_dir.clone(),
            symfs: self.symfs.clone(),
            kallsyms: self.kallsyms.clone(),
            vmlinux: self.vmlinux.clone(),

            ..StoreOptions::default()
        };
        Ok(ReaderOptions {
            store,
            keep_mangled: self.no_demangle,
            show_interpreter: self.show_interpreter,
        })
    }
}

impl FilterArgs {
    pub fn filter(&self) -> anyhow::Result<SampleFilter> {
        Ok(SampleFilter {
            comms: names(&self.comms)?,
            dsos: names(&self.dsos)?,
            symbols: names(&self.symbols)?,
            in_callers: false,
            pids: self.pid.clone(),
            tids: self.tid.clone(),
            cpus: self.cpu.iter().flat_map(CpuSet::iter).collect(),
            times: self.time.iter().cloned().collect(),
        })
    }
}

pub fn names(lists: &[OsString]) -> anyhow::Result<Vec<Name>> {
    let mut names = Vec::new();
    for item in lists.iter().flat_map(|list| split_list(list.as_bytes())) {
        let Some(path) = item.strip_prefix(b"file://").map(Name::from) else {
            names.push(item.into());
            continue;
        };
        let text = std::fs::read(path.as_path())
            .with_context(|| format!("cannot read the list {path}"))?;
        let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        let known = names.len();
        names.extend(lines.filter(|line| !line.is_empty()).map(Name::from));
        anyhow::ensure!(
            names.len() > known,
            "the list {path} is empty; put one name on each line"
        );
    }
    Ok(names)
}

/// Commas inside brackets belong to a name, as in `map<int, long>::find`.
fn split_list(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    // The brackets of `operator<` need not match, but round ones always do.
    let count = |byte: u8| list.iter().filter(|&&other| other == byte).count();
    let pairs = [*b"()", *b"<>"].map(|pair| (count(pair[0]) == count(pair[1])).then_some(pair));
    let mut depth = 0;
    let ends_item = move |&byte: &u8| {
        for [open, close] in pairs.into_iter().flatten() {
            depth += i32::from(byte == open) - i32::from(byte == close);
        }
        byte == b',' && depth <= 0
    };
    list.split(ends_item)
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

/// For what is large at the end of a command: the kernel frees its memory faster than we can.
pub fn leave<T>(value: T) {
    std::mem::forget(value);
}

/// Prints the notices of a recording, and gives the status that a command which read it ends with.
pub fn conclude(recording: &Recording, notices: impl IntoIterator<Item = Notice>) -> Status {
    notices.into_iter().for_each(notice);
    Status::of_damage(recording.tally.damage.is_some())
}
