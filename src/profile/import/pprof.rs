//! Reads one value of a pprof file.

use prost::Message;
use rustc_hash::FxHashMap;

use super::builder::{Builder, mode};
use super::{ImportError, proto};
use crate::base::{BuildId, Identity, Interner, Name, ObjectId, ObjectKey, ObjectKind};
use crate::format::ClockReference;
use crate::model::{Address, Function, FunctionKind, Location, LocationId, Notice, Profile};
use crate::model::{SourceLine, Unit, Weight};
use crate::profile::query::Measure;
use crate::session::{Objects, Recording};

/// The tables that locations refer to, by id.
struct Tables<'a> {
    file: &'a proto::Profile,
    mappings: FxHashMap<u64, (&'a proto::Mapping, ObjectId)>,
    functions: FxHashMap<u64, &'a proto::Function>,
}

/// Whether the first byte is the key of one of a profile's fields. Each has an empty string.
pub fn starts(head: &[u8]) -> bool {
    let is_key =
        |key: &u8| matches!((key >> 3, key & 7), (1..=6 | 11 | 13, 2) | (7..=10 | 12..=15, 0));
    head.first().is_some_and(is_key) && head.iter().any(|&byte| byte < b'\t')
}

pub fn decode(bytes: &[u8], recording: &mut Recording) -> Result<proto::Profile, ImportError> {
    let file = proto::Profile::decode(bytes).or(Err(ImportError::BadPprof(
        "it is cut short, or in another format",
    )))?;
    if file.sample_type.is_empty() || file.string_table.is_empty() {
        return Err(ImportError::BadPprof(
            "it lacks its sample types or its strings",
        ));
    }
    let sample_types = file.sample_type.iter().flat_map(|it| [it.name, it.unit]);
    let labels = file
        .sample
        .iter()
        .flat_map(|it| &it.label)
        .flat_map(|it| [it.key, it.text]);
    let mappings = file
        .mapping
        .iter()
        .flat_map(|it| [it.filename, it.build_id]);
    let functions = file
        .function
        .iter()
        .flat_map(|it| [it.name, it.system_name, it.filename]);
    let mut strings = sample_types.chain(labels).chain(mappings).chain(functions);
    if strings.any(|index| index as usize >= file.string_table.len()) {
        return Err(ImportError::BadPprof("a name is not among its strings"));
    }
    recording.tally.sample_times = Some((0, file.duration_nanos.max(0) as u64));
    recording.features.clock = (file.time_nanos > 0).then_some(ClockReference {
        clockid: 0,
        wall_ns: file.time_nanos as u64,
        clock_ns: 0,
    });
    Ok(file)
}

fn string(file: &proto::Profile, index: i64) -> &[u8] {
    file.string_table.get(index as usize).map_or(&[], |it| it)
}

pub fn label_keys(file: &proto::Profile) -> Vec<Name> {
    let labels = file.sample.iter().flat_map(|sample| &sample.label);
    let keys: Interner<i64> = labels.map(|label| label.key).collect();
    keys.iter().map(|&key| string(file, key).into()).collect()
}

pub fn value_names(file: &proto::Profile) -> Vec<Name> {
    let types = file.sample_type.iter();
    types.map(|it| string(file, it.name).into()).collect()
}

/// A unit, and how many of it one of the file's is.
fn unit_named(name: &[u8]) -> (Unit, u64) {
    match name {
        b"" | b"count" => (Unit::Count, 1),
        b"bytes" => (Unit::Bytes, 1),
        b"nanoseconds" => (Unit::Nanoseconds, 1),
        b"microseconds" => (Unit::Nanoseconds, 1_000),
        b"milliseconds" => (Unit::Nanoseconds, 1_000_000),
        b"seconds" => (Unit::Nanoseconds, 1_000_000_000),
        other => (Unit::Other(other.into()), 1),
    }
}

