//! Made-up registers and stacks over a small AArch64 program, which test the unwinder on any host.

use std::sync::Arc;

use object::{Object, ObjectSymbol};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reperf::base::{Arch, StopReason};
use reperf::binary::Binary;
use reperf::format::{Endian, Words};
use reperf::unwind::{Code, Frame, MAX_FRAMES, Snapshot, UnwindTable, Unwinder, sample_mask};

use crate::support::*;
use StopReason::{
    BadFrame, Complete, JitEdge, JitFrame, MissingBinary, StackExhausted, Unsupported,
};

const LOADED_AT: u64 = 0xaaaa_0000_0000;
const JIT: u64 = 0xbbbb_0000_0000;
const MISSING: u64 = 0xcccc_0000_0000;
const STACK_TOP: u64 = 0xffff_f000_0000;
const SIGNATURE: u64 = 0x003d << 48;

struct Program {
    bytes: Vec<u8>,
    table: UnwindTable,
    unwinder: Unwinder,
}

/// A thread, built by making calls from `_start` inward.
#[derive(Clone)]
struct Thread {
    registers: [u64; 33],
    /// From the stack pointer up.
    stack: Vec<u64>,
    kernel_chain: Vec<u64>,
}

const FP: usize = 29;
const LR: usize = 30;
const SP: usize = 31;
const PC: usize = 32;

impl Thread {
    fn push(&mut self, words: &[u64]) {
        self.stack.splice(..0, words.iter().copied());
        self.registers[SP] -= 8 * words.len() as u64;
    }

    /// Makes a frame that has `below` and `above` words around its record, then calls from `return_to`.
    fn call(mut self, below: usize, above: usize, return_to: u64) -> Self {
        self.push(&vec![7; above]);
        self.push(&[self.registers[FP], self.registers[LR]]);
        self.registers[FP] = self.registers[SP];
        self.push(&vec![7; below]);
        self.kernel_chain.insert(1, self.registers[LR]);
        self.with(LR, return_to)
    }

    fn with(mut self, register: usize, value: u64) -> Self {
        self.registers[register] = value;
        self
    }

    fn without_chain(mut self) -> Self {
        self.kernel_chain.clear();
        self
    }

    fn copied(mut self, words: usize) -> Self {
        self.stack.truncate(words);
        self
    }
}

impl Program {
    fn new() -> Self {
        Self::from(std::fs::read(testdata("aarch64/frames")).unwrap()).unwrap()
    }

    fn from(bytes: Vec<u8>) -> Option<Self> {
        let table = UnwindTable::new(Arc::new(Binary::from_bytes(bytes.clone()).ok()?), || None);
        Some(Self {
            bytes,
            table,
            unwinder: Unwinder::default(),
        })
    }

    fn at(&self, label: &str) -> u64 {
        let file = object::File::parse(&*self.bytes).unwrap();
        let address = file.symbol_by_name(label).unwrap().address();
        LOADED_AT
            + Binary::from_bytes(self.bytes.clone())
                .unwrap()
                .offset_of(address)
                .unwrap()
    }

    /// A thread in which `main` has just made the call before `label`.
    fn main_calling(&self, label: &str) -> Thread {
        let start = Thread {
            registers: [0; 33],
            stack: Vec::new(),
            kernel_chain: vec![0],
        };
        start
            .with(SP, STACK_TOP)
            .with(LR, self.at("in_start"))
            .call(0, 4, self.at(label))
    }

    /// `main`, `depth` frames of `signed`, and `leaf`.
    fn in_leaf(&self, main_label: &str, depth: usize) -> Thread {
        let return_to = self.at("in_signed");
        let call = |thread: Thread, _| {
            let signed = thread.registers[LR] | SIGNATURE;
            thread.with(LR, signed).call(2, 0, return_to)
        };
        (0..depth)
            .fold(self.main_calling(main_label), call)
            .with(PC, self.at("in_leaf"))
    }

