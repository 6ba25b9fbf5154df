//! A compiled print format: literal text and conversions, each with its arguments.

use super::Machine;
use super::conversion::{Conversion, Spec};
use super::expression::Context;
use super::field::Field;
use super::lexer::{Token, split_list, tokens};
use super::parser::Parser;

const ARGUMENT_LIMIT: usize = 256;

#[derive(Debug)]
pub struct Template(Vec<Piece>);

#[derive(Debug)]
enum Piece {
    Literal(Vec<u8>),
    Conversion(Box<Conversion>),
}

impl Template {
    /// An argument that cannot be evaluated prints as `?`, provided that no field is lost by it.
    pub fn compile(print_format: &str, fields: &[Field], machine: &Machine) -> Option<Self> {
        let tokens = tokens(print_format)?;
        let list = Some(split_list(&tokens)).filter(|list| list.len() <= ARGUMENT_LIMIT)?;
        let compile = |tokens| Parser::compile(tokens, fields, machine.long_size);
        let format = compile(list[0])?.literal()?;
        let (mut format, mut arguments) = (&format[..], &list[1..]);
        let (mut pieces, mut shown, mut hidden) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(percent) = memchr::memchr(b'%', format) {
            let is_escaped = format.get(percent + 1) == Some(&b'%');
            pieces.push(Piece::Literal(
                format[..percent + usize::from(is_escaped)].to_vec(),
            ));
            format = &format[percent + 1 + usize::from(is_escaped)..];
            if is_escaped {
                continue;
            }
            let spec = Spec::take(&mut format, machine.long_size)?;
            let own = arguments.split_off(..spec.argument_count())?;
            let conversion = spec.bind(own.iter().map(|tokens| compile(tokens)));
            let mentioned = if conversion.is_some() {
                &mut shown
            } else {
                &mut hidden
            };
            mentioned.extend_from_slice(own);
            pieces.push(match conversion {
                Some(conversion) => Piece::Conversion(Box::new(conversion)),
                None => Piece::Literal(b"?".to_vec()),
            });
        }
        pieces.push(Piece::Literal(format.to_vec()));
        let mentions = |arguments: &[&[Token]], field: &Field| {
            arguments
                .iter()
                .any(|tokens| tokens.contains(&Token::Word(&field.name)))
        };
        let is_lost = |field| mentions(&hidden, field) && !mentions(&shown, field);
        (!fields.iter().any(is_lost)).then_some(Self(pieces))
    }

    pub fn write(&self, context: &Context, out: &mut Vec<u8>) -> Option<()> {
        for piece in &self.0 {
            match piece {
                Piece::Literal(text) => out.extend_from_slice(text),
                Piece::Conversion(conversion) => conversion.write(context, out)?,
            }
        }
        Some(())
    }

    /// Appends the word that follows `NAME=`. `None` if there is none, or it is not all conversions.
    pub fn write_value(&self, name: &str, context: &Context, out: &mut Vec<u8>) -> Option<()> {
        let prefix_after_name = |(index, piece): (usize, &'_ Piece)| {
            let Piece::Literal(text) = piece else {
                return None;
            };
            let word = text.rsplit(|byte| b" ,([".contains(byte)).next()?;
            let prefix = word.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?;
            matches!(prefix, b"" | b"0x").then_some((index, prefix.len()))
        };
        let (index, prefix) = self.0.iter().enumerate().find_map(prefix_after_name)?;
        out.extend_from_slice(&b"0x"[..prefix]);
        let start = out.len();
        for piece in &self.0[index + 1..] {
            match piece {
                Piece::Conversion(conversion) => conversion.write(context, out)?,
                Piece::Literal(text) if text.first().is_some_and(|it| b" ,)]".contains(it)) => {
                    break;
                }
                Piece::Literal(text) => text.is_empty().then_some(())?,
            }
        }
        (out.len() > start).then_some(())
    }
}
