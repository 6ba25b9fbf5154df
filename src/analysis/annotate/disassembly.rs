//! Machine code to text, for x86 and AArch64 on any host.

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, OpKind};
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use crate::base::Arch;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Instruction {
    pub address: u64,
    pub len: usize,
    pub text: String,
    pub target: Option<Target>,
}

/// An address that an instruction refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    /// One that ends its text, such as a branch's destination.
    Shown(u64),
    /// One that its text gives only as a distance.
    Relative(u64),
}

/// Covers all of `code`, with `(bad)` for what cannot be decoded. `None` for other architectures.
pub(super) fn disassemble(arch: Arch, code: &[u8], start: u64) -> Option<Vec<Instruction>> {
    match arch {
        Arch::X86_64 => Some(x86(64, code, start)),
        Arch::X86 => Some(x86(32, code, start)),
        Arch::Aarch64 => Some(aarch64(code, start)),
        Arch::Other => None,
    }
}

fn x86(bits: u32, code: &[u8], start: u64) -> Vec<Instruction> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_first_operand_char_index(7);
    options.set_uppercase_hex(false);
    options.set_small_hex_numbers_in_decimal(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    let describe = |decoded: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        let target = if decoded.is_invalid() {
            None
        } else if matches!(
            decoded.op0_kind(),
            OpKind::NearBranch32 | OpKind::NearBranch64
        ) {
            // As objdump writes it.
            text = text.replacen(" 0x", " ", 1);
            Some(Target::Shown(decoded.near_branch_target()))
        } else {
            (decoded.is_ip_rel_memory_operand())
                .then(|| Target::Relative(decoded.ip_rel_memory_address()))
        };
        Instruction {
            address: decoded.ip(),
            len: decoded.len(),
            text,
            target,
        }
    };
    Decoder::with_ip(bits, code, start, DecoderOptions::NONE)
        .into_iter()
        .map(describe)
        .collect()
}

fn aarch64(code: &[u8], start: u64) -> Vec<Instruction> {
    let describe = |(index, word): (usize, &[u8])| {
        let address = start.wrapping_add(4 * index as u64);
        let (text, target) =
            aarch64_text(word, address).unwrap_or_else(|| match word.first_chunk() {
                Some(&word) => (format!(".inst  {:#010x}", u32::from_le_bytes(word)), None),
                None => ("(bad)".to_owned(), None),
            });
        Instruction {
            address,
            len: word.len(),
            text,
            target,
        }
    };
    code.chunks(4).enumerate().map(describe).collect()
}

fn aarch64_text(word: &[u8], address: u64) -> Option<(String, Option<Target>)> {
    let decoded = InstDecoder::default()
        .decode(&mut U8Reader::new(word))
        .ok()?;
    let text = decoded.to_string();
    let mut text = match text.split_once(' ') {
        Some((mnemonic, operands)) => format!("{mnemonic:<6} {operands}"),
        None => text,
    };
    let distance = decoded.operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(distance) => Some(*distance),
        _ => None,
    });
    let (Some(distance), Some(spelled)) = (distance, text.find('$')) else {
        return Some((text, None));
    };
    let is_page = decoded.opcode == Opcode::ADRP;
    let target = (if is_page { address & !0xfff } else { address }).wrapping_add_signed(distance);
    text.replace_range(spelled.., &format!("{target:x}"));
    // Whatever starts a page is not what the code is after.
    Some((text, (!is_page).then_some(Target::Shown(target))))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn listing(arch: Arch, code: &[u8]) -> Vec<(String, Option<Target>)> {
        let instructions = disassemble(arch, code, 0x1ff0).unwrap().into_iter();
        instructions.map(|each| (each.text, each.target)).collect()
    }

    #[test]
    fn x86_reads_as_in_objdump() {
        let code = b"\x48\x83\xc0\x01\xe8\x07\0\0\0\xff\x15\x10\0\0\0\xc3";
        let expected = [
            ("add    $0x1,%rax".into(), None),
            ("call   2000".into(), Some(Target::Shown(0x2000))),
            ("callq  *0x10(%rip)".into(), Some(Target::Relative(0x200f))),
            ("ret".into(), None),
        ];
        assert_eq!(listing(Arch::X86_64, code), expected);
    }

    #[test]
    fn aarch64_targets_are_addresses() {
        let words = [
            0x97ff_fffc_u32,
            0xb000_0000,
            0xb400_0041,
            0xd65f_03c0,
            0xffff_ffff,
        ];
        let expected = [
            ("bl     1fe0".into(), Some(Target::Shown(0x1fe0))),
            ("adrp   x0, 2000".into(), None),
            ("cbz    x1, 2000".into(), Some(Target::Shown(0x2000))),
            ("ret".into(), None),
            (".inst  0xffffffff".into(), None),
        ];
        assert_eq!(
            listing(Arch::Aarch64, words.map(u32::to_le_bytes).as_flattened()),
            expected
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_are_covered_once(code in prop::collection::vec(any::<u8>(), 0..4000), start: u64) {
            for arch in [Arch::X86_64, Arch::Aarch64] {
                let mut next = start;
                for instruction in disassemble(arch, &code, start).unwrap() {
                    prop_assert_eq!(instruction.address, next);
                    next = next.wrapping_add(instruction.len as u64);
                }
                prop_assert_eq!(next.wrapping_sub(start), code.len() as u64);
            }
        }
    }
}