    fn unwind(&mut self, arch: Arch, abi: u64, thread: &Thread) -> (Vec<Frame>, StopReason) {
        let bytes = |words: &[u64]| {
            words
                .iter()
                .flat_map(|word| word.to_le_bytes())
                .collect::<Vec<u8>>()
        };
        let (registers, stack, chain) = (
            bytes(&thread.registers),
            bytes(&thread.stack),
            bytes(&thread.kernel_chain),
        );
        let snapshot = Snapshot {
            arch,
            abi,
            mask: sample_mask(Arch::Aarch64).unwrap(),
            registers: Words::new(&registers, Endian::Little),
            stack: &stack,
            kernel_chain: Words::new(&chain, Endian::Little),
            ..Snapshot::default()
        };
        let table = &self.table;
        let code_at = |address: u64| match address & !0xff_ffff {
            LOADED_AT => Code::File {
                table,
                offset: address - LOADED_AT,
            },
            JIT => Code::Jit { is_framed: false },
            MISSING => Code::Missing,
            _ => Code::Unmapped,
        };
        let mut frames = Vec::new();
        let reason = self.unwinder.unwind(&snapshot, code_at, &mut frames);
        (frames, reason)
    }

    /// `expected` lists labels, with `!` before exact ones; `jit` and `missing` are outside the program.
    #[track_caller]
    fn check(&mut self, thread: &Thread, expected: &str, reason: StopReason) {
        let frame = |word: &str| Frame {
            exact: word.starts_with('!'),
            address: match word.trim_start_matches('!') {
                "jit" => JIT + 8,
                "missing" => MISSING + 8,
                label => self.at(label),
            },
        };
        let expected: Vec<Frame> = expected.split_whitespace().map(frame).collect();
        assert_eq!(self.unwind(Arch::Aarch64, 2, thread), (expected, reason));
    }
}

#[test]
fn a_leaf_returns_through_the_link_register_and_signatures_are_removed() {
    let mut program = Program::new();
    let thread = program.in_leaf("in_main", 2);
    program.check(
        &thread,
        "!in_leaf in_signed in_signed in_main in_start",
        Complete,
    );
}

#[test]
fn prologues_epilogues_and_stubs_have_their_caller() {
    let mut program = Program::new();
    for label in [
        "signed",
        "signed_prologue",
        "signed_epilogue",
        "in_plt",
        "plt",
        "in_plt_header",
    ] {
        let mut thread = program.main_calling("in_main").with(PC, program.at(label));
        thread.registers[LR] |= SIGNATURE;
        if label == "in_plt_header" {
            thread.push(&[0, 0]);
        }
        program.check(&thread, &format!("!{label} in_main in_start"), Complete);
    }
}

#[test]
fn a_signal_frame_restores_the_link_register_of_an_interrupted_leaf() {
    let mut program = Program::new();
    let mut thread = program.in_leaf("in_main", 1);
    let saved = thread.registers;
    thread.push(&[&[0; 39][..], &saved, &[0; 100]].concat());
    let handler = thread
        .with(LR, program.at("sigreturn"))
        .call(2, 0, program.at("in_signed"));
    let expected = "!in_leaf in_signed !sigreturn !in_leaf in_signed in_main in_start";
    program.check(&handler, expected, Complete);
}

#[test]
fn frame_pointers_lead_through_jit_code_and_back_to_tables() {
    let mut program = Program::new();
    // Records at the bottom of these frames leave the stack pointer of `main` unknown.
    let jit = program
        .main_calling("main_after_pointer")
        .call(0, 6, JIT + 8)
        .call(0, 2, JIT + 8);
    let thread = jit.with(PC, program.at("in_leaf"));
    program.check(
        &thread,
        "!in_leaf jit jit main_after_pointer in_start",
        Complete,
    );
    program.check(&thread.clone().with(FP, 0), "!in_leaf jit", JitFrame);
}

#[test]
fn a_leaf_without_tables_returns_through_the_link_register() {
    let mut program = Program::new();
    let thread = program
        .main_calling("main_after_pointer")
        .with(PC, program.at("in_bare"));
    program.check(&thread, "!in_bare main_after_pointer in_start", Complete);
}

#[test]
fn the_resolvers_wrong_tables_give_no_false_caller() {
    let mut program = Program::new();
    let mut thread = program
        .main_calling("in_main")
        .with(PC, program.at("in_leaf"));
    thread.push(&[7, thread.registers[LR]]);
    let entering = thread.clone().with(PC, program.at("resolver"));
    program.check(&entering, "!resolver in_main in_start", Complete);
    thread.push(&[7; 26]);
    let thread = thread.with(LR, program.at("in_resolver"));
    program.check(&thread, "!in_leaf in_resolver in_main in_start", Complete);
}

#[test]
fn a_coroutine_ends_at_its_trampoline() {
    let mut program = Program::new();
    let thread = program
        .in_leaf("in_main", 0)
        .with(LR, program.at("context_end"));
    program.check(&thread, "!in_leaf !context_end", Complete);
}