pub fn read(file: &proto::Profile, mut builder: Builder) -> Result<Profile, ImportError> {
    let names = value_names(file);
    let index_of = |name: &[u8]| names.iter().position(|known| **known == *name);
    let usual = index_of(string(file, file.default_sample_type)).unwrap_or(names.len() - 1);
    let asked = match &builder.query.cost {
        Measure::Field(name, _) => index_of(name),
        _ => None,
    };
    let (chosen, counts) = (asked.unwrap_or(usual), index_of(b"samples"));
    let (unit, scale) = unit_named(string(file, file.sample_type[chosen].unit));
    builder.source.lacks_sample_counts = counts.is_none();

    let locations = locations(file, &mut builder)?;
    let (mut stack, mut negative) = (Vec::new(), 0);
    for sample in &file.sample {
        if sample.value.len() != names.len() {
            return Err(ImportError::BadPprof(
                "a sample has too few or too many values",
            ));
        }
        stack.clear();
        for id in &sample.location_id {
            stack.push(
                *locations
                    .get(id)
                    .ok_or(ImportError::BadPprof("a location is missing"))?,
            );
        }
        negative += u64::from(sample.value[chosen] < 0);
        if let period @ 1.. = sample.value[chosen] {
            let samples = counts.map_or(1, |index| sample.value[index].max(1) as u64);
            let period = (period as u64).saturating_mul(scale);
            builder.add(&stack, Weight { samples, period }, |key| {
                label(file, sample, key)
            });
        }
    }

    let (shown, mut notices) = (names[chosen].clone(), Vec::new());
    let others = (0..names.len()).filter(|&index| index != chosen && Some(index) != counts);
    let others: Vec<Name> = others.map(|index| names[index].clone()).collect();
    if asked.is_none() && !others.is_empty() {
        let (file, shown) = (builder.source.recording.name.clone(), shown.clone());
        notices.push(Notice::OtherValues {
            file,
            shown,
            others,
        });
    }
    if negative > 0 {
        let (count, field) = (negative, shown.clone());
        notices.push(Notice::NegativeValues { count, field });
    }
    let mut comments = file.comment.iter().filter(|_| chosen == usual);
    let event =
        comments.find_map(|&it| string(file, it).strip_prefix(proto::EVENT_COMMENT.as_bytes()));
    Ok(builder.finish(event.map_or(shown, Name::from), unit, notices))
}

/// A label with several values has commas between them.
fn label(file: &proto::Profile, sample: &proto::Sample, key: &[u8]) -> Option<Vec<u8>> {
    let labels = sample.label.iter().filter(|it| string(file, it.key) == key);
    let text = |label: &proto::Label| match label.text {
        0 => label.number.to_string().into_bytes(),
        index => string(file, index).to_vec(),
    };
    labels.map(text).reduce(|all, more| [all, more].join(&b','))
}

fn locations(
    file: &proto::Profile,
    builder: &mut Builder,
) -> Result<FxHashMap<u64, LocationId>, ImportError> {
    let mappings = file.mapping.iter().map(|mapping| {
        let object = object(file, mapping).map_or(Objects::UNKNOWN, |key| builder.add_object(key));
        (mapping.id, (mapping, object))
    });
    let tables = Tables {
        file,
        mappings: mappings.collect(),
        functions: file.function.iter().map(|it| (it.id, it)).collect(),
    };
    let locations = file.location.iter();
    locations
        .map(|it| Ok((it.id, tables.location(it, builder)?)))
        .collect()
}

fn object(file: &proto::Profile, mapping: &proto::Mapping) -> Option<ObjectKey> {
    let path = string(file, mapping.filename);
    let kind = match path {
        b"" | b"[unknown]" => return None,
        _ if path.starts_with(b"[kernel.") => ObjectKind::Kernel { anchor: None },
        _ => ObjectKind::File { inode: None },
    };
    let build_id = str::from_utf8(string(file, mapping.build_id)).ok();
    let build_id = build_id
        .filter(|hex| !hex.is_empty())
        .and_then(BuildId::from_hex);
    let (path, identity) = (path.into(), build_id.map(Identity::BuildId));
    Some(ObjectKey {
        path,
        identity,
        kind,
    })
}

impl Tables<'_> {
    fn location(
        &self,
        location: &proto::Location,
        builder: &mut Builder,
    ) -> Result<LocationId, ImportError> {
        let (object, offset) = match self.mappings.get(&location.mapping_id) {
            Some((it, object)) => (
                *object,
                location
                    .address
                    .wrapping_sub(it.memory_start)
                    .wrapping_add(it.file_offset),
            ),
            None => (Objects::UNKNOWN, location.address),
        };
        let is_kernel = builder.code.object(object).key.is_kernel_side();
        let (address, detail) = (
            Address::new(object, offset, mode(is_kernel)),
            builder.query.detail,
        );
        let mut frames = Vec::new();
        // The last line is of the real function, and those before it are inlined.
        for (line, callers) in location.line.iter().zip((0..location.line.len()).rev()) {
            let function = self.functions.get(&line.function_id);
            let function = function.ok_or(ImportError::BadPprof("a function is missing"))?;
            let names = [function.name, function.system_name].map(|it| string(self.file, it));
            let Some(name) = names.into_iter().find(|name| !name.is_empty()) else {
                frames.clear();
                break;
            };
            if let Some(marker) = Builder::marker(name) {
                return Ok(marker);
            }
            let path = string(self.file, function.filename);
            let source = (detail.lines && line.line > 0 && !path.is_empty()).then(|| SourceLine {
                file: builder.code.intern_file(&path.into()),
                line: line.line as u32,
            });
            let kind = if callers > 0 {
                FunctionKind::Inlined
            } else {
                FunctionKind::Named
            };
            frames.push((builder.function(&address, kind, name), source));
        }
        match frames[..] {
            [] => {
                let function =
                    Function::at_address(builder.code.object(object).dso, address.mode, offset);
                frames.push((builder.code.intern_function(function), None));
            }
            [(_, source), .., (real, _)] if !detail.inline => frames = vec![(real, source)],
            _ => {}
        }
        Ok(builder.code.add_location(Location::Named(address), frames))
    }
}
