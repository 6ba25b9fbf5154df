//! What x86-64 instructions do to the general registers and the stack.

use std::cell::RefCell;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, InstructionInfoOptions, Mnemonic,
    OpAccess, OpKind,
};

use super::Effect::{self, Clobber, Load, Move, Store};
use super::{Boundary, Flow, Instruction, MAX_INSTRUCTION_BYTES};
use crate::unwind::machine::Register;
use crate::unwind::x86_64::MACHINE;

const SP: Register = MACHINE.sp;
const FP: Register = MACHINE.fp;
const PC: Register = MACHINE.pc;

/// The DWARF number of a whole general register.
fn number(register: iced_x86::Register) -> Option<Register> {
    const BY_ENCODING: [Register; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr64().then(|| BY_ENCODING[register.number()])
}

pub fn decode(code: &[u8], address: u64) -> Option<Instruction> {
    let decoded = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
    let is_direct = decoded.op0_kind() == OpKind::NearBranch64;
    let flow = match (decoded.mnemonic(), decoded.flow_control()) {
        (Mnemonic::INVALID, _) => return None,
        (Mnemonic::Hlt, _) => Flow::Unknown,
        (Mnemonic::Call, _) => Flow::Call,
        (Mnemonic::Ret, _) => Flow::Return,
        (Mnemonic::Syscall, _) | (_, FlowControl::Next | FlowControl::XbeginXabortXend) => {
            Flow::Next
        }
        (_, FlowControl::ConditionalBranch) if is_direct => {
            Flow::Branch(decoded.near_branch_target())
        }
        (_, FlowControl::UnconditionalBranch) if is_direct => {
            Flow::Jump(decoded.near_branch_target())
        }
        (Mnemonic::Jmp, _) if decoded.op0_kind() == OpKind::Register => Flow::JumpByRegister,
        (Mnemonic::Jmp, _) if decoded.memory_index() != iced_x86::Register::None => {
            Flow::JumpByTable
        }
        (Mnemonic::Jmp, _) => Flow::JumpByMemory,
        _ => Flow::Unknown,
    };
    Some(Instruction {
        len: decoded.len(),
        effects: tracked_effects(&decoded).unwrap_or_else(|| clobbers(&decoded)),
        flow,
        uses_fp: number(decoded.memory_base()) == Some(FP),
    })
}

/// The effects of the instructions that make and take down frames.
fn tracked_effects(decoded: &iced_x86::Instruction) -> Option<Vec<Effect>> {
    let register = |operand| match decoded.op_kind(operand) {
        OpKind::Register => number(decoded.op_register(operand)),
        _ => None,
    };
    let (first, second) = (register(0), register(1));
    let base = number(decoded.memory_base());
    let is_indexed = decoded.memory_index() != iced_x86::Register::None;
    let memory = base
        .filter(|_| !is_indexed)
        .map(|base| (base, decoded.memory_displacement64() as i64));
    let immediate = || decoded.try_immediate(1).ok().map(|value| value as i64);
    let pushed = i64::from(decoded.stack_pointer_increment());
    Some(match (decoded.mnemonic(), first, second, memory) {
        (Mnemonic::Call, ..) => Vec::new(),
        (Mnemonic::Ret, ..) => vec![Load(PC, SP, 0), Move(SP, SP, pushed)],
        (Mnemonic::Jmp, Some(to), ..) => vec![Move(PC, to, 0)],
        (Mnemonic::Leave, ..) => vec![Move(SP, FP, 0), Load(FP, SP, 0), Move(SP, SP, 8)],
        // Until a `ret`, the program counter stands for any value that is not followed.
        (Mnemonic::Push | Mnemonic::Pushfq, from, ..) => {
            vec![Store(from.unwrap_or(PC), SP, pushed), Move(SP, SP, pushed)]
        }
        (Mnemonic::Pop, Some(to), ..) if to != SP => vec![Load(to, SP, 0), Move(SP, SP, pushed)],
        (Mnemonic::Pop, None, ..) | (Mnemonic::Popfq, ..) => vec![Move(SP, SP, pushed)],
        (Mnemonic::Mov, Some(to), Some(from), _) => vec![Move(to, from, 0)],
        (Mnemonic::Mov, Some(to), None, Some((base, at))) => vec![Load(to, base, at)],
        (Mnemonic::Mov, None, Some(from), Some((base, at))) => vec![Store(from, base, at)],
        (Mnemonic::Lea, Some(to), _, Some((base, at))) => vec![Move(to, base, at)],
        (Mnemonic::Add, Some(to), ..) => vec![Move(to, to, immediate()?)],
        (Mnemonic::Sub, Some(to), ..) => vec![Move(to, to, -immediate()?)],
        _ => return None,
    })
}

fn clobbers(decoded: &iced_x86::Instruction) -> Vec<Effect> {
    thread_local!(static FACTORY: RefCell<InstructionInfoFactory> = InstructionInfoFactory::new().into());
    FACTORY.with_borrow_mut(|factory| {
        let info = factory.info_options(decoded, InstructionInfoOptions::NO_MEMORY_USAGE);
        let reads = [OpAccess::Read, OpAccess::CondRead];
        let used = info.used_registers().iter();
        used.filter(|used| !reads.contains(&used.access()))
            .filter_map(|used| number(used.register().full_register()).map(Clobber))
            .collect()
    })
}

pub fn boundary(before: &[u8]) -> Option<Boundary> {
    if before.ends_with(b"\xcc\xcc") {
        return Some(Boundary::Certain);
    }
    let ends_here = |len: usize| {
        let code = &before[before.len() - len..];
        let last = Decoder::new(64, code, DecoderOptions::NONE).decode();
        use Mnemonic::{Call, Hlt, Int3, Jmp, Nop, Ret, Ud2};
        last.len() == len && [Call, Hlt, Int3, Jmp, Nop, Ret, Ud2].contains(&last.mnemonic())
    };
    (1..=before.len().min(MAX_INSTRUCTION_BYTES))
        .any(ends_here)
        .then_some(Boundary::Possible)
}
