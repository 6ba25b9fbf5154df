//! The text of locations. A stack's lines are formatted once for each location, then only copied.

use super::fields::{Field, Fields};
use crate::base::parallel;
use crate::profile::{Code, Frame, FunctionKind, LocationId};
use crate::views::text::{hex_column, write_hex};

const LOCATIONS_PER_JOB: usize = 4096;

/// How locations are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Style {
    pub fields: Fields,
    pub source_paths: bool,
}

/// For each location, its lines of a stack, with room for the address at the start of each.
pub(super) struct StackLines {
    pub style: Style,
    text: Vec<u8>,
    ends: Vec<usize>,
    /// Whether it has more than one frame.
    inlines: Vec<bool>,
}

impl StackLines {
    pub fn new(style: Style) -> Self {
        Self {
            style,
            text: Vec::new(),
            ends: vec![0],
            inlines: Vec::new(),
        }
    }

    /// Formats the locations that are new in `code`.
    pub fn catch_up(&mut self, code: &Code) {
        let (known, count) = (self.inlines.len(), code.location_count());
        let new = (known..count).map(|location| LocationId(location as u32));
        let pieces = parallel::map(new.len().div_ceil(LOCATIONS_PER_JOB), |job| {
            let (mut text, mut ends) = (Vec::new(), Vec::new());
            for location in new
                .clone()
                .skip(job * LOCATIONS_PER_JOB)
                .take(LOCATIONS_PER_JOB)
            {
                for frame in code.frames_at(location).map(|frame| code.frame(frame)) {
                    text.extend_from_slice(&[b'\t'; 17]);
                    self.style.write_names(code, frame, &mut text);
                    self.style.write_source(code, frame, &mut text);
                    text.push(b'\n');
                }
                ends.push(text.len());
            }
            (text, ends)
        });
        self.inlines
            .extend(new.map(|location| code.frames_at(location).len() > 1));
        for (text, ends) in pieces {
            self.ends
                .extend(ends.iter().map(|end| self.text.len() + end));
            self.text.extend(text);
        }
    }

    /// Brings these locations' text into the CPU's cache, with loads that can overlap.
    pub fn warm(&self, locations: impl Iterator<Item = LocationId>) {
        std::hint::black_box(locations.fold(0, |sum, location| {
            sum ^ self.text[self.ends[location.index() + 1] - 1]
        }));
    }

    #[inline]
    pub fn write(&self, location: LocationId, address: u64, out: &mut Vec<u8>) {
        let (mut line, column) = (out.len(), hex_column(address));
        out.extend_from_slice(
            &self.text[self.ends[location.index()]..self.ends[location.index() + 1]],
        );
        loop {
            out[line + 1..][..16].copy_from_slice(&column);
            // Names are escaped, so only the start of a frame's line is a tab.
            match self.inlines[location.index()]
                .then(|| memchr::memchr(b'\t', &out[line + 1..]))
                .flatten()
            {
                Some(distance) => line += 1 + distance,
                None => return,
            }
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
