//! `report -D`: every record with its bytes.

use std::io::{self, Write};

use super::record_text::write_record;
use super::text::{pad, write_hex};
use crate::base::parallel;
use crate::format::{RawRecord, Sample};
use crate::profile::{Consumer, consume};
use crate::session::{Chunk, Item, Moment, Session};

/// The text of one chunk.
struct Dump<'a> {
    chunk: &'a Chunk,
    text: &'a mut Vec<u8>,
    last: Option<Moment>,
}

/// Dumps the chunks of one window, in file order.
pub fn write(
    out: &mut (dyn Write + Send),
    session: &Session,
    mut chunks: Vec<Chunk>,
) -> io::Result<()> {
    chunks.sort_by_key(|chunk| chunk.earliest().position);
    let failure = std::sync::OnceLock::new();
    parallel::write_in_order(
        out,
        chunks.len(),
        || (),
        |(), index, text| {
            let dump = Dump {
                chunk: &chunks[index],
                text,
                last: None,
            };
            let _ = consume(session, &chunks[index], dump).map_err(|why| failure.set(why));
        },
    )?;
    failure
        .into_inner()
        .map_or(Ok(()), |why| Err(io::Error::other(why)))
}

impl Consumer for Dump<'_> {
    type Kept = ();
    type Output = ();

    fn add(&mut self, item: Item, raw: RawRecord) {
        let (id, moment) = match item {
            Item::Hit(hit) => (hit.sample.id, hit.moment),
            Item::Other { id, moment } => (id, moment),
        };
        // A record that reads a group is visited once for each member.
        if self.last.replace(moment) == Some(moment) {
            return;
        }
        let offset = self.chunk.offset_of(moment.position);
        let _ = write_bytes(self.text, raw, offset);
        let _ = write!(
            self.text,
            "{} {offset:#x} [{:#x}]: ",
            id.time,
            raw.bytes.len()
        );
        match item {
            Item::Hit(hit) => _ = write_sample(self.text, hit.sample),
            Item::Other { .. } => write_record(self.text, raw),
        }
    }

    fn finish(self) -> ((), ()) {
        ((), ())
    }
}

fn write_bytes(out: &mut Vec<u8>, raw: RawRecord, offset: u64) -> io::Result<()> {
    let size = raw.bytes.len();
    writeln!(
        out,
        "\n{offset:#x} [{size:#x}]: event: {}\n.\n. ... raw event: size {size} bytes",
        raw.kind
    )?;
    for (row, bytes) in raw.bytes.chunks(16).enumerate() {
        write!(out, ".  {:04x}: ", 16 * row)?;
        for &byte in bytes {
            out.push(b' ');
            write_hex(out, u64::from(byte >> 4), 1);
            write_hex(out, u64::from(byte & 15), 1);
        }
        pad(out, 3 * (16 - bytes.len()) + 2);
        out.extend(
            bytes
                .iter()
                .map(|&byte| if byte.is_ascii_graphic() { byte } else { b'.' }),
        );
        out.push(b'\n');
    }
    writeln!(out)
}

fn write_sample(out: &mut Vec<u8>, sample: &Sample) -> io::Result<()> {
    let Sample {
        misc,
        id,
        ip,
        period,
        addr,
        ..
    } = sample;
    let (pid, tid) = (id.pid as i32, id.tid as i32);
    writeln!(
        out,
        "PERF_RECORD_SAMPLE(IP, {misc:#x}): {pid}/{tid}: {ip:#x} period: {period} addr: {addr:#x}"
    )?;
    for member in sample.read.members() {
        writeln!(
            out,
            "..... id {:016x}, value {:016x}, lost {}",
            member.id, member.value, member.lost
        )?;
    }
    if !sample.callchain.is_empty() {
        writeln!(out, "... FP chain: nr:{}", sample.callchain.len())?;
        sample
            .callchain
            .iter()
            .zip(0..)
            .try_for_each(|(word, index)| writeln!(out, "..... {index:2}: {word:016x}"))?;
    }
    if !sample.branches.is_empty() {
        writeln!(out, "... branch stack: nr:{}", sample.branches.len())?;
        for (branch, index) in sample.branches.iter().zip(0..) {
            writeln!(
                out,
                "..... {index:2}: {:016x} -> {:016x} {} cycles",
                branch.from, branch.to, branch.flags.cycles
            )?;
        }
    }
    for (kind, registers) in [
        ("user", sample.user_registers),
        ("intr", sample.interrupt_registers),
    ] {
        if registers.abi != 0 {
            let values: Vec<String> = registers
                .values
                .iter()
                .map(|value| format!("{value:#x}"))
                .collect();
            writeln!(
                out,
                "... {kind} regs: ABI {} {}",
                registers.abi,
                values.join(" ")
            )?;
        }
    }
    let numbers = [
        ("raw size", sample.raw.len() as u64),
        ("ustack size", sample.user_stack.len() as u64),
        ("weight", sample.weight),
        ("data_src", sample.data_source),
        ("transaction", sample.transaction),
        ("phys_addr", sample.physical_addr),
        ("cgroup", sample.cgroup),
        ("data page size", sample.data_page_size),
        ("code page size", sample.code_page_size),
        ("aux size", sample.aux.len() as u64),
    ];
    let mut present = numbers.into_iter().filter(|(_, value)| *value != 0);
    present.try_for_each(|(name, value)| writeln!(out, "... {name}: {value:#x}"))
}
