//! DWARF expressions in unwind rules.

use gimli::{Encoding, Evaluation, EvaluationResult, Format, Location, Piece, Value};

use super::cfi::Bytes;
use super::machine::{Machine, Registers};
use super::stack::Stack;
use crate::base::StopReason;

/// Real expressions have about ten operations; hostile ones may loop.
const MAX_STEPS: u32 = 200;

struct Inline;

impl<R: gimli::Reader> gimli::EvaluationStorage<R> for Inline {
    type Stack = [Value; 16];
    type ExpressionStack = [(R, R); 1];
    type Result = [Piece<R>; 1];
}

/// What an expression can read.
pub(super) struct Inputs<'a> {
    pub machine: &'a Machine,
    pub registers: &'a Registers,
    pub stack: &'a Stack<'a>,
}

impl Inputs<'_> {
    pub fn evaluate(&self, code: &[u8], cfa: Option<u64>) -> Result<u64, StopReason> {
        let encoding = Encoding {
            address_size: self.machine.word as u8,
            format: Format::Dwarf32,
            version: 4,
        };
        let code = Bytes::new(code, gimli::LittleEndian);
        let mut evaluation = Evaluation::<_, Inline>::new_in(code, encoding);
        evaluation.set_max_iterations(MAX_STEPS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state {
                Ok(EvaluationResult::Complete) => break,
                Ok(EvaluationResult::RequiresMemory { address, size, .. }) => {
                    let word = self.stack.word(address).ok_or(StopReason::StackExhausted)?;
                    let value = super::machine::low_bits(word, 8 * u32::from(size.clamp(1, 8)));
                    evaluation.resume_with_memory(Value::Generic(value))
                }
                Ok(EvaluationResult::RequiresRegister { register, .. }) => {
                    let register = self.machine.register(register);
                    let value = register.and_then(|register| self.registers.get(register));
                    let value = value.ok_or(StopReason::BadFrame)?;
                    evaluation.resume_with_register(Value::Generic(value))
                }
                _ => return Err(StopReason::BadFrame),
            };
        }
        match evaluation.as_result().first().map(|piece| &piece.location) {
            Some(Location::Address { address }) => Ok(*address),
            _ => Err(StopReason::BadFrame),
        }
    }
}
