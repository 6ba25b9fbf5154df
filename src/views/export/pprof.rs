//! pprof's `profile.proto`. Messages written end to end read as one, so samples go out in pieces.

use std::io::{self, Write};

use prost::Message;

use crate::analysis::merged::{self, Kind, Merged};
use crate::base::Interner;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
    #[prost(int64, repeated, tag = "13")]
    comment: Vec<i64>,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Clone, Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "3")]
    memory_limit: u64,
    #[prost(int64, tag = "5")]
    filename: i64,
    #[prost(int64, tag = "6")]
    build_id: i64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_filenames: bool,
    #[prost(bool, tag = "9")]
    has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    has_inline_frames: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

/// It has no system name, which pprof would demangle, dropping what tells generic functions apart.
#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
}

struct Builder<'a> {
    merged: &'a Merged,
    profile: Profile,
    strings: Interner<String>,
    /// pprof gives a function one file, so each of ours is one of its for each file.
    functions: Interner<(u32, Option<u32>)>,
}

pub(super) fn write(out: &mut (dyn Write + Send), merged: &Merged) -> io::Result<()> {
    let mut builder = Builder {
        merged,
        profile: Profile::default(),
        strings: Interner::from_iter([String::new()]),
        functions: Interner::default(),
    };
    builder.describe();
    merged
        .objects
        .values()
        .for_each(|object| builder.add_mapping(object));
    merged
        .locations()
        .for_each(|location| builder.add_location(location));
    let labels: Vec<_> = merged
        .threads
        .iter()
        .map(|thread| builder.labels(thread))
        .collect();
    out.write_all(&builder.finish().encode_to_vec())?;
    super::write_stacks(out, merged, |index, bytes| {
        let stack = merged.stack(index);
        let sample = vec![Sample {
            location_id: stack
                .locations
                .iter()
                .rev()
                .map(|&at| u64::from(at) + 1)
                .collect(),
            value: vec![signed(stack.weight.samples), signed(stack.weight.period)],
            label: labels[stack.thread as usize].clone(),
        }];
        // A vector always has room.
        let _ = Profile {
            sample,
            ..Profile::default()
        }
        .encode(bytes);
    })
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

impl Builder<'_> {
    fn string(&mut self, text: impl ToString) -> i64 {
        self.strings.insert_full(text.to_string()).0 as i64
    }

    fn describe(&mut self) {
        let merged = self.merged;
        // Stores of profiles know these two by the names that Go gives them.
        let name = match &*merged.event.text() {
            name if ["cpu-clock", "task-clock", "on-cpu"]
                .iter()
                .any(|clock| name.starts_with(clock)) =>
            {
                self.string("cpu")
            }
            "wall-clock" => self.string("wall"),
            name => self.string(name),
        };
        let weight = ValueType {
            name,
            unit: self.string(merged.unit()),
        };
        let samples = ValueType {
            name: self.string("samples"),
            unit: self.string("count"),
        };
        let spans = merged
            .sources
            .iter()
            .map(|source| source.times.1 - source.times.0);
        let mut comment = vec![self.string(format_args!("event: {}", merged.event))];
        comment.extend(merged.losses().map(|line| self.string(line)));
        self.profile = Profile {
            sample_type: vec![samples, weight],
            period_type: Some(weight),
            period: signed(merged.total.period / merged.total.samples.max(1)),
            time_nanos: signed(
                merged
                    .sources
                    .iter()
                    .filter_map(|source| source.date)
                    .min()
                    .unwrap_or(0),
            ),
            duration_nanos: signed(spans.fold(0, u64::saturating_add)),
            comment,
            ..Profile::default()
        };
    }

    /// Every mapping starts at zero, so that addresses are offsets and hold on any machine.
    fn add_mapping(&mut self, object: &merged::Object) {
        let mapping = Mapping {
            id: self.profile.mapping.len() as u64 + 1,
            filename: self.string(&object.path),
            build_id: object.build_id.map_or(0, |id| self.string(id)),
            // Otherwise pprof looks for names in whatever file is now at that path.
            has_functions: true,
            ..Mapping::default()
        };
        self.profile.mapping.push(mapping);
    }

    fn add_location(&mut self, location: merged::Location) {
        let mapping = &mut self.profile.mapping[location.object as usize];
        mapping.memory_limit = mapping.memory_limit.max(location.offset.saturating_add(1));
        let lines = location.frames().rev().map(|frame| {
            let (file, line) = frame.source.unzip();
            mapping.has_filenames |= file.is_some();
            mapping.has_line_numbers |= line.is_some();
            mapping.has_inline_frames |=
                self.merged.functions[frame.function as usize].kind == Kind::Inlined;
            Line {
                function_id: self.functions.insert_full((frame.function, file)).0 as u64 + 1,
                line: line.unwrap_or(0).into(),
            }
        });
        let line = lines.collect();
        self.profile.location.push(Location {
            id: self.profile.location.len() as u64 + 1,
            mapping_id: u64::from(location.object) + 1,
            address: location.offset,
            line,
        });
    }

    /// All are text, since stores drop numeric labels and pprof sums them.
    fn labels(&mut self, thread: &merged::Thread) -> Vec<Label> {
        let host = self.merged.sources[thread.source as usize].host.as_ref();
        let labels = [
            ("comm", thread.comm.to_string()),
            ("pid", (thread.pid as i32).to_string()),
            ("tid", (thread.tid as i32).to_string()),
        ];
        let labels = labels
            .into_iter()
            .chain(host.map(|host| ("host", host.to_string())));
        labels
            .map(|(key, text)| Label {
                key: self.string(key),
                text: self.string(text),
            })
            .collect()
    }

    fn finish(mut self) -> Profile {
        let merged = self.merged;
        for (id, (function, file)) in (1..).zip(std::mem::take(&mut self.functions)) {
            let name = self.string(&merged.functions[function as usize].name);
            let filename = file.map_or(0, |file| self.string(&merged.files[file as usize]));
            self.profile.function.push(Function { id, name, filename });
        }
        // pprof takes the first mapping for the program's.
        self.profile.mapping.sort_by_key(|mapping| {
            let name = merged.objects[mapping.id as usize - 1].name.text();
            name.starts_with('[') || name.contains(".so")
        });
        Profile {
            string_table: self.strings.into_iter().collect(),
            ..self.profile
        }
    }
}
