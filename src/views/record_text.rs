//! A record other than a sample on one line, as perf prints it and its clients parse it.

use std::io::{self, Write};

use crate::base::escape;
use crate::format::{FileId, Mmap, MmapExtension, RawRecord, Record, record_kind};

pub fn write_record(out: &mut Vec<u8>, raw: RawRecord) {
    let _ = match record_kind::name(raw.kind) {
        Some(name) => write!(out, "PERF_RECORD_{name}"),
        None => write!(out, "PERF_RECORD_UNKNOWN({})", raw.kind),
    };
    if let Ok(record) = Record::decode(raw) {
        // Writing to memory cannot fail.
        let _ = write_fields(out, record);
    }
    out.push(b'\n');
}

fn write_fields(out: &mut Vec<u8>, record: Record) -> io::Result<()> {
    match record {
        Record::Mmap(map) => write_mapping(out, &map),
        Record::Comm {
            pid,
            tid,
            comm,
            exec,
        } => {
            write!(
                out,
                "{}: {}:{}/{}",
                if exec { " exec" } else { "" },
                escape(comm),
                pid as i32,
                tid as i32
            )
        }
        Record::Fork { task, .. } | Record::Exit(task) => {
            let [pid, tid, ppid, ptid] =
                [task.pid, task.tid, task.ppid, task.ptid].map(u32::cast_signed);
            write!(out, "({pid}:{tid}):({ppid}:{ptid})")
        }
        Record::Lost { count, .. } | Record::LostSamples { count, .. } => {
            write!(out, " lost {count}")
        }
        Record::Switch {
            out: leaving,
            preempted,
            other,
        } => {
            let direction = match (leaving, preempted) {
                (false, _) => "IN",
                (true, false) => "OUT",
                (true, true) => "OUT preempt",
            };
            write!(out, " {direction:11}")?;
            other.map_or(Ok(()), |(pid, tid)| {
                write!(
                    out,
                    "  {} pid/tid: {:5}/{:<5}",
                    if leaving { "next" } else { "prev" },
                    pid as i32,
                    tid as i32
                )
            })
        }
        Record::Ksymbol {
            address,
            len,
            kind,
            unregister,
            name,
        } => {
            write!(
                out,
                " addr {address:x} len {len} type {kind} flags {:#x} name {}",
                u8::from(unregister),
                escape(name)
            )
        }
        Record::Cgroup { id, path } => write!(out, " cgroup: {id} {}", escape(path)),
        Record::Note(note) => write!(out, " reperf: {note:?}"),
        _ => Ok(()),
    }
}

/// C's `%#x`, which gives zero no prefix.
fn c_hex(number: u64) -> String {
    if number == 0 {
        "0".into()
    } else {
        format!("{number:#x}")
    }
}

fn write_mapping(out: &mut Vec<u8>, map: &Mmap) -> io::Result<()> {
    let [start, len, pgoff] = [map.start, map.len, map.pgoff].map(c_hex);
    write!(
        out,
        " {}/{}: [{start}({len}) @ {pgoff}",
        map.pid as i32, map.tid as i32
    )?;
    let Some(MmapExtension { file, prot, flags }) = map.extended else {
        return write!(
            out,
            "]: {} {}",
            if map.data { 'r' } else { 'x' },
            escape(map.path)
        );
    };
    match file {
        FileId::Inode {
            major,
            minor,
            inode,
            generation,
        } => write!(out, " {major:02x}:{minor:02x} {inode} {generation}")?,
        FileId::Identity(identity) => write!(out, " <{}>", identity.id())?,
    }
    let letter = |bit: u32, letter| if prot & bit != 0 { letter } else { '-' };
    let sharing = if flags & 1 != 0 { 's' } else { 'p' };
    write!(
        out,
        "]: {}{}{}{sharing} {}",
        letter(1, 'r'),
        letter(2, 'w'),
        letter(4, 'x'),
        escape(map.path)
    )
}
