//! Who was running, and what was mapped, at any moment.

mod forget;
mod generated;
mod view;

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::address_space::{AddressSpace, Mapping};
use super::moment::{Moment, Versions};
use super::objects::Objects;
use crate::base::{Arch, CpuMode, Name, ObjectId, ObjectKey, ObjectKind, RuntimeLocation};
use crate::format::{Mmap, Note, Record, SampleId, Task, is_jitdump};
pub(crate) use generated::VirtualMachine;
pub use view::View;
use view::comm_or_default;

/// An exec maps the program, its interpreter and the vdso, each in a few pieces at most.
const MAPPINGS_IN_EXEC: u8 = 8;

/// What a side-band record does, in a form that can wait for its turn.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    Map {
        pid: u32,
        mapping: Mapping,
    },
    /// Executable memory without a file. Its object depends on which image has the pid by then.
    MapGenerated {
        pid: u32,
        addresses: Range<u64>,
        is_shared: bool,
    },
    KernelImage(Mapping),
    /// A module or generated code, which wins over an image that claims the same addresses.
    KernelExtra(Mapping),
    Comm {
        pid: u32,
        tid: u32,
        comm: Name,
        exec: bool,
    },
    Fork {
        task: Task,
        synthesized: bool,
    },
    Exit(Task),
}

#[derive(Debug)]
struct Thread {
    pid: u32,
    comm: Option<Name>,
    exited: Option<Moment>,
    /// Tells threads that had the same tid apart.
    born: Moment,
}

#[derive(Clone, Debug, Default)]
struct Process {
    space: AddressSpace,
    /// While an exec is loading: the maps of its caller, and how many new ones may yet come.
    before_exec: Option<(AddressSpace, u8)>,
    /// When the present program started, if the recording saw it.
    started: u64,
    /// The first file that it mapped.
    program: Option<ObjectId>,
    has_generated_code: bool,
    virtual_machine: Option<VirtualMachine>,
}

#[derive(Clone, Debug, Default)]
struct Kernel {
    image: Option<Mapping>,
    extras: AddressSpace,
}

/// The threads, processes and mappings of a recording, at every moment.
///
/// A sample holds only a pid, a tid and addresses. What they mean depends on the mmap, comm, fork
/// and exit records before it. The timeline keeps every version of that state, rather than only the
/// latest, so samples can be looked up in any order: [`Timeline::view`] gives one thread's name and
/// mappings at one moment.
#[derive(Debug, Default)]
pub struct Timeline {
    /// Everything that was mapped.
    pub objects: Objects,
    threads: FxHashMap<u32, Versions<Thread>>,
    processes: FxHashMap<u32, Versions<Process>>,
    /// The threads of each process that have not exited.
    living: FxHashMap<u32, FxHashSet<u32>>,
    kernel: Versions<Kernel>,
    command_lines: FxHashMap<u32, BTreeMap<u64, Name>>,
    cgroups: FxHashMap<u64, Name>,
    /// By their numbers, each with its object.
    runtime_locations: FxHashMap<u32, (ObjectId, RuntimeLocation)>,
    /// When the programs started that ran before this file of a longer recording.
    earlier_starts: FxHashMap<u32, u64>,
}

impl Timeline {
    /// Tells the timeline the machine's architecture, before any mapping.
    pub(crate) fn set_arch(&mut self, arch: Arch) {
        self.objects.arch = arch;
    }

    /// Notes what a record says that holds at all times, such as a build-id. Returns the change that
    /// it makes at its own moment, which the caller must [`Timeline::apply`] in time order.
    pub(crate) fn read(&mut self, record: &Record) -> Option<Change> {
        match *record {
            Record::Mmap(ref map) => return self.read_mmap(map),
            Record::Ksymbol {
                address,
                len,
                unregister,
                name,
                ..
            } => {
                let name = (!unregister).then_some(name);
                return Some(self.read_ksymbol(address, len.into(), name));
            }
            Record::Comm {
                pid,
                tid,
                comm,
                exec,
            } => {
                return Some(Change::Comm {
                    pid,
                    tid,
                    comm: comm.into(),
                    exec,
                });
            }
            Record::Fork { task, synthesized } => return Some(Change::Fork { task, synthesized }),
            Record::Exit(task) => return Some(Change::Exit(task)),
            Record::BuildId(ref entry) => self.objects.list_build_id(entry),
            Record::Cgroup { id, path } => _ = self.cgroups.insert(id, path.into()),
            Record::Note(ref note) => self.read_note(note),
            _ => {}
        }
        None
    }

