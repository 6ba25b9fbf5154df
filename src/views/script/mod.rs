//! `script`: each sample as text, in time order.

mod extras;
mod fields;
mod frames;

use std::io::{self, Write};

pub use fields::FieldSpec;

use super::record_text::write_record;
use super::text::{display_width, pad, write_decimal, write_digits, write_hex, write_right};
use crate::base::{parallel, write_escaped};
use crate::format::{RawRecord, Sample};
use crate::profile::{CursorOptions, Granularity, Reader, SampleStep, Step, Steps, has_stacks};
use crate::symbols::Detail;
use extras::{Extras, RECORD_FIELDS, write_misc};
use fields::{Field, Fields};
use frames::{StackLines, Style};

/// Few enough that a piece of deep stacks stays in the CPU's cache.
const STEPS_PER_PIECE: usize = 192;

#[derive(Clone, Debug, Default)]
pub struct ScriptOptions {
    pub fields: Vec<FieldSpec>,
    pub hide_stacks: bool,
    pub inline: bool,
    pub nanoseconds: bool,
    /// Times count from the first sample.
    pub relative_time: bool,
    pub source_paths: bool,
}

pub struct Script {
    options: ScriptOptions,
    events: Vec<EventLines>,
    stack_lines: Vec<StackLines>,
    /// The time that is shown as zero, once known.
    origin: Option<u64>,
}

/// How one event's samples are written.
struct EventLines {
    style: Style,
    /// Padded to the longest name.
    name: Vec<u8>,
    /// An index into `stack_lines`, if stacks are shown.
    stacks: Option<usize>,
}

impl Script {
    pub fn new(reader: &Reader, options: ScriptOptions) -> Self {
        let origin = (!options.relative_time).then_some(0);
        let mut script = Self {
            options,
            events: Vec::new(),
            stack_lines: Vec::new(),
            origin,
        };
        script.learn_events(reader);
        script
    }

    /// Sets what the cursor must gather for the chosen fields.
    pub fn require(&self, cursor: &mut CursorOptions) {
        let any = |fields: &[Field]| {
            self.events
                .iter()
                .any(|event| event.style.fields.has_any(fields))
        };
        let has_branches = any(&[Field::Branches, Field::BranchSymbols, Field::BranchOffsets]);
        cursor.stacks = !self.stack_lines.is_empty();
        cursor.sample_records = any(RECORD_FIELDS);
        cursor.operands = any(&[Field::Addr, Field::BranchSymbols, Field::BranchOffsets])
            || has_branches && any(&[Field::Dso]);
        let named = any(&[Field::Symbol, Field::SourceLine, Field::BranchSymbols])
            || !cursor.filter.symbols.is_empty();
        let shows_inlined = cursor.stacks && any(&[Field::Symbol]);
        let inline = self.options.inline && (shows_inlined || !cursor.filter.symbols.is_empty());
        cursor.detail = named.then_some(Detail {
            inline,
            lines: any(&[Field::SourceLine]),
        });
        if named && !any(&[Field::SourceLine, Field::DsoOffset]) && cursor.filter.symbols.is_empty()
        {
            cursor.granularity = Granularity::Name;
        }
    }

    /// Whether a field shows the time of day, which needs the recording's clock reference.
    pub fn shows_time_of_day(&self) -> bool {
        self.events
            .iter()
            .any(|event| event.style.fields.has(Field::TimeOfDay))
    }

    pub fn write(
        &mut self,
        out: &mut (dyn Write + Send),
        reader: &Reader,
        steps: &Steps,
    ) -> io::Result<()> {
        if self.events.len() < reader.recording().events.len() {
            self.learn_events(reader);
        }
        self.stack_lines
            .iter_mut()
            .for_each(|lines| lines.catch_up(reader.code()));
        self.origin = self.origin.or_else(|| {
            steps
                .iter()
                .find(|step| step.sample().is_some())
                .map(|step| step.id().time)
        });
        let pieces = steps.len().div_ceil(STEPS_PER_PIECE);
        parallel::write_in_order(
            out,
            pieces,
            || (),
            |(), piece, text| {
                let steps = steps
                    .starting_at(piece * STEPS_PER_PIECE)
                    .take(STEPS_PER_PIECE);
                steps.for_each(|step| self.write_step(reader, &step, text));
            },
        )?;
        out.flush()
    }

    fn learn_events(&mut self, reader: &Reader) {
        let events = &reader.recording().events;
        let names: Vec<String> = (0..events.len())
            .map(|event| reader.event_name(event).to_string())
            .collect();
        let shown = names
            .iter()
            .zip(events.iter())
            .filter(|(_, event)| !event.attr.is_dummy());
        let width = shown
            .map(|(name, _)| display_width(name))
            .max()
            .unwrap_or(0);
        self.events.clear();
        for (event, name) in events.iter().zip(names) {
            let fields = Fields::choose(&event.attr, &self.options.fields);
            let style = Style {
                fields,
                source_paths: self.options.source_paths,
            };
            let shows_stacks =
                has_stacks(&event.attr) && fields.has(Field::Ip) && !self.options.hide_stacks;
            let stacks = shows_stacks.then(|| {
                self.stack_lines
                    .iter()
                    .position(|lines| lines.style == style)
                    .unwrap_or_else(|| {
                        self.stack_lines.push(StackLines::new(style));
                        self.stack_lines.len() - 1
                    })
            });
            let mut padded = Vec::new();
            write_right(&mut padded, &format!("{name}: "), width + 2);
            self.events.push(EventLines {
                style,
                name: padded,
                stacks,
            });
        }
    }

