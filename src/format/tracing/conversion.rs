//! One `%` conversion of the kernel's printf.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::expression::{Context, IntType, Number, Text, join};
use super::field::{FieldLayout, integer};
use super::parser::Value;

const WIDTH_LIMIT: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Amount {
    Fixed(u64),
    /// `*`
    Argument,
}

/// What stands between the `%` and the end of a conversion.
#[derive(Debug)]
pub struct Spec {
    flags: Vec<u8>,
    width: Option<Amount>,
    precision: Option<Amount>,
    size: u8,
    letter: u8,
    /// The letters after `%p`.
    extension: Vec<u8>,
}

#[derive(Debug)]
pub struct Conversion {
    spec: Spec,
    width: Option<Number>,
    precision: Option<Number>,
    operand: Operand,
}

#[derive(Debug)]
enum Operand {
    Integer(Number),
    Character(Number),
    Address(Number),
    Text(Text),
    /// The bytes that a `%p` extension prints.
    Pointee(FieldLayout),
}

fn take_while<'a>(format: &mut &'a [u8], belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *format) = format.split_at(format.iter().take_while(|byte| belongs(byte)).count());
    taken
}

fn take_byte(format: &mut &[u8], byte: u8) -> bool {
    format.first() == Some(&byte) && format.split_off_first().is_some()
}

fn take_amount(format: &mut &[u8]) -> Option<Amount> {
    if take_byte(format, b'*') {
        return Some(Amount::Argument);
    }
    let digits = str::from_utf8(take_while(format, u8::is_ascii_digit)).ok()?;
    digits.parse().ok().map(Amount::Fixed)
}

impl Spec {
    pub fn take(format: &mut &[u8], long_size: u8) -> Option<Self> {
        let mut flags = take_while(format, |byte| b"-+ #0".contains(byte)).to_vec();
        flags.sort();
        flags.dedup();
        let width = take_amount(format);
        let precision =
            take_byte(format, b'.').then(|| take_amount(format).unwrap_or(Amount::Fixed(0)));
        let size = match take_while(format, |byte| b"hlLzZtj".contains(byte)) {
            b"" => 4,
            b"hh" => 1,
            b"h" => 2,
            b"ll" | b"L" | b"j" => 8,
            _ => long_size,
        };
        let letter = *format.split_off_first()?;
        let extension = take_while(format, |byte| {
            letter == b'p' && byte.is_ascii_alphanumeric()
        });
        let extension = extension.to_vec();
        Some(Self {
            flags,
            width,
            precision,
            size,
            letter,
            extension,
        })
    }

    pub fn argument_count(&self) -> usize {
        let amounts = [self.width, self.precision].into_iter();
        1 + amounts
            .filter(|&amount| amount == Some(Amount::Argument))
            .count()
    }

    pub fn bind(self, mut arguments: impl Iterator<Item = Option<Value>>) -> Option<Conversion> {
        let mut amount = |amount| match amount {
            None => Some(None),
            Some(Amount::Fixed(value)) => Some(Some(Number::constant(IntType::INT, value))),
            Some(Amount::Argument) => arguments.next()??.number().map(Some),
        };
        let (mut width, precision) = (amount(self.width)?, amount(self.precision)?);
        let value = arguments.next()??;
        let operand = match (self.letter, &self.extension[..]) {
            (b'd' | b'i' | b'u' | b'x' | b'X' | b'o', _) => Operand::Integer(value.number()?),
            (b'c', _) => Operand::Character(value.number()?),
            (b's', _) => Operand::Text(value.text()),
            // For these two the width is the operand's size.
            (b'p', b"b") => width
                .take()
                .and(value.layout())
                .map(Text::Bitmask)
                .map(Operand::Text)?,
            (b'p', b"bl") => width
                .take()
                .and(value.layout())
                .map(Text::CpuList)
                .map(Operand::Text)?,
            (b'p', [b'h', ..]) => Operand::Text(Text::Hex(value.layout()?, width.take()?, " ")),
            (b'p', [b'I' | b'i' | b'M' | b'm' | b'U', ..]) => Operand::Pointee(value.layout()?),
            (b'p', _) => Operand::Address(value.number()?),
            _ => return None,
        };
        Some(Conversion {
            spec: self,
            width,
            precision,
            operand,
        })
    }

    fn has(&self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }
}

impl Conversion {
    pub fn write(&self, context: &Context, out: &mut Vec<u8>) -> Option<()> {
        let (raw, spec) = (context.raw, &self.spec);
        let amount = |amount: &Option<Number>| amount.as_ref()?.evaluate(raw);
        let width = amount(&self.width).unwrap_or(0).min(WIDTH_LIMIT) as usize;
        let precision = amount(&self.precision);
        let start = out.len();
        match &self.operand {
            Operand::Integer(number) => {
                let digits_at = write_integer(spec, number.evaluate(raw)?, out)?;
                let end = match precision {
                    Some(digits) => digits_at + digits.min(WIDTH_LIMIT) as usize,
                    None if spec.has(b'0') && !spec.has(b'-') => start + width,
                    None => 0,
                };
                pad(out, digits_at, end, b'0');
            }
            Operand::Character(number) => {
                out.extend(Some(number.evaluate(raw)? as u8).filter(|&c| c != 0))
            }
            Operand::Address(number) => {
                write_address(&spec.extension, number.evaluate(raw)?, context, out)?
            }
            Operand::Pointee(layout) => {
                write_pointee(&spec.extension, layout.bytes(raw)?, context, out)?
            }
            Operand::Text(text) => {
                text.write(context, out)?;
                out.truncate(
                    start.saturating_add(precision.map_or(usize::MAX, |len| len as usize)),
                );
            }
        }
        let at = if spec.has(b'-') { out.len() } else { start };
        pad(out, at, start + width, b' ');
        Some(())
    }
}