    fn read_mmap(&mut self, map: &Mmap) -> Option<Change> {
        Some(match map.mode {
            CpuMode::GuestKernel | CpuMode::GuestUser => return None,
            CpuMode::Kernel => {
                let mapping = self.objects.kernel_mapping(map)?;
                match self.objects.kind(mapping.object) {
                    ObjectKind::Kernel { .. } => Change::KernelImage(mapping),
                    _ => Change::KernelExtra(mapping),
                }
            }
            _ if map.holds_generated_code() => Change::MapGenerated {
                pid: map.pid,
                addresses: map.start..map.start.saturating_add(map.len),
                is_shared: map.is_shared(),
            },
            _ => Change::Map {
                pid: map.pid,
                mapping: self.objects.user_mapping(map),
            },
        })
    }

    /// Without a `name`, the code is being removed.
    fn read_ksymbol(&mut self, start: u64, len: u64, name: Option<&[u8]>) -> Change {
        let key = name.map(|name| ObjectKey {
            path: name.into(),
            identity: None,
            kind: ObjectKind::Generated { start, len },
        });
        Change::KernelExtra(Mapping {
            start,
            end: start.saturating_add(len),
            object: key.map_or(Objects::UNKNOWN, |key| self.objects.intern(key)),
            bias: 0,
        })
    }

    fn read_note(&mut self, note: &Note) {
        match *note {
            Note::Hashed { provisional, hash } => _ = self.objects.hashes.insert(provisional, hash),
            Note::JitFile {
                pid,
                dump,
                ref path,
                identity,
            } => (self.objects.jit).note_cached(pid, dump, path.clone(), identity),
            Note::JitRecords {
                pid,
                started,
                dump,
                ref bytes,
            } => self.objects.jit.append((pid, started), dump, bytes),
            Note::RuntimeLocation {
                number,
                ref location,
            } => {
                let object = self.objects.intern(ObjectKey {
                    path: location.object.clone(),
                    identity: None,
                    kind: ObjectKind::Runtime(location.runtime),
                });
                self.runtime_locations
                    .insert(number, (object, location.clone()));
            }
            Note::Started { pid, time } => _ = self.earlier_starts.insert(pid, time),
            Note::CommandLine {
                pid,
                time,
                ref arguments,
            } => {
                let lines = self.command_lines.entry(pid).or_default();
                lines.insert(time, arguments.clone());
            }
            _ => {}
        }
    }

    /// Changes must come in order of their moments.
    pub(crate) fn apply(&mut self, moment: Moment, change: Change) {
        match change {
            Change::Map { pid, mapping } => self.map(moment, pid, mapping),
            Change::MapGenerated {
                pid,
                addresses,
                is_shared,
            } => self.map_generated(moment, pid, addresses, is_shared),
            Change::KernelImage(mapping) => self.new_kernel(moment).image = Some(mapping),
            Change::KernelExtra(mapping) => self.new_kernel(moment).extras.insert(mapping),
            Change::Comm {
                pid,
                tid,
                comm,
                exec,
            } => {
                self.rename(moment, pid, tid, comm);
                if exec {
                    self.exec(moment, pid);
                }
                self.living.entry(pid).or_default().insert(tid);
            }
            Change::Fork { task, synthesized } => self.fork(moment, task, synthesized),
            Change::Exit(task) => self.exit(moment, task),
        }
    }