#[test]
fn only_the_parent_returns_from_clone() {
    let mut program = Program::new();
    let thread = program
        .main_calling("in_main")
        .with(PC, program.at("in_clone"));
    program.check(
        &thread.clone().with(0, 1234),
        "!in_clone in_main in_start",
        Complete,
    );
    program.check(&thread, "!in_clone", Complete);
}

#[test]
fn impossible_and_unknown_callers_end_the_stack_as_cut() {
    let mut program = Program::new();
    let thread = program.in_leaf("in_main", 1);
    for impossible in [0, 0x1234, program.at("signed_epilogue")] {
        program.check(&thread.clone().with(LR, impossible), "!in_leaf", BadFrame);
    }
    program.check(
        &thread.clone().with(LR, MISSING + 8),
        "!in_leaf missing",
        MissingBinary,
    );
    let only_the_leaf = (
        vec![Frame {
            address: program.at("in_leaf"),
            exact: true,
        }],
        Unsupported,
    );
    assert_eq!(program.unwind(Arch::Aarch64, 1, &thread), only_the_leaf);
    assert_eq!(program.unwind(Arch::Other, 2, &thread).1, Unsupported);
}

#[test]
fn the_kernels_chain_continues_a_stack_only_if_it_agrees_with_the_copy() {
    let mut program = Program::new();
    let mut thread = program.in_leaf("in_main", 3).copied(4);
    program.check(
        &thread,
        "!in_leaf in_signed in_signed in_signed in_main in_start",
        Complete,
    );
    thread.kernel_chain[1] = program.at("in_main");
    program.check(&thread, "!in_leaf in_signed in_signed", StackExhausted);
}

#[test]
fn an_earlier_stack_never_completes_a_later_one() {
    let mut program = Program::new();
    let thread = program.in_leaf("in_main", 8).without_chain();
    let whole = format!("!in_leaf {}in_main in_start", "in_signed ".repeat(8));
    program.check(&thread, &whole, Complete);
    let cut = format!("!in_leaf {}", "in_signed ".repeat(5));
    program.check(&thread.copied(16), &cut, StackExhausted);
}

#[test]
fn generated_code_is_left_only_if_no_caller_can_be_skipped() {
    let mut program = Program::new();
    let framed = program
        .main_calling("main_after_pointer")
        .call(0, 2, JIT + 8);
    // It has made no frame, so the frame pointer is its caller's.
    program.check(&framed.clone().with(PC, JIT + 8), "!jit", JitEdge);
    // It has saved its return address, but has left the frame pointer alone.
    let mut frameless = framed.with(PC, program.at("in_leaf"));
    frameless.push(&[7, JIT + 8]);
    program.check(&frameless, "!in_leaf jit", JitFrame);
}

#[test]
fn a_stack_past_the_depth_limit_keeps_its_innermost_frames() {
    let mut program = Program::new();
    let thread = program.in_leaf("in_main", MAX_FRAMES);
    let (frames, reason) = program.unwind(Arch::Aarch64, 2, &thread);
    assert_eq!((frames.len(), reason), (MAX_FRAMES, StopReason::DepthLimit));
    assert_eq!(frames[0].address, program.at("in_leaf"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..ProptestConfig::default() })]

    #[test]
    fn damaged_tables_and_stacks_give_only_mapped_callers(
        flips in prop::collection::vec((0..1000usize, any::<u8>()), 0..12),
        scribbles in prop::collection::vec((0..18usize, prop_oneof![any::<u64>(), LOADED_AT..LOADED_AT + 600, STACK_TOP - 200..STACK_TOP]), 0..4),
        offset in 0..600u64,
        as_x86: bool,
    ) {
        let sound = Program::new();
        let mut thread = sound.in_leaf("in_main", 3).with(PC, LOADED_AT + offset);
        for (index, word) in scribbles {
            thread.stack[index] = word;
        }
        let mut bytes = sound.bytes;
        for (index, byte) in flips {
            bytes[index] = byte;
        }
        if as_x86 {
            bytes[18] = object::elf::EM_X86_64.0 as u8;
            thread.registers.copy_within(SP..=PC, 7);
        }
        if let Some(mut program) = Program::from(bytes) {
            let (frames, _) = program.unwind(if as_x86 { Arch::X86_64 } else { Arch::Aarch64 }, 2, &thread);
            prop_assert!(!frames.is_empty() && frames.len() <= MAX_FRAMES);
            for frame in frames {
                prop_assert!([LOADED_AT, JIT, MISSING].contains(&(frame.address & !0xff_ffff)), "{frame:x?}");
            }
        }
    }
}
