//! AArch64: its registers, and the code that has no usable unwind tables.

use super::derive;
use super::machine::Machine;
use super::rule::{General, Plain, Rule};
use super::table::{Call, Idioms, Site};
use crate::binary::Binary;

pub(super) const MACHINE: Machine = Machine {
    sp: 31,
    fp: 29,
    pc: 32,
    link: Some(30),
    word: 8,
    perf_numbers: &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32,
    ],
    address_bits: &[48, 47, 42, 39],
    idioms: Idioms {
        trampoline,
        stub,
        ends_thread,
        decode: derive::aarch64::decode,
        boundary: derive::aarch64::boundary,
        function_alignment: 4,
        runs_straight,
        sets_frame_pointer,
        last_call,
    },
};

const SVC: u32 = 0xd400_0001;
const RET: u32 = 0xd65f_03c0;
const BR_X16: u32 = 0xd61f_0200;
const BR_X17: u32 = 0xd61f_0220;
pub(super) const NOP: u32 = 0xd503_201f;
const BTI_C: u32 = 0xd503_245f;

fn instructions(code: &[u8]) -> impl DoubleEndedIterator<Item = u32> {
    code.as_chunks()
        .0
        .iter()
        .map(|&word| u32::from_le_bytes(word))
}

/// Whether the site is at one of `sequence`.
fn within(site: Site, sequence: &[u32]) -> bool {
    (0..sequence.len()).any(|index| {
        let code = instructions(site.from(4 * index)).take(sequence.len());
        code.eq(sequence.iter().copied())
    })
}

fn trampoline(site: Site) -> Option<Rule> {
    // `mov x8, #139; svc 0`
    if within(site, &[0xd280_1168, SVC]) {
        // The registers follow a siginfo, the head of a ucontext and a fault address.
        let frame = General::signal_frame(&MACHINE, 128 + 176 + 8, 0..=32);
        return Some(Rule::General(frame));
    }
    let mut code = instructions(site.from(0));
    let head: [_; 3] = std::array::from_fn(|_| code.next());
    // glibc's `__startcontext`, to which a `makecontext` function returns: `nop; mov x0, x19; cbnz x0`
    if !site.exact
        && let [Some(NOP | BTI_C), Some(0xaa13_03e0), Some(branch)] = head
        && branch & 0xff00_001f == 0xb500_0000
        && last_call(site.before(4)).is_none()
    {
        return Some(Rule::Root { trampoline: true });
    }
    // The landing pad of `_dl_runtime_resolve`, where older tables say nothing of the PLT's push.
    if site.exact && matches!(head, [Some(NOP | BTI_C), Some(0xa9b3_27e8), _]) {
        return Some(Rule::Plain(Plain {
            cfa: 16,
            ..Plain::default()
        }));
    }
    // `svc 0; cmp x0, #0; b.eq child; ret`
    let in_clone = site.exact && within(site, &[SVC, 0xf100_001f, 0x5400_0040, RET]);
    let parent = Plain::default();
    in_clone.then_some(Rule::Clone { parent })
}

fn runs_straight(code: &[u8]) -> bool {
    instructions(code).all(|word| {
        let is_branch_or_system = word & 0x1c00_0000 == 0x1400_0000;
        let is_hint = word & 0xffff_f01f == NOP;
        !is_branch_or_system || is_hint || call(word).is_some()
    })
}

/// The rule in a PLT stub or a linker's veneer: a few instructions that end in a jump through x16 or x17.
fn stub(site: Site, _: &Binary, _: u64) -> Option<Rule> {
    const PLT_HEADER_PUSH: u32 = 0xa9bf_7bf0;
    let ahead = site.from(0);
    let len = (instructions(ahead).take(6)).position(|word| matches!(word, BR_X16 | BR_X17))?;
    let is_stub_part = |word: u32| matches!(word & 31, 16 | 17 | 31) && call(word).is_none();
    if !instructions(ahead).take(len).all(is_stub_part) {
        return None;
    }
    let has_pushed =
        len < 4 && instructions(site.from(4 * (4 - len))).next() == Some(PLT_HEADER_PUSH);
    Some(Rule::Plain(Plain {
        cfa: if has_pushed { 16 } else { 0 },
        ..Plain::default()
    }))
}

fn ends_thread(site: Site) -> bool {
    let mut code = instructions(site.from(0));
    match [code.next(), code.next()] {
        // musl's `clone`: `mov x8, #93; svc 0`
        [Some(0xd280_0ba8), Some(SVC)] => true,
        // Boost.Context, to which no call returns: `mov x0, #0; bl _exit`
        [Some(0xd280_0000), Some(exit)] => {
            call(exit).is_some() && last_call(site.before(4)).is_none()
        }
        _ => false,
    }
}

fn sets_frame_pointer(code: &[u8]) -> bool {
    // `add x29, sp, #N`
    instructions(code)
        .rev()
        .any(|word| word & 0xffc0_03ff == 0x9100_03fd)
}

fn last_call(code: &[u8]) -> Option<Call> {
    call(u32::from_le_bytes(*code.last_chunk()?))
}

pub(super) fn call(word: u32) -> Option<Call> {
    if word >> 26 == 0b10_0101 {
        let distance = i64::from((word << 6) as i32 >> 4);
        return Some(Call::Direct(distance - 4));
    }
    // `blr`, with or without authentication.
    (word & 0xfeff_f000 == 0xd63f_0000).then_some(Call::Indirect)
}