    /// Starts a new version of the kernel's mappings, as a copy of the latest.
    fn new_kernel(&mut self, moment: Moment) -> &mut Kernel {
        let kernel = self.kernel.latest().cloned().unwrap_or_default();
        self.kernel.push(moment, kernel);
        self.kernel.latest_mut().expect("one was just pushed")
    }

    fn exec(&mut self, moment: Moment, pid: u32) {
        // A thread that execs takes the pid as its tid, and its old one never exits.
        self.living.remove(&pid);
        self.end_image(pid, moment);
        let versions = self.processes.entry(pid).or_default();
        let process = Process {
            before_exec: (versions.latest()).map(|old| (old.space.clone(), MAPPINGS_IN_EXEC)),
            started: moment.time,
            ..Process::default()
        };
        versions.push(moment, process);
    }

    /// A thread is still sampled on its way out, so it keeps its name.
    fn exit(&mut self, moment: Moment, task: Task) {
        let versions = self.threads.get_mut(&task.tid);
        if let Some(thread) = versions.and_then(Versions::latest_mut) {
            thread.exited = Some(moment);
        }
        if let Some(threads) = self.living.get_mut(&task.pid) {
            threads.remove(&task.tid);
            if !threads.is_empty() {
                return;
            }
        }
        self.living.remove(&task.pid);
        self.end_image(task.pid, moment);
    }

    /// Whether no thread of a process is known to live.
    pub fn has_exited(&self, pid: u32) -> bool {
        !self.living.contains_key(&pid)
    }

    /// When the program that `pid` runs now started. Zero if that was before the recording.
    pub fn started(&self, pid: u32) -> u64 {
        match self.processes.get(&pid).and_then(Versions::latest) {
            Some(process) => process.started,
            None => self.earlier_starts.get(&pid).copied().unwrap_or(0),
        }
    }

    /// The base name of the program that `pid` runs now, or that of its runtime's usual launcher.
    pub fn program(&self, pid: u32) -> Option<&[u8]> {
        let process = self.processes.get(&pid)?.latest()?;
        Some(match process.virtual_machine {
            Some(VirtualMachine::HotSpot(_)) => b"java",
            Some(VirtualMachine::DotNet) => b"dotnet",
            None => self.objects.mapped_key(process.program?).path.base_name(),
        })
    }

    fn map(&mut self, moment: Moment, pid: u32, mapping: Mapping) {
        let started = self.started(pid);
        let latest = self.processes.get(&pid).and_then(Versions::latest);
        let mut process = latest.cloned().unwrap_or_default();
        process.started = started;
        let known = process.space.find(mapping.start);
        // JITs announce the same memory again whenever they change its protection.
        let is_same = |known: Mapping| (known.object, known.bias) == (mapping.object, mapping.bias);
        if known.is_some_and(|known| is_same(known) && known.end >= mapping.end) {
            return;
        }
        process.space.insert(mapping);
        self.note_virtual_machine(pid, &mut process, mapping);
        let key = self.objects.mapped_key(mapping.object);
        match key.kind {
            ObjectKind::File { .. } if is_jitdump(&key.path) => {
                self.objects.jit.add((pid, started)).dump = Some(key.path.clone());
            }
            ObjectKind::File { .. } => _ = process.program.get_or_insert(mapping.object),
            ObjectKind::Jit(_) => process.has_generated_code = true,
            _ => {}
        }
        let exec_is_done = *self.objects.kind(mapping.object) == ObjectKind::Vdso;
        process.before_exec = match process.before_exec {
            Some((space, left @ 1..)) if !exec_is_done => Some((space, left - 1)),
            _ => None,
        };
        self.processes.entry(pid).or_default().push(moment, process);
    }

    fn rename(&mut self, moment: Moment, pid: u32, tid: u32, comm: Name) {
        let versions = self.threads.entry(tid).or_default();
        let born = versions.latest().map_or(Moment::default(), |it| it.born);
        let thread = Thread {
            pid,
            comm: Some(comm),
            exited: None,
            born,
        };
        // The first name that a thread is given also stands for the time before it.
        match versions.latest_mut() {
            Some(nameless @ Thread { comm: None, .. }) => *nameless = thread,
            None if tid != 0 => versions.push(Moment::default(), thread),
            _ => versions.push(moment, thread),
        }
    }

