//! Has runtimes name their code: through a command's environment, or by a request to a running one.
//! Each then writes files, which are removed once the recording has what it needs of them.

mod dotnet;

use std::env;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bstr::ByteSlice;

use super::options::{CallGraph, Options};
use crate::binary::open_regular;
use crate::sys::{bpf, procfs};
pub use dotnet::PerfMapRequest;

const NODE_FLAGS: &str = "--perf-basic-prof --interpreted-frames-native-stack";
/// The bytes of a command line that are searched for a runtime's options.
const MAX_ARGUMENTS: usize = 128 << 10;
/// Files get their times from a coarser clock than ours.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Switch {
    Node,
    DotNet,
    Python,
}

/// What a command is started with. A launcher may run any runtime, so all get their switches.
pub struct Switches {
    all: Vec<Switch>,
    since: SystemTime,
}

/// A process that generated code, and so may have written files.
pub struct JitProcess {
    pid: u32,
    /// The base name of its executable.
    program: Vec<u8>,
    folder: Option<PathBuf>,
    /// It has that runtime, or ended before it could be looked at.
    may_be_dotnet: bool,
    /// Its command line asks for the files.
    has_own_switch: bool,
}

impl Switch {
    fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Node => &[("NODE_OPTIONS", NODE_FLAGS)],
            // Only the jitdump lists precompiled code. .NET 10 gives it up at its first block of stubs.
            Self::DotNet => &[
                ("DOTNET_PerfMapEnabled", "2"),
                ("DOTNET_PerfMapStubGranularity", "2"),
            ],
            Self::Python => &[("PYTHONPERFSUPPORT", "1")],
        }
    }

    fn is_needed(self, options: &Options) -> bool {
        let is_set = |name| env::var_os(name).is_some();
        match self {
            Self::Node => !env::var_os("NODE_OPTIONS")
                .is_some_and(|it| it.as_encoded_bytes().contains_str("--perf")),
            Self::DotNet => !is_set("DOTNET_PerfMapEnabled") && !is_set("COMPlus_PerfMapEnabled"),
            Self::Python => {
                let is_unwound = matches!(options.call_graph, Some(CallGraph::Unwind(_)));
                let is_read = is_unwound
                    && !options.keep_stacks
                    && !options.no_memory_reads
                    && bpf::may_load_sample_programs();
                !is_read && !is_set("PYTHONPERFSUPPORT") && !is_set("PYTHON_PERF_JIT_SUPPORT")
            }
        }
    }

    /// The files that `process` wrote because of it, if it is of this runtime.
    fn files(self, process: &JitProcess) -> Vec<PathBuf> {
        let (pid, map) = (
            process.pid,
            PathBuf::from(format!("/tmp/perf-{}.map", process.pid)),
        );
        match self {
            Self::Node => {
                let logs = |folder: &Path| {
                    let folder = glob::Pattern::escape(folder.to_str()?);
                    glob::glob(&format!("{folder}/isolate-*-{pid}-v8.log")).ok()
                };
                let folders = process
                    .folder
                    .as_deref()
                    .into_iter()
                    .chain([Path::new(".")]);
                let mut files = Vec::from_iter(folders.filter_map(logs).flatten().flatten());
                files.extend(
                    (!files.is_empty() || process.program.starts_with(b"node")).then_some(map),
                );
                files
            }
            // Python, and others that work in /tmp, give their jitdumps the same path.
            Self::DotNet if !process.may_be_dotnet => Vec::new(),
            Self::DotNet => vec![format!("/tmp/jit-{pid}.dump").into()],
            Self::Python => {
                let mut start = Vec::new();
                let _ = open_regular(&map).map(|file| file.take(64).read_to_end(&mut start));
                Vec::from_iter(
                    (start.contains_str(" py::") || process.program.starts_with(b"python"))
                        .then_some(map),
                )
            }
        }
    }
}

impl Switches {
    pub fn new(options: &Options) -> Self {
        let all = [Switch::Node, Switch::DotNet, Switch::Python].into_iter();
        Self {
            all: all
                .filter(|it| options.runtime_switches && it.is_needed(options))
                .collect(),
            since: SystemTime::now() - CLOCK_SLACK,
        }
    }

    /// The variables to set. `NODE_OPTIONS` is a list, to which ours are added.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let settings = self.all.iter().flat_map(|it| it.settings());
        let set = |&(name, value): &(&str, &str)| match env::var_os(name) {
            None => Some((name.into(), value.into())),
            Some(own) => {
                (value == NODE_FLAGS).then(|| (name.into(), [own, value.into()].join(" ".as_ref())))
            }
        };
        settings.filter_map(set).collect()
    }

    /// Removes the files that the switches led to, and says which of them took effect.
    pub fn clean_up(&self, processes: &[JitProcess]) -> Option<String> {
        let is_new = |path: &PathBuf| {
            path.symlink_metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|time| time >= self.since)
        };
        let took_effect = |switch: &&Switch| {
            let files = processes
                .iter()
                .filter(|it| !it.has_own_switch)
                .flat_map(|it| switch.files(it));
            files.filter(is_new).map(std::fs::remove_file).count() > 0
        };
        let used = self
            .all
            .iter()
            .filter(took_effect)
            .flat_map(|it| it.settings());
        let used = Vec::from_iter(used.map(|(name, value)| format!("{name}='{value}'")));
        (!used.is_empty()).then(|| format!("Added {} to the command's environment, to name its code; --no-runtime-switches leaves that out.", used.join(" ")))
    }
}

impl JitProcess {
    /// Looks at a process while it runs.
    pub fn of(pid: u32) -> Self {
        let link = |name| std::fs::read_link(format!("/proc/{pid}/{name}")).ok();
        let name = |path: PathBuf| Some(path.file_name()?.as_encoded_bytes().to_vec());
        let arguments = procfs::command_line(pid, MAX_ARGUMENTS).unwrap_or_default();
        let flags = [
            "\0--perf-basic",
            "\0--perf-prof",
            "\0--perf_",
            "\0-Xperf",
            "\0-X\0perf",
        ];
        let maps = procfs::maps(pid, false).unwrap_or_default();
        Self {
            pid,
            may_be_dotnet: maps.is_empty() || maps.iter().any(dotnet::is_runtime),
            program: link("exe").and_then(name).unwrap_or_default(),
            folder: link("cwd"),
            has_own_switch: flags.iter().any(|flag| arguments.contains_str(flag)),
        }
    }
}
