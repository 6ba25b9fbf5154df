//! What AArch64 instructions do to the general registers and the stack.
//!
//! The masks are those of the encoding tables in Arm's reference manual, chapter C4.

use super::Effect::{self, Clobber, Load, Move, Store};
use super::{Boundary, Flow, Instruction};
use crate::unwind::aarch64::{MACHINE, NOP, call};
use crate::unwind::machine::Register;

/// The stack pointer as a base or in arithmetic with a constant, and otherwise zero.
const SP_OR_ZERO: Register = MACHINE.sp;

fn register(word: u32, shift: u32) -> Register {
    (word >> shift & 31) as Register
}

fn signed(word: u32, shift: u32, bits: u32) -> i64 {
    ((word << (32 - shift - bits)) as i32 >> (32 - bits)).into()
}

pub fn decode(code: &[u8], address: u64) -> Option<Instruction> {
    let word = u32::from_le_bytes(*code.first_chunk()?);
    let target = |shift, bits| address.wrapping_add_signed(4 * signed(word, shift, bits));
    let is_memory = word & 0x0a00_0000 == 0x0800_0000;
    let (flow, effects) = match word {
        _ if call(word).is_some() => (Flow::Call, Vec::new()),
        _ if word & 0xfc00_0000 == 0x1400_0000 => (Flow::Jump(target(0, 26)), Vec::new()),
        // `b.cond`, `cbz` and `cbnz`
        _ if word & 0xff00_0000 == 0x5400_0000 || word & 0x7e00_0000 == 0x3400_0000 => {
            (Flow::Branch(target(5, 19)), Vec::new())
        }
        // `tbz` and `tbnz`
        _ if word & 0x7e00_0000 == 0x3600_0000 => (Flow::Branch(target(5, 14)), Vec::new()),
        // `ret`, `retaa` and `retab`
        0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff => (Flow::Return, vec![Move(MACHINE.pc, 30, 0)]),
        // `svc`, and system instructions, among them the hints that sign the link register.
        _ if word & 0xffe0_001f == 0xd400_0001 || word >> 22 == 0x354 => {
            (Flow::Next, clobber(word, 0).collect())
        }
        _ if word & 0x1c00_0000 == 0x1400_0000 || word >> 16 == 0 => (Flow::Unknown, Vec::new()),
        _ if is_memory => (Flow::Next, memory_effects(word)),
        _ => (Flow::Next, arithmetic_effects(word)),
    };
    Some(Instruction {
        len: 4,
        effects,
        flow,
        uses_fp: is_memory && register(word, 5) == MACHINE.fp,
    })
}

/// Clobbers the register in a field where 31 means zero.
fn clobber(word: u32, shift: u32) -> impl Iterator<Item = Effect> {
    let register = Some(register(word, shift)).filter(|&register| register != SP_OR_ZERO);
    register.map(Clobber).into_iter()
}

fn arithmetic_effects(word: u32) -> Vec<Effect> {
    let (to, from) = (register(word, 0), register(word, 5));
    let constant = i64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
    // `add`, `sub`, `and`, `orr` and `eor` with a constant, `add` and `sub` with an extension, and `addvl`.
    let may_write_sp = word & 0x3f00_0000 == 0x1100_0000
        || word & 0x1f80_0000 == 0x1200_0000 && word >> 29 & 3 != 3
        || word & 0x3fe0_0000 == 0x0b20_0000
        || word & 0xffa0_f800 == 0x0420_5000;
    // Of the vector instructions, only conversions and moves write a general register.
    let writes_vector = word & 0x0e00_0000 == 0x0e00_0000
        && word & 0x5f20_fc00 != 0x1e20_0000
        && word & 0xbfe0_ec00 != 0x0e00_2c00;
    match word >> 23 {
        0x122 => vec![Move(to, from, constant)],
        0x1a2 => vec![Move(to, from, -constant)],
        _ if may_write_sp => vec![Clobber(to)],
        _ if writes_vector => Vec::new(),
        _ => clobber(word, 0).collect(),
    }
}

fn memory_effects(word: u32) -> Vec<Effect> {
    let (base, is_vector, is_load) = (register(word, 5), word >> 26 & 1 == 1, word >> 22 & 1 == 1);
    // The fields that name data registers, the offset, and when the base moves: 1 after, 3 before.
    let (fields, is_whole, offset, indexing): (&[u32], _, _, _) = match word {
        _ if word & 0x3a00_0000 == 0x2800_0000 => {
            let size = 4 << (word >> if is_vector { 30 } else { 31 });
            let offset = size * signed(word, 15, 7);
            (&[0, 10], word >> 30 == 2, offset, word >> 23 & 3)
        }
        _ if word & 0x3b20_0000 == 0x3800_0000 => {
            (&[0], word >> 30 == 3, signed(word, 12, 9), word >> 10 & 3)
        }
        _ if word & 0x3b00_0000 == 0x3900_0000 => {
            (&[0], word >> 30 == 3, 8 * i64::from(word >> 10 & 0xfff), 0)
        }
        // Vector structures, which may move their base.
        _ if word & 0xbe80_0000 == 0x0c80_0000 => return vec![Clobber(base)],
        _ if is_vector => return Vec::new(),
        _ => return clobber(word, 0).collect(),
    };
    let first = if indexing == 1 { 0 } else { offset };
    let mut effects = Vec::new();
    for (&field, at) in fields.iter().zip([first, first + 8]).filter(|_| !is_vector) {
        match register(word, field) {
            SP_OR_ZERO => {}
            data if is_whole && is_load => effects.push(Load(data, base, at)),
            data if is_whole => effects.push(Store(data, base, at)),
            data if is_load || fields.len() == 1 && word >> 23 & 1 == 1 => {
                effects.push(Clobber(data))
            }
            _ => {}
        }
    }
    // A pair is read before either register changes, as in `ldp x29, x30, [x29]`.
    effects.sort_by_key(|effect| matches!(effect, Load(to, ..) if *to == base));
    effects.extend((indexing & 1 == 1).then_some(Move(base, base, offset)));
    effects
}

pub fn boundary(before: &[u8]) -> Option<Boundary> {
    let last = before.last_chunk::<4>()?;
    let ends = !matches!(decode(last, 0)?.flow, Flow::Next | Flow::Branch(_));
    (ends || *last == NOP.to_le_bytes()).then_some(Boundary::Possible)
}
