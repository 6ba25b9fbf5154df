//! x86-64: its registers, and the code that has no usable unwind tables.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use super::derive;
use super::machine::Machine;
use super::rule::{General, Plain, Rule};
use super::table::{Call, Idioms, Site};
use crate::binary::Binary;

pub(super) const MACHINE: Machine = Machine {
    sp: 7,
    fp: 6,
    pc: 16,
    link: None,
    word: 8,
    perf_numbers: &[0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8],
    address_bits: &[64],
    idioms: Idioms {
        trampoline,
        stub,
        ends_thread,
        decode: derive::x86_64::decode,
        boundary: derive::x86_64::boundary,
        function_alignment: 16,
        runs_straight,
        sets_frame_pointer,
        last_call,
    },
};

const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
const MOV_RSP_TO_RBP: &[u8] = b"\x48\x89\xe5";

/// A frame with `words` on the stack below its return address.
pub(super) fn pushed(words: i32) -> Plain {
    Plain {
        cfa: 8 + 8 * words,
        return_slot: Some(-8),
        ..Plain::default()
    }
}

fn trampoline(site: Site) -> Option<Rule> {
    const SIGRETURNS: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
    // `syscall; test %rax,%rax; jl error; je child; ret`, with the short jump to `error` left out.
    const CLONE: [&[u8]; 2] = [b"\x0f\x05\x48\x85\xc0\x7c", b"\x74\x01\xc3"];
    // glibc's `__start_context`, to which a `makecontext` function returns.
    const CONTEXT_END: &[u8] = b"\x48\x89\xdc\x48\x8b\x3c\x24";

    let in_sigreturn = |code: &&[u8]| site.within(code, &[0, code.len() - 2]);
    if SIGRETURNS.iter().any(in_sigreturn) {
        let saved = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];
        return Some(Rule::General(General::signal_frame(&MACHINE, 40, saved)));
    }
    let in_clone = |&back: &usize| {
        let code = site.from(back);
        code.starts_with(CLONE[0]) && code.get(7..10) == Some(CLONE[1])
    };
    if site.exact && [0, 2, 5, 7, 9].iter().any(in_clone) {
        return Some(Rule::Clone { parent: pushed(0) });
    }
    (site.within(CONTEXT_END, &[0])).then_some(Rule::Root { trampoline: true })
}

fn runs_straight(code: &[u8]) -> bool {
    use Mnemonic::{Add, And, Call, Endbr64, Lea, Mov, Nop, Pop, Push, Sub, Xor};
    let mut instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    instructions.all(|instruction| {
        let mnemonic = instruction.mnemonic();
        [Add, And, Call, Endbr64, Lea, Mov, Nop, Pop, Push, Sub, Xor].contains(&mnemonic)
    })
}

/// The stubs of a PLT start every 16 bytes, and only push and jump.
fn stub(_: Site, binary: &Binary, address: u64) -> Option<Rule> {
    let (section, at) = [".plt", ".plt.sec", ".plt.got", ".iplt"]
        .iter()
        .find_map(|name| {
            let section = binary.section(name)?;
            let at = usize::try_from(address.checked_sub(section.address)?).ok()?;
            (at < section.data.len()).then_some((section.data, at))
        })?;
    let start = at & !15;
    let stub = &section[start..];
    // The header starts by pushing from the GOT once its stub has pushed an index; mold's does both.
    let header = stub.strip_prefix(ENDBR64).unwrap_or(stub);
    let before = i32::from(start == 0 && header.starts_with(b"\xff\x35"));
    let run = Decoder::new(64, stub.get(..at - start)?, DecoderOptions::NONE).into_iter();
    let pushes = run.filter(|instruction| instruction.mnemonic() == Mnemonic::Push);
    Some(Rule::Plain(pushed(before + pushes.count() as i32)))
}

/// Compilers never write `hlt`. Start-up code puts it after the call or system call that exits.
fn ends_thread(site: Site) -> bool {
    use Mnemonic::{Call, Endbr64, Hlt, Mov, Syscall, Xor};
    let instructions = Decoder::new(64, site.from(0), DecoderOptions::NONE).into_iter();
    let mut mnemonics = instructions
        .take(6)
        .map(|instruction| instruction.mnemonic());
    mnemonics.find(|mnemonic| ![Call, Endbr64, Mov, Syscall, Xor].contains(mnemonic)) == Some(Hlt)
}

fn sets_frame_pointer(code: &[u8]) -> bool {
    memchr::memmem::rfind(code, MOV_RSP_TO_RBP).is_some()
}

/// The length and the flow of the instruction with which `code` starts.
pub fn flow_of(code: &[u8], address: u64) -> Option<(usize, derive::Flow)> {
    derive::x86_64::decode(code, address).map(|it| (it.len, it.flow))
}

pub fn ends_in_call(code: &[u8]) -> bool {
    last_call(code).is_some()
}

fn last_call(code: &[u8]) -> Option<Call> {
    if let Some([0xe8, distance @ ..]) = code.last_chunk::<5>() {
        return Some(Call::Direct(i32::from_le_bytes(*distance).into()));
    }
    let is_indirect_call = |len: usize| match code.get(code.len().wrapping_sub(len)..) {
        Some([0xff, modrm, rest @ ..]) if modrm & 0x38 == 0x10 => {
            let (mode, base) = (modrm >> 6, modrm & 7);
            let has_sib = mode != 3 && base == 4;
            let base = rest.first().filter(|_| has_sib).map_or(base, |sib| sib & 7);
            let displacement = match (mode, base) {
                (0, 5) | (2, _) => 4,
                (1, _) => 1,
                _ => 0,
            };
            rest.len() == usize::from(has_sib) + displacement
        }
        _ => false,
    };
    (2..=7).any(is_indirect_call).then_some(Call::Indirect)
}
