//! The fields that need a sample's whole record: memory accesses, registers and branches.

use std::io::Write;

use super::fields::Field;
use super::frames::{Style, write_symbol};
use crate::base::{Arch, CpuMode};
use crate::format::{Attr, BranchFlags, MemoryFact, RawRecord, Registers, Sample, event_kind};
use crate::model::LocationId;
use crate::profile::{Reader, Step};
use crate::views::text::{pad, write_decimal, write_hex};

/// The fields that [`Extras`] writes.
pub(super) const RECORD_FIELDS: &[Field] = {
    use Field::*;
    &[
        Misc,
        Trace,
        Addr,
        DataSource,
        Weight,
        InstructionLatency,
        RetireLatency,
        Cgroup,
        InterruptRegisters,
        UserRegisters,
        Branches,
        BranchSymbols,
        BranchOffsets,
        PhysicalAddr,
        DataPageSize,
        CodePageSize,
    ]
};

const X86_REGISTERS: &str =
    "AX BX CX DX SI DI BP SP IP FLAGS CS SS DS ES FS GS R8 R9 R10 R11 R12 R13 R14 R15";
const BRANCH_KINDS: &str =
    " COND UNCOND IND CALL IND_CALL RET SYSCALL SYSRET COND_CALL COND_RET ERET IRQ SERROR NO_TX";
const SPECULATION: [&str; 4] = [
    "-",
    "SPEC_WRONG_PATH",
    "NON_SPEC_CORRECT_PATH",
    "SPEC_CORRECT_PATH",
];
/// `page-faults`, `minor-faults` and `major-faults`.
const FAULT_EVENTS: [u64; 3] = [2, 5, 6];

pub(super) struct Extras<'a> {
    pub reader: &'a Reader,
    pub style: Style,
    pub step: &'a Step<'a>,
    pub attr: &'a Attr,
    pub sample: Sample<'a>,
}

pub(super) fn write_misc(raw: RawRecord, out: &mut Vec<u8>) {
    out.push(match raw.mode() {
        CpuMode::Kernel => b'K',
        CpuMode::User => b'U',
        CpuMode::Hypervisor => b'H',
        CpuMode::GuestKernel => b'G',
        CpuMode::GuestUser => b'g',
        CpuMode::Unknown => b' ',
    });
    pad(out, 5);
}

