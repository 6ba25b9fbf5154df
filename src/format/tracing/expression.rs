//! Compiled C expressions over a record's fields. Evaluation gives `None` on a damaged record.

use std::io::Write;

use crate::base::CpuSet;
use crate::format::bytes::until_nul;

use super::field::{FieldLayout, integer};
use super::{KernelSymbols, Machine};

pub struct Context<'a> {
    pub raw: &'a [u8],
    pub machine: &'a Machine,
    pub symbols: KernelSymbols<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntType {
    /// 1, 2, 4 or 8.
    pub size: u8,
    pub signed: bool,
    pub pointer: bool,
}

impl IntType {
    pub const INT: Self = Self::new(4, true);

    pub const fn new(size: u8, signed: bool) -> Self {
        let pointer = false;
        Self {
            size,
            signed,
            pointer,
        }
    }

    /// A type of C, or one of the kernel's whose name gives its size.
    pub fn named(words: &[&str], long_size: u8) -> Option<Self> {
        let count = |wanted| words.iter().filter(|&&word| word == wanted).count();
        let signed = count("unsigned") == 0;
        let last = words.last()?.trim_start_matches('_');
        Some(match last.trim_end_matches("_t") {
            _ if count("long") > 1 => Self::new(8, signed),
            _ if count("long") > 0 => Self::new(long_size, signed),
            _ if count("short") > 0 => Self::new(2, signed),
            "char" => Self::new(1, signed),
            "int" | "signed" | "unsigned" => Self::new(4, signed),
            "size" | "ulong" | "uintptr" => Self::new(long_size, false),
            "gfp" | "uint" | "dev" => Self::new(4, false),
            name => {
                let (kind, bits) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
                let size = [1, 2, 4, 8]
                    .into_iter()
                    .find(|&n| bits.parse() == Ok(n * 8))?;
                let known = ["s", "int", "u", "uint", "le", "be"].contains(&kind);
                known.then(|| Self::new(size, matches!(kind, "s" | "int")))?
            }
        })
    }

    /// Cuts a value to this type, and extends it back to 64 bits.
    pub fn fit(self, value: u64) -> u64 {
        let spare = 64 - 8 * u32::from(self.size);
        match self.signed {
            true => ((value << spare) as i64 >> spare) as u64,
            false => value << spare >> spare,
        }
    }

