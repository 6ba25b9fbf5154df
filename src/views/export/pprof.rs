//! pprof's `profile.proto`. Messages written end to end read as one, so samples go out in pieces.

use std::io::{self, Write};

use prost::Message;

use super::STACKS_PER_PIECE;
use crate::base::{Interner, Name, parallel};
use crate::model::{FunctionId, LocationId, Object, Source};
use crate::profile::proto::{
    EVENT_COMMENT, Function, Label, Line, Location, Mapping, Profile, Sample, ValueType,
};
use crate::views::notices::losses;
use crate::views::stacks::{Kind, Stacks, Thread};
use crate::views::units::samples_noun;

struct Builder<'a> {
    stacks: &'a Stacks<'a>,
    profile: Profile,
    strings: Interner<String>,
    /// pprof gives a function one file, so each of ours is one of its for each file.
    functions: Interner<(FunctionId, Option<&'a Name>)>,
}

pub(super) fn write(out: &mut (dyn Write + Send), stacks: &Stacks) -> io::Result<()> {
    let mut builder = Builder {
        stacks,
        profile: Profile::default(),
        strings: Interner::from_iter([String::new()]),
        functions: Interner::default(),
    };
    builder.describe();
    let (code, count) = (stacks.code, stacks.event.entries().len());
    code.objects().iter().for_each(|it| builder.add_mapping(it));
    code.location_ids().for_each(|it| builder.add_location(it));
    let labels = Vec::from_iter(stacks.threads.iter().map(|it| builder.labels(it)));
    out.write_all(&builder.finish().encode_to_vec())?;
    let sample = |index| {
        let entry = stacks.event.entry(index);
        Sample {
            location_id: entry
                .locations(code)
                .map(|at| u64::from(at.0) + 1)
                .collect(),
            value: vec![signed(entry.weight.samples), signed(entry.weight.period)],
            label: labels[stacks.thread_of[index] as usize].clone(),
        }
    };
    parallel::write_in_order(
        out,
        count.div_ceil(STACKS_PER_PIECE),
        || (),
        |(), piece, bytes| {
            let indexes = (piece * STACKS_PER_PIECE..count).take(STACKS_PER_PIECE);
            let sample = indexes.map(sample).collect();
            // A vector always has room.
            let _ = Profile {
                sample,
                ..Profile::default()
            }
            .encode(bytes);
        },
    )
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

impl Builder<'_> {
    fn string(&mut self, text: impl ToString) -> i64 {
        self.strings.insert_full(text.to_string()).0 as i64
    }

    fn describe(&mut self) {
        let (event, sources) = (self.stacks.event, &self.stacks.profile.sources);
        let (title, clocks) = (event.title(), ["cpu-clock", "task-clock", "on-cpu"]);
        // Stores of profiles know these two by the names that Go gives them.
        let name = match &*title.text() {
            name if clocks.iter().any(|clock| name.starts_with(clock)) => self.string("cpu"),
            "wall-clock" => self.string("wall"),
            name => self.string(name),
        };
        let weight = ValueType {
            name,
            unit: self.string(event.unit().name()),
        };
        // A reader must not take a count of stacks for one of samples.
        let counted = samples_noun(self.stacks.profile, ["samples", "stacks"]);
        let samples = ValueType {
            name: self.string(counted),
            unit: self.string("count"),
        };
        let spans = sources.iter().map(|it| it.times().1 - it.times().0);
        let mut comment = vec![self.string(format_args!("{EVENT_COMMENT}{title}"))];
        comment.extend(losses(sources).iter().map(|line| self.string(line)));
        self.profile = Profile {
            sample_type: vec![samples, weight],
            period_type: Some(weight),
            period: signed(event.total.period / event.total.samples.max(1)),
            time_nanos: signed(sources.iter().filter_map(Source::date).min().unwrap_or(0)),
            duration_nanos: signed(spans.fold(0, u64::saturating_add)),
            comment,
            ..Profile::default()
        };
    }

    /// Every mapping starts at zero, so that addresses are offsets and hold on any machine.
    fn add_mapping(&mut self, object: &Object) {
        let mapping = Mapping {
            id: self.profile.mapping.len() as u64 + 1,
            filename: self.string(&object.key.path),
            build_id: object.build_id().map_or(0, |id| self.string(id)),
            // Otherwise pprof looks for names in whatever file is now at that path.
            has_functions: true,
            ..Mapping::default()
        };
        self.profile.mapping.push(mapping);
    }

    fn add_location(&mut self, id: LocationId) {
        let (code, at) = (self.stacks.code, self.stacks.code.address(id));
        let mapping = &mut self.profile.mapping[at.object.index()];
        mapping.memory_limit = mapping.memory_limit.max(at.offset.saturating_add(1));
        let lines = code.frames_of(id).iter().map(|frame| {
            let file = frame.source.map(|at| code.file(at));
            mapping.has_filenames |= file.is_some();
            mapping.has_line_numbers |= file.is_some();
            mapping.has_inline_frames |= self.stacks.kind(frame.function) == Kind::Inlined;
            Line {
                function_id: self.functions.insert_full((frame.function, file)).0 as u64 + 1,
                line: frame.source.map_or(0, |at| at.line.into()),
            }
        });
        let line = lines.collect();
        self.profile.location.push(Location {
            id: u64::from(id.0) + 1,
            mapping_id: u64::from(at.object.0) + 1,
            address: at.offset,
            line,
        });
    }

    /// All are text, since stores drop numeric labels and pprof sums them.
    fn labels(&mut self, thread: &Thread) -> Vec<Label> {
        let features = &self.stacks.profile.sources[thread.source]
            .recording
            .features;
        let labels = [
            ("comm", thread.comm.map(Name::to_string)),
            ("pid", thread.pid.map(|id| id.to_string())),
            ("tid", thread.tid.map(|id| id.to_string())),
            ("host", features.hostname.as_ref().map(Name::to_string)),
        ];
        let known = labels
            .into_iter()
            .filter_map(|(key, text)| Some((key, text?)));
        let label = |(key, text)| Label {
            key: self.string(key),
            text: self.string(text),
            number: 0,
        };
        known.map(label).collect()
    }

    fn finish(mut self) -> Profile {
        let code = self.stacks.code;
        for (id, (function, file)) in (1..).zip(std::mem::take(&mut self.functions)) {
            let name = self.string(code.function(function).text());
            let filename = file.map_or(0, |file| self.string(file));
            // pprof would demangle a system name, and drop what tells generic functions apart.
            self.profile.function.push(Function {
                id,
                name,
                system_name: 0,
                filename,
            });
        }
        // pprof takes the first mapping for the program's.
        self.profile.mapping.sort_by_key(|mapping| {
            let name = code.objects()[mapping.id as usize - 1].name.text();
            name.starts_with('[') || name.contains(".so")
        });
        let string_table = self.strings.into_iter().map(String::into_bytes).collect();
        Profile {
            string_table,
            ..self.profile
        }
    }
}