impl Extras<'_> {
    /// What stands between the event's name and the sampled address.
    pub fn write_before(&self, out: &mut Vec<u8>) {
        let (sample, has) = (&self.sample, |field| self.style.fields.has(field));
        if has(Field::Trace) {
            self.reader.write_trace(self.attr, sample.raw, out);
        }
        if has(Field::Addr) {
            write_hex(out, sample.addr, 16);
            let is_fault =
                self.attr.kind == event_kind::SOFTWARE && FAULT_EVENTS.contains(&self.attr.config);
            if let (true, Some(location)) = (is_fault, self.step.operands().next()) {
                self.style.write_names(
                    self.reader.code(),
                    &self.reader.code().own_frame(location),
                    sample.addr,
                    out,
                );
            }
        }
        if has(Field::DataSource) {
            use MemoryFact::*;
            let [op, level, snoop, tlb, locked, blocked] =
                [Operation, Level, Snoop, Tlb, Locked, Blocked]
                    .map(|fact| fact.describe(sample.data_source));
            let text =
                format!("|OP {op}|LVL {level}|SNP {snoop}|TLB {tlb}|LCK {locked}|BLK  {blocked}");
            let _ = write!(out, "{:16x} {text}", sample.data_source);
        }
        let latencies = [
            Field::Weight,
            Field::InstructionLatency,
            Field::RetireLatency,
        ];
        for (field, latency) in latencies.into_iter().zip(sample.weights(self.attr)) {
            if has(field) {
                write_decimal(out, latency, 16);
            }
        }
        if has(Field::Cgroup) {
            let path = self.reader.session().timeline().cgroup_path(sample.cgroup);
            let _ = write!(
                out,
                " {}",
                path.map_or("unknown".into(), |path| path.text())
            );
        }
    }

    /// What follows the sampled address or its stack.
    pub fn write_after(&self, out: &mut Vec<u8>) {
        let (sample, has) = (&self.sample, |field| self.style.fields.has(field));
        if has(Field::InterruptRegisters) {
            self.write_registers(sample.interrupt_registers, self.attr.sample_regs_intr, out);
        }
        if has(Field::UserRegisters) {
            self.write_registers(sample.user_registers, self.attr.sample_regs_user, out);
        }
        if let Some(form) = [Field::Branches, Field::BranchSymbols, Field::BranchOffsets]
            .into_iter()
            .find(|&form| has(form))
        {
            self.write_branches(form, out);
        }
        if has(Field::PhysicalAddr) {
            write_hex(out, sample.physical_addr, 16);
        }
        for (field, size) in [
            (Field::DataPageSize, sample.data_page_size),
            (Field::CodePageSize, sample.code_page_size),
        ] {
            let _ = match size.checked_ilog2().map(|bits| (bits / 10).min(3)) {
                _ if !has(field) => Ok(()),
                Some(unit) => write!(
                    out,
                    " {}{}",
                    size >> (10 * unit),
                    ["B", "K", "M", "G"][unit as usize]
                ),
                None => write!(out, " N/A"),
            };
        }
    }

    fn write_registers(&self, registers: Registers, mask: u64, out: &mut Vec<u8>) {
        let _ = write!(out, " ABI:{} ", registers.abi);
        for (number, value) in (0..64)
            .filter(|number| mask >> number & 1 != 0)
            .zip(registers.values.iter())
        {
            let name = match (self.reader.recording().arch(), number) {
                (Arch::X86_64, _) => X86_REGISTERS.split(' ').nth(number).map(String::from),
                (Arch::Aarch64, 0..30) => Some(format!("x{number}")),
                (Arch::Aarch64, 30..33) => Some(["lr", "sp", "pc"][number - 30].into()),
                _ => None,
            };
            let _ = write!(
                out,
                "{:>5}:{value:#x} ",
                name.unwrap_or_else(|| format!("r{number}"))
            );
        }
    }

    fn write_branches(&self, form: Field, out: &mut Vec<u8>) {
        let mut locations = self.step.operands().skip(1);
        for branch in self.sample.branches.iter() {
            out.push(b' ');
            for address in [branch.from, branch.to] {
                self.write_branch_end(form, address, locations.next(), out);
                out.push(b'/');
            }
            write_branch_flags(branch.flags, out);
        }
    }

    fn write_branch_end(
        &self,
        form: Field,
        address: u64,
        location: Option<LocationId>,
        out: &mut Vec<u8>,
    ) {
        let code = self.reader.code();
        match (form, location) {
            (Field::BranchSymbols, Some(location)) => write_symbol(code, location, out),
            (_, location) => {
                let offset = location
                    .filter(|_| form == Field::BranchOffsets)
                    .map(|at| code.address(at).offset);
                out.extend_from_slice(b"0x");
                write_hex(out, offset.unwrap_or(address), 0);
            }
        }
        location
            .into_iter()
            .for_each(|location| self.style.write_object(code, location, out));
    }
}

fn write_branch_flags(flags: BranchFlags, out: &mut Vec<u8>) {
    let letter = |on: bool, letter: u8| if on { letter } else { b'-' };
    let prediction = if flags.mispredicted {
        b'M'
    } else {
        letter(flags.predicted, b'P')
    };
    out.extend([
        prediction,
        b'/',
        letter(flags.in_transaction, b'X'),
        b'/',
        letter(flags.aborted, b'A'),
        b'/',
    ]);
    write_decimal(out, flags.cycles, 0);
    let kind = BRANCH_KINDS
        .split(' ')
        .nth(flags.kind.into())
        .unwrap_or_default();
    for part in [
        "/",
        kind,
        "/",
        SPECULATION[usize::from(flags.speculation)],
        " ",
    ] {
        out.extend_from_slice(part.as_bytes());
    }
}
