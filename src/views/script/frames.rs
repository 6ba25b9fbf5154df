//! The text of locations. A stack's lines are formatted once for each location, then only copied.

use super::fields::{Field, Fields};
use crate::base::parallel;
use crate::model::{Address, Frame, FrameTable, FunctionKind, LocationId};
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
    ranges: Vec<LineRange>,
}

/// Where a location's lines are in the text.
#[derive(Clone, Copy)]
struct LineRange {
    start: usize,
    len: u32,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    Plain,
    /// It has several frames.
    Inlined,
    /// It is a span, whose addresses differ in their offsets from the function's start.
    Span {
        /// Where in its text those digits go.
        gap: u32,
        /// The low bits of its offset in the object, and its own offset in the function.
        span: u16,
        depth: u64,
    },
}

impl StackLines {
    pub fn new(style: Style) -> Self {
        Self {
            style,
            text: Vec::new(),
            ranges: Vec::new(),
        }
    }

    /// Formats the locations that are new in `code`.
    pub fn catch_up(&mut self, code: &FrameTable) {
        let new = (self.ranges.len()..code.location_count()).map(|index| LocationId(index as u32));
        let pieces = parallel::map(new.len().div_ceil(LOCATIONS_PER_JOB), |job| {
            let mut text = Vec::new();
            let locations = new
                .clone()
                .skip(job * LOCATIONS_PER_JOB)
                .take(LOCATIONS_PER_JOB);
            let ranges: Vec<_> = locations
                .map(|id| self.format(code, id, &mut text))
                .collect();
            (text, ranges)
        });
        for (text, ranges) in pieces {
            self.ranges
                .extend(ranges.into_iter().map(|range| LineRange {
                    start: self.text.len() + range.start,
                    ..range
                }));
            self.text.extend(text);
        }
    }

    fn format(&self, code: &FrameTable, id: LocationId, text: &mut Vec<u8>) -> LineRange {
        let (start, location, frames) = (text.len(), code.address(id), code.frames_at(id));
        // A filter may have had inlined functions looked up that there is no field to show.
        let (mut form, count) = match frames.len() {
            count @ 2.. if self.style.fields.has(Field::Symbol) => (Form::Inlined, count),
            _ => (Form::Plain, 1),
        };
        let own = code.own_frame(id);
        for frame in frames.take(count).map(|frame| code.frame(frame)) {
            let frame = if count == 1 { &own } else { frame };
            text.extend_from_slice(&[b'\t'; 17]);
            self.style
                .write_names_around(code, frame, text, |text, from| match location.is_span {
                    true => {
                        form = Form::Span {
                            gap: (text.len() - start) as u32,
                            span: location.offset as u16,
                            depth: location.offset.wrapping_sub(from),
                        }
                    }
                    false => distance_to(location.offset)(text, from),
                });
            self.style.write_source(code, frame, text);
            text.push(b'\n');
        }
        let len = (text.len() - start) as u32;
        LineRange { start, len, form }
    }

    #[inline]
    pub fn write(&self, location: LocationId, address: u64, out: &mut Vec<u8>) {
        let LineRange { start, len, form } = self.ranges[location.index()];
        let (text, column) = (&self.text[start..], hex_column(address));
        let mut line = out.len();
        if let Form::Span { gap, span, depth } = form {
            out.extend_from_slice(&text[..gap as usize]);
            write_hex(
                out,
                depth.wrapping_add(Address::distance_in_span(span.into(), address)),
                0,
            );
            out.extend_from_slice(&text[gap as usize..len as usize]);
        } else {
            out.extend_from_slice(&text[..len as usize]);
        }
        loop {
            out[line + 1..][..16].copy_from_slice(&column);
            // Names are escaped, so only the start of a frame's line is a tab.
            let next =
                matches!(form, Form::Inlined).then(|| memchr::memchr(b'\t', &out[line + 1..]));
            match next.flatten() {
                Some(distance) => line += 1 + distance,
                None => return,
            }
        }
    }
}

impl Style {
    /// ` symbol+0xoffset (object)`, as far as the fields ask. `address` is the run-time one.
    pub fn write_names(&self, code: &FrameTable, frame: &Frame, address: u64, out: &mut Vec<u8>) {
        let offset = code.address(frame.location).offset_of(address);
        self.write_names_around(code, frame, out, distance_to(offset));
    }

    /// The same, with the digits of the offset left to `digits`, which gets the function's start.
    fn write_names_around(
        &self,
        code: &FrameTable,
        frame: &Frame,
        out: &mut Vec<u8>,
        digits: impl FnOnce(&mut Vec<u8>, u64),
    ) {
        if self.fields.has(Field::Symbol) {
            out.push(b' ');
            let digits = self.fields.has(Field::SymbolOffset).then_some(digits);
            write_function(code, frame, out, digits);
        }
        match code.function(frame.function).kind {
            FunctionKind::Inlined => out.extend_from_slice(b" (inlined)"),
            _ => self.write_object(code, frame.location, out),
        }
    }

    pub fn write_object(&self, code: &FrameTable, location: LocationId, out: &mut Vec<u8>) {
        if !self.fields.has_any(&[Field::Dso, Field::DsoOffset]) {
            return;
        }
        let location = code.address(location);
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
    pub fn write_source(&self, code: &FrameTable, frame: &Frame, out: &mut Vec<u8>) {
        if !self.fields.has(Field::SourceLine) {
            return;
        }
        let location = code.address(frame.location);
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

/// The name, and with `digits` an offset from the start that they are given.
fn write_function(
    code: &FrameTable,
    frame: &Frame,
    out: &mut Vec<u8>,
    digits: Option<impl FnOnce(&mut Vec<u8>, u64)>,
) {
    let function = code.function(frame.function);
    if function.is_unnamed() {
        return out.extend_from_slice(b"[unknown]");
    }
    function.write_text(out);
    let has_offsets = function.kind != FunctionKind::Cut && code.runtime_of(function).is_none();
    if let Some(digits) = digits.filter(|_| has_offsets) {
        out.extend_from_slice(b"+0x");
        digits(out, code.function_at(frame.location).start);
    }
}

/// `symbol+0xoffset` of a location that is one address.
pub(super) fn write_symbol(code: &FrameTable, id: LocationId, out: &mut Vec<u8>) {
    let digits = distance_to(code.address(id).offset);
    write_function(code, &code.own_frame(id), out, Some(digits));
}

fn distance_to(offset: u64) -> impl FnOnce(&mut Vec<u8>, u64) {
    move |out, start| write_hex(out, offset.wrapping_sub(start), 0)
}