    fn fork(&mut self, moment: Moment, task: Task, synthesized: bool) {
        self.living.entry(task.pid).or_default().insert(task.tid);
        let parent = self.threads.get(&task.ptid).and_then(Versions::latest);
        let comm = match parent.filter(|parent| parent.pid == task.ppid) {
            Some(parent) => parent.comm.clone(),
            None => (task.ptid == 0 && !synthesized).then(|| "swapper".into()),
        };
        let thread = Thread {
            pid: task.pid,
            comm,
            exited: None,
            born: moment,
        };
        (self.threads.entry(task.tid).or_default()).push(moment, thread);
        if task.pid != task.ppid && task.pid == task.tid {
            let parent = self.processes.get(&task.ppid).and_then(Versions::latest);
            let inherited = parent.filter(|_| !synthesized).cloned().unwrap_or_default();
            let mut child = Process {
                before_exec: None,
                started: moment.time,
                ..inherited
            };
            if child.has_generated_code {
                self.inherit_generated_code(&mut child, task);
            }
            (self.processes.entry(task.pid).or_default()).push(moment, child);
        }
    }

    /// The name and the mappings that a thread had at `moment`.
    pub fn view(&self, pid: u32, tid: u32, moment: Moment) -> View<'_> {
        let mut span = Moment::default()..Moment::END;
        let thread = (self.threads.get(&tid)).and_then(|all| all.at(moment, &mut span));
        let owner = thread
            .filter(|_| pid == SampleId::UNKNOWN)
            .map_or(pid, |thread| thread.pid);
        let process = (self.processes.get(&owner)).and_then(|all| all.at(moment, &mut span));
        let kernel = self.kernel.at(moment, &mut span);
        View {
            pid,
            tid,
            span,
            comm: thread.and_then(|thread| thread.comm.as_ref()),
            process,
            kernel,
        }
    }

    /// The name that the thread which had `tid` at `moment` ended with.
    pub fn last_comm(&self, tid: u32, moment: Moment) -> Name {
        let versions = self.threads.get(&tid);
        let last = versions.and_then(|all| all.last_where(|thread| thread.born <= moment));
        comm_or_default(last.and_then(|thread| thread.comm.as_ref()), tid)
    }

    /// The newest view of each thread that has not exited.
    pub fn live_threads(&self) -> impl Iterator<Item = View<'_>> {
        self.threads.iter().filter_map(|(&tid, versions)| {
            let thread = versions.latest().filter(|thread| thread.exited.is_none())?;
            Some(self.view(thread.pid, tid, Moment::END))
        })
    }

    /// The arguments, separated by NULs, of the program that a view's process runs.
    pub fn command_line(&self, view: &View) -> Option<&Name> {
        let started = view.process?.started;
        let versions = self.processes.get(&view.pid)?;
        let same_program = |time: u64| {
            let then = versions.at(Moment::new(time, u64::MAX), &mut view.span.clone());
            then.is_some_and(|process| process.started == started)
        };
        let lines = self.command_lines.get(&view.pid)?;
        let (time, arguments) = lines.range(started..).next()?;
        same_program(*time).then_some(arguments)
    }

    /// The arguments of each program that ran under `pid`.
    pub fn command_lines_of(&self, pid: u32) -> impl Iterator<Item = &Name> {
        let lines = self.command_lines.get(&pid);
        lines.into_iter().flat_map(BTreeMap::values)
    }

    /// What a sample's [`StackPart::Location`](crate::format::StackPart) means, and its object.
    pub fn runtime_location(&self, number: u32) -> Option<&(ObjectId, RuntimeLocation)> {
        self.runtime_locations.get(&number)
    }

    /// The path of the cgroup whose id a sample holds.
    pub fn cgroup_path(&self, id: u64) -> Option<&Name> {
        self.cgroups.get(&id)
    }
}
