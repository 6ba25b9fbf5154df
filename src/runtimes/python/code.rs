//! A code object's name, file and lines, as they were copied at the instant of a sample.

use super::layout::object;
use super::{Interpreter, lines};
use crate::base::{Name, Runtime, RuntimeFrame, RuntimeLocation};

#[derive(Debug)]
pub struct Code {
    /// Differs from that of any other code object.
    pub key: u64,
    pub first_line: u32,
    pub name: Object,
    pub file: Object,
    pub lines: Object,
}

/// A string or a `bytes`.
#[derive(Debug)]
pub enum Object {
    Copied {
        /// The bytes in each character.
        width: usize,
        data: Box<[u8]>,
        is_whole: bool,
    },
    /// The address of one that was not in memory.
    Absent(u64),
}

impl Object {
    /// Its width, its data, and whether that is whole. The standard library's frozen modules are in
    /// the interpreter's file, whose pages are not mapped until they are used.
    fn contents<'a>(
        &'a self,
        interpreter: &'a Interpreter,
        bias: u64,
        header: i16,
    ) -> Option<(usize, &'a [u8], bool)> {
        match *self {
            Self::Copied {
                width,
                ref data,
                is_whole,
            } => Some((width, data, is_whole)),
            Self::Absent(address) => {
                let (binary, address) = (&interpreter.binary, address.wrapping_sub(bias));
                let field = |offset: i16| binary.word_at(address.checked_add(offset as u64)?);
                let is_ascii = || Some(field(object::STATE)? as i32 & object::ASCII != 0);
                (header == object::BYTES_DATA || is_ascii()?).then_some(())?;
                let data = binary.bytes_at(address)?.get(header as usize..)?;
                Some((
                    1,
                    data.get(..usize::try_from(field(object::LENGTH)?).ok()?)?,
                    true,
                ))
            }
        }
    }

    fn text(&self, interpreter: &Interpreter, bias: u64) -> Option<Name> {
        let (width, data, is_whole) =
            self.contents(interpreter, bias, interpreter.layout.string_headers[0])?;
        let mut text = Vec::new();
        for unit in data.chunks_exact(Some(width).filter(|it| [1, 2, 4].contains(it))?) {
            let code = (unit.iter().rev()).fold(0, |code, &byte| code << 8 | u32::from(byte));
            match (char::from_u32(code), code) {
                // This is how Python keeps the bytes of a path that are not UTF-8.
                (None, 0xdc80..=0xdcff) => text.push(code as u8),
                (character, _) => {
                    let character = character.unwrap_or(char::REPLACEMENT_CHARACTER);
                    text.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
                }
            }
        }
        text.extend(if is_whole { "" } else { "..." }.as_bytes());
        Some(text[..].into())
    }
}

impl Code {
    /// Where a frame of this code was, given its instruction's `position`.
    pub fn location(
        &self,
        interpreter: &Interpreter,
        bias: u64,
        position: i32,
    ) -> Option<RuntimeLocation> {
        let (name, file) = (
            self.name.text(interpreter, bias)?,
            self.file.text(interpreter, bias)?,
        );
        let table = self.lines.contents(interpreter, bias, object::BYTES_DATA);
        let line = table.and_then(|(_, table, is_whole)| {
            lines::line(
                interpreter.layout.minor,
                table,
                is_whole,
                self.first_line,
                position,
            )
        });
        let object = if file.is_empty() {
            OBJECT.into()
        } else {
            file.clone()
        };
        Some(RuntimeLocation {
            runtime: Runtime::Python,
            object,
            frames: vec![RuntimeFrame {
                name,
                file,
                first_line: self.first_line,
                line: line.unwrap_or(0),
            }],
        })
    }
}

/// The "Shared Object" of what has no file.
pub(super) const OBJECT: &str = "[python]";