    fn write_step(&self, reader: &Reader, step: &Step, out: &mut Vec<u8>) {
        let recording = reader.recording();
        let raw = RawRecord::first(step.record(), recording.endian)
            .ok()
            .flatten();
        match (step.sample(), raw) {
            (Some(sample), _)
                if self.events[sample.event as usize].style.fields == Fields::default() => {}
            (Some(sample), _) => self.write_sample(reader, step, sample, raw, out),
            (None, Some(raw)) => {
                let event = &self.events[recording.events.event_of(raw).unwrap_or(0)];
                self.write_start(reader, event, step, Some(raw), out);
                write_record(out, raw);
            }
            (None, None) => {}
        }
    }

    /// Who, where and when.
    fn write_start(
        &self,
        reader: &Reader,
        event: &EventLines,
        step: &Step,
        raw: Option<RawRecord>,
        out: &mut Vec<u8>,
    ) {
        let (has, id) = (|field| event.style.fields.has(field), step.id());
        if has(Field::Comm) {
            match event.stacks {
                Some(_) => write_escaped(out, step.comm()),
                None => write_right(out, &step.comm().text(), 16),
            }
            out.push(b' ');
        }
        if has(Field::Pid) || has(Field::Tid) {
            write_decimal(out, if has(Field::Pid) { id.pid } else { id.tid } as i32, 7);
            if has(Field::Pid) && has(Field::Tid) {
                let end = out.len() + 8;
                out.push(b'/');
                write_decimal(out, id.tid as i32, 0);
                pad(out, end.saturating_sub(out.len()));
            }
            out.push(b' ');
        }
        if has(Field::Cpu) {
            out.push(b'[');
            write_digits(out, id.cpu.into(), 3);
            out.extend_from_slice(b"] ");
        }
        if let (true, Some(raw)) = (has(Field::Misc), raw) {
            write_misc(raw, out);
        }
        if let (true, Some(clock)) = (has(Field::TimeOfDay), reader.recording().features.clock) {
            let time = clock
                .wall_ns
                .wrapping_add(id.time.wrapping_sub(clock.clock_ns));
            out.extend_from_slice(
                crate::sys::clock::local_time(time / 1_000_000_000, c"%F %T").as_bytes(),
            );
            self.write_fraction(time, b" ", out);
        }
        if has(Field::Time) {
            let time = id.time.saturating_sub(self.origin.unwrap_or(u64::MAX));
            write_decimal(out, time / 1_000_000_000, 5);
            self.write_fraction(time, b": ", out);
        }
    }

    fn write_fraction(&self, time: u64, end: &[u8], out: &mut Vec<u8>) {
        let (unit, digits) = if self.options.nanoseconds {
            (1, 9)
        } else {
            (1000, 6)
        };
        out.push(b'.');
        write_digits(out, time % 1_000_000_000 / unit, digits);
        out.extend_from_slice(end);
    }

    fn write_sample(
        &self,
        reader: &Reader,
        step: &Step,
        sample: SampleStep,
        raw: Option<RawRecord>,
        out: &mut Vec<u8>,
    ) {
        let event = &self.events[sample.event as usize];
        let (style, attr) = (
            event.style,
            &reader.recording().events[sample.sampler as usize].attr,
        );
        self.write_start(reader, event, step, raw, out);
        if style.fields.has(Field::Period) {
            write_decimal(out, sample.period, 10);
            out.push(b' ');
        }
        if style.fields.has(Field::Event) {
            out.extend_from_slice(&event.name);
        }
        let decoded = raw.and_then(|raw| Sample::decode(raw, attr).ok());
        let extras = decoded.map(|sample| Extras {
            reader,
            style,
            step,
            attr,
            sample,
        });
        extras.iter().for_each(|extras| extras.write_before(out));
        if let Some(lines) = event.stacks.map(|index| &self.stack_lines[index]) {
            out.push(b'\n');
            for (location, &address) in step
                .locations()
                .zip(step.addresses())
                .skip(sample.walk.skid.into())
            {
                lines.write(location, address, out);
            }
        } else if style.fields.has(Field::Ip) {
            let frame = reader.code().own_frame(step.leaf());
            out.push(b' ');
            write_hex(out, sample.ip, 16);
            style.write_names(reader.code(), &frame, sample.ip, out);
            style.write_source(reader.code(), &frame, out);
        }
        extras.iter().for_each(|extras| extras.write_after(out));
        out.push(b'\n');
    }
}