    /// The type in which C computes with both.
    pub fn common(self, other: Self) -> Self {
        let rank = |kind: &Self| (kind.size, !kind.signed);
        let widest = [self, other, Self::INT].into_iter().max_by_key(rank);
        widest.map_or(self, |kind| Self::new(kind.size, kind.signed))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Operator {
    Mul, Div, Rem, Add, Sub, Shl, Shr, Less, LessEq, Greater, GreaterEq, Eq, NotEq,
    BitAnd, BitXor, BitOr, And, Or,
}

#[derive(Debug)]
pub struct Number {
    pub kind: IntType,
    pub form: NumberForm,
}

#[derive(Debug)]
pub enum NumberForm {
    Constant(u64),
    Element(FieldLayout, Box<Number>),
    Length(FieldLayout),
    Cast(Box<Number>),
    /// With the type that both operands take.
    Binary(Operator, IntType, Box<[Number; 2]>),
    Choice(Box<[Number; 3]>),
}

impl Number {
    pub fn constant(kind: IntType, value: u64) -> Self {
        let form = NumberForm::Constant(kind.fit(value));
        Self { kind, form }
    }

    pub fn as_constant(&self) -> Option<u64> {
        match self.form {
            NumberForm::Constant(value) => Some(value),
            _ => None,
        }
    }

    pub fn evaluate(&self, raw: &[u8]) -> Option<u64> {
        Some(self.kind.fit(match &self.form {
            NumberForm::Constant(value) => *value,
            NumberForm::Element(layout, index) => layout.element(raw, index.evaluate(raw)?)?,
            NumberForm::Length(layout) => layout.bytes(raw)?.len() as u64,
            NumberForm::Cast(operand) => operand.evaluate(raw)?,
            NumberForm::Choice(parts) => {
                parts[1 + usize::from(parts[0].evaluate(raw)? == 0)].evaluate(raw)?
            }
            NumberForm::Binary(operator, kind, operands) => {
                let left = kind.fit(operands[0].evaluate(raw)?);
                match (operator, left != 0) {
                    (Operator::And, false) => 0,
                    (Operator::Or, true) => 1,
                    _ => operator.apply(left, kind.fit(operands[1].evaluate(raw)?), kind.signed)?,
                }
            }
        }))
    }
}

impl Operator {
    fn apply(self, left: u64, right: u64, signed: bool) -> Option<u64> {
        let widen = |value: u64| match signed {
            true => i128::from(value as i64),
            false => i128::from(value),
        };
        let (a, b) = (widen(left), widen(right));
        Some(match self {
            Self::Mul => left.wrapping_mul(right),
            Self::Div => a.checked_div(b)? as u64,
            Self::Rem => a.checked_rem(b)? as u64,
            Self::Add => left.wrapping_add(right),
            Self::Sub => left.wrapping_sub(right),
            Self::Shl => left.unbounded_shl(right.min(64) as u32),
            Self::Shr => (a >> right.min(64)) as u64,
            Self::Less => (a < b).into(),
            Self::LessEq => (a <= b).into(),
            Self::Greater => (a > b).into(),
            Self::GreaterEq => (a >= b).into(),
            Self::Eq => (a == b).into(),
            Self::NotEq => (a != b).into(),
            Self::BitAnd => left & right,
            Self::BitXor => left ^ right,
            Self::BitOr => left | right,
            Self::And | Self::Or => (right != 0).into(),
        })
    }
}

pub type Table = Vec<(u64, Vec<u8>)>;

/// What `%s` can print.
#[derive(Debug)]
pub enum Text {
    Literal(Vec<u8>),
    Field(FieldLayout),
    /// The address of one of the kernel's constant strings.
    Address(Number),
    Choice(Number, Box<[Text; 2]>),
    Flags(Number, Vec<u8>, Table),
    Symbolic(Number, Table),
    /// With a length and a separator.
    Hex(FieldLayout, Number, &'static str),
    /// With a count and an element size.
    Array(FieldLayout, Number, Number),
    Bitmask(FieldLayout),
    CpuList(FieldLayout),
}

impl Text {
    pub fn write(&self, context: &Context, out: &mut Vec<u8>) -> Option<()> {
        let Context { raw, machine, .. } = *context;
        let count = |number: &Number| usize::try_from(number.evaluate(raw)?).ok();
        match self {
            Self::Literal(text) => out.extend_from_slice(text),
            Self::Field(layout) => out.extend_from_slice(until_nul(layout.bytes(raw)?)),
            Self::Address(address) => {
                let address = address.evaluate(raw)?;
                match machine.strings.get(&address) {
                    Some(text) => out.extend_from_slice(text),
                    None => write!(out, "{address:x}").ok()?,
                }
            }
            Self::Choice(condition, texts) => {
                texts[usize::from(condition.evaluate(raw)? == 0)].write(context, out)?;
            }
            Self::Flags(value, separator, table) => {
                write_flags(value.evaluate(raw)?, separator, table, out)?;
            }
            Self::Symbolic(number, table) => {
                let value = number.evaluate(raw)?;
                match table.iter().find(|entry| entry.0 == value) {
                    Some((_, name)) => out.extend_from_slice(name),
                    None => write!(
                        out,
                        "{:#x}",
                        IntType::new(number.kind.size, false).fit(value)
                    )
                    .ok()?,
                }
            }
            Self::Hex(layout, len, separator) => {
                let bytes = layout.bytes(raw)?.iter().take(count(len)?);
                join(bytes, separator, out, |out, byte| write!(out, "{byte:02x}"))?;
            }
            Self::Array(layout, len, size) => {
                let size = count(size).filter(|size| (1..=8).contains(size))?;
                let elements = layout.bytes(raw)?.chunks_exact(size).take(count(len)?);
                let elements = elements.map(|bytes| integer(bytes, machine.endian));
                out.push(b'{');
                join(elements, ",", out, |out, value| write!(out, "{value:#x}"))?;
                out.push(b'}');
            }
            Self::Bitmask(layout) => {
                let words = mask_words(layout.bytes(raw)?, machine).into_iter().rev();
                join(words, ",", out, |out, word| write!(out, "{word:08x}"))?;
            }
            Self::CpuList(layout) => {
                let words = mask_words(layout.bytes(raw)?, machine);
                let is_set = |&bit: &u32| words[bit as usize / 32] >> (bit % 32) & 1 != 0;
                let cpus: CpuSet = (0..words.len() as u32 * 32).filter(is_set).collect();
                write!(out, "{cpus}").ok()?;
            }
        }
        Some(())
    }
}

fn write_flags(mut value: u64, separator: &[u8], table: &Table, out: &mut Vec<u8>) -> Option<()> {
    let mut before: &[u8] = b"";
    for (mask, name) in table {
        if *mask != 0 && value & mask == *mask {
            value &= !mask;
            out.extend_from_slice(std::mem::replace(&mut before, separator));
            out.extend_from_slice(name);
        }
    }
    if value != 0 {
        out.extend_from_slice(before);
        write!(out, "{value:#x}").ok()?;
    }
    Some(())
}

/// An array of longs as 32-bit words, the lowest first.
fn mask_words(bytes: &[u8], machine: &Machine) -> Vec<u32> {
    let halves = |long: &[u8]| {
        let value = integer(long, machine.endian);
        [value as u32, (value >> 32) as u32]
            .into_iter()
            .take(long.len().div_ceil(4))
    };
    bytes
        .chunks(machine.long_size.into())
        .flat_map(halves)
        .collect()
}

pub fn join<T>(
    items: impl IntoIterator<Item = T>,
    separator: &str,
    out: &mut Vec<u8>,
    write: impl Fn(&mut Vec<u8>, T) -> std::io::Result<()>,
) -> Option<()> {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(separator.as_bytes());
        }
        write(out, item).ok()?;
    }
    Some(())
}
