//! Records for what existed before the kernel began to tell us, or before a new file begins.

use std::ops::Range;

use rustc_hash::FxHashSet;
use rustix::process::{Pid, test_kill_process};

use crate::base::{CpuMode, Identity, ObjectKind};
use crate::binary::kernel;
use crate::format::{FileId, Mmap, MmapExtension, Note, Record, Task};
use crate::session::{Mapping, Timeline};
use crate::sys::procfs::{self, MapEntry};

const KERNEL_PID: u32 = u32::MAX;
const ANONYMOUS: &[u8] = b"//anon";
const READ: u32 = libc::PROT_READ as u32;
const EXECUTE: u32 = libc::PROT_EXEC as u32;
/// More than any kernel's code. Its true end is at the far end of kallsyms, which is slow to read.
const KERNEL_SPAN: u64 = 128 << 20;
/// Where the kernel is said to start when its addresses are hidden.
const UPPER_HALF: u64 = 1 << 63;

fn code_map(pid: u32, range: Range<u64>, identity: Option<Identity>, path: &[u8]) -> Mmap<'_> {
    let (mode, tid) = match pid {
        KERNEL_PID => (CpuMode::Kernel, 0),
        _ => (CpuMode::User, pid),
    };
    Mmap {
        mode,
        data: false,
        pid,
        tid,
        start: range.start,
        len: range.end - range.start,
        pgoff: 0,
        extended: Some(MmapExtension {
            file: identity.map_or(FileId::NONE, FileId::Identity),
            prot: READ | EXECUTE,
            flags: libc::MAP_PRIVATE as u32,
        }),
        path,
    }
}

pub fn comm(pid: u32, tid: u32, comm: &[u8]) -> Record<'_> {
    Record::Comm {
        pid,
        tid,
        comm,
        exec: false,
    }
}

/// The running kernel and its modules.
pub fn kernel(mut emit: impl FnMut(&Record)) {
    let mut modules = kernel::modules();
    modules.retain(|module| module.start != 0);
    modules.sort_by_key(|module| module.start);
    let (symbol, address) = kernel::anchor().unwrap_or(("_text".into(), 0));
    let span = match address {
        0 => UPPER_HALF..u64::MAX,
        start => {
            let above = modules
                .iter()
                .map(|module| module.start)
                .filter(|&above| above > start);
            start..above.fold(start.saturating_add(KERNEL_SPAN), u64::min)
        }
    };
    let path = [b"[kernel.kallsyms]", symbol.as_bytes()].concat();
    let identity = kernel::build_id().map(Identity::BuildId);
    let mut map = code_map(KERNEL_PID, span, identity, &path);
    map.pgoff = address;
    emit(&Record::Mmap(map));
    for (index, module) in modules.iter().enumerate() {
        // A module's size includes data that lies elsewhere, so it may seem to cover the next one.
        let room = modules
            .get(index + 1)
            .map_or(u64::MAX, |next| next.start - module.start);
        let identity = kernel::module_build_id(&module.name).map(Identity::BuildId);
        let path = format!("[{}]", module.name);
        let range = module.start..module.start.saturating_add(module.size.min(room));
        let map = code_map(KERNEL_PID, range, identity, path.as_bytes());
        emit(&Record::Mmap(map));
    }
}

/// A running process's threads, each with its parent if `with_forks`, and its mappings.
/// One that has gone gives nothing.
pub fn process(pid: u32, with_forks: bool, data_maps: bool, mut emit: impl FnMut(&Record)) {
    let Ok(status) = procfs::status(pid) else {
        return;
    };
    let mut threads = procfs::threads(pid).unwrap_or_default();
    // Readers take the main thread for the start of the process.
    threads.sort_by_key(|&tid| tid != pid);
    for tid in threads {
        let Ok(name) = procfs::comm(tid) else {
            continue;
        };
        let parent = if tid == pid { status.parent } else { pid };
        if with_forks {
            let task = Task {
                pid,
                ppid: parent,
                tid,
                ptid: parent,
                time: 0,
            };
            emit(&Record::Fork {
                task,
                synthesized: true,
            });
        }
        emit(&comm(pid, tid, &name));
    }
    for map in procfs::maps(pid, data_maps).unwrap_or_default() {
        emit(&Record::Mmap(listed_map(pid, &map)));
    }
}

/// Whether no thread has this id. Unlike /proc, the test always uses our pid namespace.
pub fn is_gone(tid: u32) -> bool {
    let tid = i32::try_from(tid).ok().and_then(Pid::from_raw);
    tid.is_some_and(|tid| test_kill_process(tid) == Err(rustix::io::Errno::SRCH))
}

pub fn listed_map(pid: u32, map: &MapEntry) -> Mmap<'_> {
    let path = if map.path.is_empty() {
        ANONYMOUS
    } else {
        &map.path
    };
    let (major, minor) = map.device;
    Mmap {
        data: map.protection & EXECUTE == 0,
        pgoff: map.offset,
        extended: Some(MmapExtension {
            file: FileId::Inode {
                major,
                minor,
                inode: map.inode,
                generation: 0,
            },
            prot: map.protection,
            flags: if map.shared {
                libc::MAP_SHARED
            } else {
                libc::MAP_PRIVATE
            } as u32,
        }),
        ..code_map(pid, map.start..map.end, None, path)
    }
}

/// The threads that live at the end of a timeline, and their mappings.
pub fn live_tasks(timeline: &Timeline, mut emit: impl FnMut(&Record)) {
    let mut views: Vec<_> = timeline.live_threads().collect();
    views.sort_by_key(|view| (view.pid, view.tid != view.pid, view.tid));
    let mut described = FxHashSet::default();
    for view in views {
        let (pid, tid) = (view.pid, view.tid);
        emit(&comm(pid, tid, &view.comm()));
        if let Some(space) = view
            .user_space(CpuMode::User)
            .filter(|_| described.insert(pid))
        {
            if let time @ 1.. = timeline.started(pid) {
                emit(&Record::Note(Note::Started { pid, time }));
            }
            for mapping in space.mappings() {
                remembered_map(timeline, pid, mapping, &mut emit);
            }
        }
    }
}

fn remembered_map(timeline: &Timeline, pid: u32, mapping: Mapping, emit: &mut impl FnMut(&Record)) {
    let key = timeline.objects.key(mapping.object);
    let mut map = code_map(pid, mapping.start..mapping.end, key.identity, &key.path);
    map.pgoff = mapping.offset_of(mapping.start);
    match (&key.kind, &mut map.extended) {
        (ObjectKind::Jit(_), _) => map.path = ANONYMOUS,
        (ObjectKind::Unknown, Some(extension)) => (map.data, extension.prot) = (true, READ),
        (&ObjectKind::File { inode: Some(file) }, Some(extension)) => {
            let (inode, generation) = file;
            extension.file = FileId::Inode {
                major: 0,
                minor: 0,
                inode,
                generation,
            };
        }
        _ => {}
    }
    emit(&Record::Mmap(map));
}
