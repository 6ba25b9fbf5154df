//! The text of locations. A stack's lines are formatted once for each frame, then only copied.

use super::fields::{Field, Fields};
use crate::base::parallel;
use crate::profile::{Code, Frame, FrameId, FunctionKind, LocationId};
use crate::views::text::{hex_column, write_hex};

const FRAMES_PER_JOB: usize = 4096;

/// How locations are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Style {
    pub fields: Fields,
    pub source_paths: bool,
}

/// For each frame, its line of a stack after the address.
pub(super) struct StackLines {
    pub style: Style,
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl StackLines {
    pub fn new(style: Style) -> Self {
        Self {
            style,
            text: Vec::new(),
            ends: vec![0],
        }
    }

    /// Formats the frames that are new in `code`.
    pub fn catch_up(&mut self, code: &Code) {
        let (known, count) = (self.ends.len() - 1, code.frame_count());
        let pieces = parallel::map((count - known).div_ceil(FRAMES_PER_JOB), |job| {
            let (mut text, mut ends) = (Vec::new(), Vec::new());
            for frame in (known + job * FRAMES_PER_JOB..count).take(FRAMES_PER_JOB) {
                let frame = code.frame(FrameId(frame as u32));
                self.style.write_names(code, frame, &mut text);
                self.style.write_source(code, frame, &mut text);
                text.push(b'\n');
                ends.push(text.len());
            }
            (text, ends)
        });
        for (text, ends) in pieces {
            self.ends
                .extend(ends.iter().map(|end| self.text.len() + end));
            self.text.extend(text);
        }
    }

    #[inline]
    pub fn write(&self, code: &Code, location: LocationId, address: u64, out: &mut Vec<u8>) {
        let mut start = [b'\t'; 17];
        start[1..].copy_from_slice(&hex_column(address));
        for frame in code.frames_at(location) {
            out.extend_from_slice(&start);
            out.extend_from_slice(
                &self.text[self.ends[frame.index()]..self.ends[frame.index() + 1]],
            );
        }
    }
}

impl Style {
    /// ` symbol+0xoffset (object)`, as far as the fields ask.
    pub fn write_names(&self, code: &Code, frame: &Frame, out: &mut Vec<u8>) {
        if self.fields.has(Field::Symbol) {
            out.push(b' ');
            write_symbol(code, frame, self.fields.has(Field::SymbolOffset), out);
        }
        match code.function(frame.function).kind {
            FunctionKind::Inlined => out.extend_from_slice(b" (inlined)"),
            _ => self.write_object(code, frame.location, out),
        }
    }

    pub fn write_object(&self, code: &Code, location: LocationId, out: &mut Vec<u8>) {
        if !self.fields.has_any(&[Field::Dso, Field::DsoOffset]) {
            return;
        }
        let location = code.location(location);
        let key = &code.object(location.object).key;
        out.extend_from_slice(b" (");
        out.extend_from_slice(key.path.text().as_bytes());
        if self.fields.has(Field::DsoOffset) && !key.is_kernel_side() {
            out.extend_from_slice(b"+0x");
            write_hex(out, location.offset, 0);
        }
        out.push(b')');
    }

    /// The source line, on a line of its own that is left open.
    pub fn write_source(&self, code: &Code, frame: &Frame, out: &mut Vec<u8>) {
        if !self.fields.has(Field::SourceLine) {
            return;
        }
        let location = code.location(frame.location);
        let text = match frame.source {
            Some(source) => code.line(source, self.source_paths),
            None => format!(
                "{}[{:x}]",
                code.dso(code.object(location.object).dso),
                location.offset
            ),
        };
        out.extend_from_slice(b"\n  ");
        out.extend_from_slice(text.as_bytes());
    }
}

pub(super) fn write_symbol(code: &Code, frame: &Frame, with_offset: bool, out: &mut Vec<u8>) {
    let function = code.function(frame.function);
    if function.is_unnamed() {
        return out.extend_from_slice(b"[unknown]");
    }
    out.extend_from_slice(function.text().as_bytes());
    if with_offset && function.kind != FunctionKind::Cut {
        out.extend_from_slice(b"+0x");
        write_hex(
            out,
            code.location(frame.location)
                .offset
                .wrapping_sub(code.function_at(frame.location).start),
            0,
        );
    }
}