/// Inserts `filler` at `at` until `out` is `len` long.
fn pad(out: &mut Vec<u8>, at: usize, len: usize, filler: u8) {
    if let Some(missing @ 1..) = len.checked_sub(out.len()) {
        out.splice(at..at, std::iter::repeat_n(filler, missing));
    }
}

/// Returns where the digits begin, after any sign or prefix.
fn write_integer(spec: &Spec, value: u64, out: &mut Vec<u8>) -> Option<usize> {
    let signed = matches!(spec.letter, b'd' | b'i');
    let mut value = IntType::new(spec.size, signed).fit(value);
    let prefix = match spec.letter {
        _ if signed && (value as i64) < 0 => {
            value = value.wrapping_neg();
            "-"
        }
        _ if signed && spec.has(b'+') => "+",
        _ if signed && spec.has(b' ') => " ",
        _ if value == 0 || !spec.has(b'#') => "",
        b'x' => "0x",
        b'X' => "0X",
        b'o' => "0",
        _ => "",
    };
    out.extend_from_slice(prefix.as_bytes());
    let digits_at = out.len();
    match spec.letter {
        b'x' => write!(out, "{value:x}").ok()?,
        b'X' => write!(out, "{value:X}").ok()?,
        b'o' => write!(out, "{value:o}").ok()?,
        _ => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
    }
    Some(digits_at)
}

fn write_address(
    extension: &[u8],
    address: u64,
    context: &Context,
    out: &mut Vec<u8>,
) -> Option<()> {
    let letter = extension.first().copied().unwrap_or(b'p');
    let symbol = b"sSfFB"
        .contains(&letter)
        .then(|| (context.symbols)(address));
    match symbol.flatten() {
        Some((name, offset)) => {
            out.extend_from_slice(&name);
            if letter.is_ascii_uppercase() {
                write!(out, "+{offset:#x}").ok()?;
            }
        }
        None if address == 0 && extension.is_empty() => out.extend_from_slice(b"(nil)"),
        None => write!(out, "{address:#x}").ok()?,
    }
    Some(())
}

/// Network addresses and UUIDs.
fn write_pointee(
    extension: &[u8],
    bytes: &[u8],
    context: &Context,
    out: &mut Vec<u8>,
) -> Option<()> {
    let hex =
        |out: &mut Vec<u8>, bytes: &[u8]| bytes.iter().try_for_each(|b| write!(out, "{b:02x}"));
    match extension {
        [_, b'4', order @ ..] => {
            let mut octets = *bytes.first_chunk::<4>()?;
            match order {
                b"l" => octets.reverse(),
                b"h" => octets = (integer(&octets, context.machine.endian) as u32).to_be_bytes(),
                _ => {}
            }
            write!(out, "{}", Ipv4Addr::from(octets)).ok()
        }
        [_, b'6', b'c'] => write!(out, "{}", Ipv6Addr::from(*bytes.first_chunk::<16>()?)).ok(),
        [_, b'6'] => join(bytes.get(..16)?.chunks(2), ":", out, hex),
        [_, b'S', options @ ..] => write_socket(options, bytes, context, out),
        b"M" => join(bytes.get(..6)?.chunks(1), ":", out, hex),
        b"m" => hex(out, bytes.get(..6)?).ok(),
        [b'U', order @ ..] => {
            let mut uuid = *bytes.first_chunk::<16>()?;
            let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
            if order.eq_ignore_ascii_case(b"l") {
                groups[..3]
                    .iter()
                    .for_each(|group| uuid[group.clone()].reverse());
            }
            join(groups.map(|group| &uuid[group]), "-", out, hex)
        }
        _ => None,
    }
}

/// A `sockaddr_in` or `sockaddr_in6`, with its port if the options hold `p`.
fn write_socket(options: &[u8], bytes: &[u8], context: &Context, out: &mut Vec<u8>) -> Option<()> {
    const INET: u64 = 2;
    const INET6: u64 = 10;
    let port = u16::from_be_bytes(*bytes.get(2..)?.first_chunk()?);
    let address: std::net::IpAddr = match integer(&bytes[..2], context.machine.endian) {
        INET => (*bytes.get(4..)?.first_chunk::<4>()?).into(),
        INET6 => (*bytes.get(8..)?.first_chunk::<16>()?).into(),
        _ => return write!(out, "(no address)").ok(),
    };
    match options.contains(&b'p') {
        true => write!(out, "{}", std::net::SocketAddr::new(address, port)).ok(),
        false => write!(out, "{address}").ok(),
    }
}
