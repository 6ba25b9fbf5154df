//! The Firefox Profiler's processed format, in which each thread has tables of its own.
//! The profiler upgrades this version when it loads it.

use std::borrow::Cow;
use std::io::{self, Write};
use std::iter::repeat_n;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use crate::analysis::PrefixTree;
use crate::base::{Interner, Name};
use crate::model::{self, DsoId, FunctionId, SourceLine, TIME_EVENTS, TimedSample, Unit};
use crate::views::json::Object;
use crate::views::notices::losses;
use crate::views::stacks::{Kind, Stacks, Thread};
use crate::views::text::{write_decimal, write_digits};

const PROCESSED_VERSION: u32 = 49;
const GECKO_VERSION: u32 = 24;
const LIBRARY_RESOURCE: u32 = 1;

/// The samples of one thread, in time order.
struct Track<'a> {
    /// With the last name that it had.
    thread: &'a Thread<'a>,
    samples: Vec<TimedSample>,
}

/// What a track's samples refer to.
#[derive(Default)]
struct Tables<'a> {
    stacks: PrefixTree,
    /// Each with its inline depth.
    frames: Interner<(FunctionId, Option<SourceLine>, u32)>,
    /// The frames of each location, end to end.
    labels: Vec<u32>,
    /// Each with its file.
    functions: IndexMap<FunctionId, Option<&'a Name>, FxBuildHasher>,
    objects: Interner<DsoId>,
    strings: Interner<Cow<'a, str>>,
}

/// What one worker has already put into the tables of its tracks.
struct Memo {
    /// Counts the worker's tracks.
    track: u32,
    /// For each entry, which is of one track only: its node and whether it is a wait.
    entries: Vec<(u32, bool)>,
    /// For each location: the track that last used it, and its range in that one's `labels`.
    locations: Vec<(u32, u32, u32)>,
}

type Text<'a> = Object<'a, Vec<u8>>;

pub(super) fn write(out: &mut (dyn Write + Send), stacks: &Stacks) -> io::Result<()> {
    let tracks = tracks(stacks);
    let mut origins = Vec::from_iter(stacks.profile.sources.iter().map(|it| it.times().0));
    for track in &tracks {
        let origin = &mut origins[track.thread.source];
        *origin = track.samples[0].time.min(*origin);
    }
    let new_memo = || Memo {
        track: 0,
        entries: vec![(0, false); stacks.event.entries().len()],
        locations: vec![(0, 0, 0); stacks.code.location_count()],
    };
    (Object::begin(out).field("meta", meta(stacks, &tracks))?)
        .list("libs", stacks.code.objects().iter().map(library))?
        .field("pages", [(); 0])?
        .field("counters", [(); 0])?
        .parallel_list(
            "threads",
            "",
            (tracks.len(), 1),
            new_memo,
            |memo, index, text| {
                memo.track += 1;
                let track = &tracks[index];
                track.write(stacks, origins[track.thread.source], memo, text)
            },
        )?
        .end_line()
}

fn tracks<'a>(stacks: &'a Stacks) -> Vec<Track<'a>> {
    let mut ids = Interner::default();
    let number = |it: &Thread| ids.insert_full((it.source, it.pid, it.tid)).0;
    let track_of = Vec::from_iter(stacks.threads.iter().map(number));
    let thread_of = |sample: &TimedSample| stacks.thread_of[sample.entry as usize] as usize;
    let mut tracks = vec![Vec::new(); ids.len()];
    for sample in &stacks.event.timed {
        tracks[track_of[thread_of(sample)]].push(*sample);
    }
    let track = |mut samples: Vec<TimedSample>| {
        samples.sort();
        let thread = &stacks.threads[thread_of(samples.last()?)];
        Some(Track { thread, samples })
    };
    tracks.into_iter().filter_map(track).collect()
}

fn meta(stacks: &Stacks, tracks: &[Track]) -> Value {
    let categories = Kind::ALL.map(|kind| {
        let (name, colour) = match kind {
            Kind::User => ("User", "yellow"),
            Kind::Inlined => ("Inlined", "brown"),
            Kind::Kernel => ("Kernel", "orange"),
            Kind::Jit => ("JIT", "green"),
            Kind::Python => ("Python", "blue"),
            Kind::Java => ("Java", "magenta"),
            Kind::Wait => ("Waiting", "lightblue"),
            // The profiler needs a grey category, as its default.
            Kind::Cut => ("Other", "grey"),
        };
        json!({"name": name, "color": colour, "subcategories": ["Other"]})
    });
    let sources = &stacks.profile.sources;
    let names = Vec::from_iter(sources.iter().map(|it| it.recording.name.as_str()));
    let date = sources.iter().find_map(|source| source.date());
    let loss = |line| json!({"label": "Warning", "format": "string", "value": line});
    let losses: Vec<Value> = losses(sources).into_iter().map(loss).collect();
    // The profiler shows the product as the title, and `extra` only in a menu.
    let mark = if losses.is_empty() {
        ""
    } else {
        " (incomplete)"
    };
    let mut meta = json!({
        "version": GECKO_VERSION,
        "preprocessedProfileVersion": PROCESSED_VERSION,
        "product": format!("{} in {}{mark}", stacks.event.title(), names.join(", ")),
        "importedFrom": "reperf",
        "categories": categories,
        "interval": usual_interval(tracks) as f64 / 1e6,
        "startTime": date.unwrap_or(0) as f64 / 1e6,
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": true,
        "markerSchema": [],
        "usesOnlyOneStackType": true,
        "doesNotUseFrameImplementation": true,
        "sourceCodeIsNotOnSearchfox": true,
    });
    if !losses.is_empty() {
        meta["extra"] = json!([{"label": "Missing samples", "entries": losses}]);
    }
    if *stacks.event.unit() == Unit::Nanoseconds {
        meta["sampleUnits"] = json!({"time": "ms", "eventDelay": "ms", "threadCPUDelta": "ns"});
    }
    meta
}

/// The median of the nanoseconds between a thread's samples.
fn usual_interval(tracks: &[Track]) -> u64 {
    let pairs = tracks.iter().flat_map(|track| track.samples.windows(2));
    let mut gaps: Vec<u64> = pairs.map(|pair| pair[1].time - pair[0].time).collect();
    match gaps.len() {
        0 => 1_000_000,
        count => (*gaps.select_nth_unstable(count / 2).1).max(1000),
    }
}

fn library(object: &model::Object) -> Value {
    // Breakpad reads the first 16 bytes of a build-id as a little-endian GUID, and adds an age.
    const GUID_ORDER: [usize; 16] = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15];
    let bytes = object.build_id().map(|id| id.padded()).unwrap_or_default();
    let guid = GUID_ORDER
        .map(|index| format!("{:02X}", bytes[index]))
        .concat();
    let (name, path) = (object.name.text(), object.key.path.text());
    json!({
        "name": name, "debugName": name, "path": path, "debugPath": path, "arch": null,
        "breakpadId": guid + "0", "codeId": object.build_id().map(|id| id.to_string()),
    })
}

impl Track<'_> {
    fn write(
        &self,
        stacks: &Stacks,
        origin: u64,
        memo: &mut Memo,
        text: &mut Vec<u8>,
    ) -> io::Result<()> {
        let Thread {
            source,
            pid,
            tid,
            comm,
        } = *self.thread;
        // Ids must be unique, and recordings of different machines may share them.
        let id = |id: Option<i32>| match stacks.profile.sources.len() {
            1 => id.unwrap_or(-1).to_string(),
            _ => format!("{}.{}", id.unwrap_or(-1), source + 1),
        };
        let mut head = json!({
            "name": comm.map(Name::text), "pid": id(pid), "tid": id(tid), "isMainThread": pid == tid,
            "processType": "default", "processStartupTime": 0, "processShutdownTime": null,
            "registerTime": 0, "unregisterTime": null, "pausedRanges": [],
            "markers": {"length": 0, "category": [], "data": [], "name": [], "phase": [], "startTime": [], "endTime": []},
            "nativeSymbols": {"length": 0, "address": [], "functionSize": [], "libIndex": [], "name": []},
        });
        if pid == tid {
            head["processName"] = comm.map(Name::text).into();
        }
        let (mut track, mut tables) = (Object::begin(text), Tables::default());
        for (name, value) in head.as_object().into_iter().flatten() {
            track.field(name, value)?;
        }
        self.write_samples(stacks, origin, &mut tables, memo, &mut track)?;
        tables.write_stacks(stacks, &mut track)?;
        tables.write_frames(stacks, &mut track)?;
        tables.write_names(stacks, &mut track)?;
        track.end_line()
    }

    fn write_samples(
        &self,
        stacks: &Stacks,
        origin: u64,
        tables: &mut Tables,
        memo: &mut Memo,
        track: &mut Text,
    ) -> io::Result<()> {
        let [_, _, waits @ ..] = TIME_EVENTS;
        let all_wait = waits.contains(&&*stacks.event.name.text());
        let mut rows: Vec<(TimedSample, u32, bool)> = Vec::with_capacity(self.samples.len());
        for (index, &sample) in self.samples.iter().enumerate() {
            let (stack, waits) = tables.stack(stacks, sample.entry as usize, memo);
            rows.push((sample, stack, waits || all_wait));
            // A sample of no weight at its end lets the timeline show how long a wait lasted.
            if waits || all_wait {
                let next = self
                    .samples
                    .get(index + 1)
                    .map_or(u64::MAX, |next| next.time);
                let time = sample.time.saturating_add(sample.period).min(next);
                rows.push((
                    TimedSample {
                        time,
                        period: 0,
                        ..sample
                    },
                    stack,
                    true,
                ));
            }
        }
        let mut table = begin_table(track, "samples", rows.len())?;
        table.list("stack", rows.iter().map(|row| row.1))?;
        table.list_with(
            "time",
            "",
            rows.iter().map(|row| row.0.time - origin),
            write_milliseconds,
        )?;
        let periods = rows.iter().map(|row| row.0.period);
        let weight_type = match stacks.event.unit() {
            Unit::Nanoseconds => {
                let running = rows
                    .iter()
                    .map(|(it, _, waits)| if *waits { 0 } else { it.period });
                table.list_with("weight", "", periods, write_milliseconds)?;
                table.list("threadCPUDelta", running).map(|_| "tracing-ms")
            }
            Unit::Bytes => table.list("weight", periods).map(|_| "bytes"),
            _ => table.list("weight", periods).map(|_| "samples"),
        };
        table.field("weightType", weight_type?)?.end()
    }
}

/// A table is an object whose fields are lists of one length.
fn begin_table<'a>(track: &'a mut Text, name: &str, length: usize) -> io::Result<Text<'a>> {
    let mut table = Object::begin(track.key(name)?);
    table.field("length", length)?;
    Ok(table)
}

fn write_milliseconds(text: &mut Vec<u8>, nanoseconds: u64) -> io::Result<()> {
    write_decimal(text, nanoseconds / 1_000_000, 0);
    text.push(b'.');
    write_digits(text, nanoseconds % 1_000_000, 6);
    while text.pop_if(|digit| *digit == b'0').is_some() {}
    text.pop_if(|point| *point == b'.');
    Ok(())
}

impl<'a> Tables<'a> {
    /// The row of an entry's stack, and whether that ends in a wait.
    fn stack(&mut self, stacks: &Stacks, index: usize, memo: &mut Memo) -> (u32, bool) {
        if let (node @ 1.., waits) = memo.entries[index] {
            return (node - 1, waits);
        }
        let (code, entry, mut node) = (stacks.code, stacks.event.entry(index), 0);
        for at in entry.locations(code).rev() {
            let (track, start, end) = &mut memo.locations[at.index()];
            if *track != memo.track {
                (*track, *start) = (memo.track, self.labels.len() as u32);
                for (frame, depth) in code.frames_of(at).iter().rev().zip(0..) {
                    let row = self
                        .frames
                        .insert_full((frame.function, frame.source, depth))
                        .0;
                    self.labels.push(row as u32);
                }
                *end = self.labels.len() as u32;
            }
            for &label in &self.labels[*start as usize..*end as usize] {
                node = self.stacks.child(node, label);
            }
        }
        let waits = stacks.kind(code.frames_of(entry.leaf())[0].function) == Kind::Wait;
        memo.entries[index] = (node, waits);
        (node - 1, waits)
    }

    fn categories(&self, stacks: &Stacks) -> Vec<u8> {
        self.frames
            .iter()
            .map(|it| stacks.kind(it.0) as u8)
            .collect()
    }

    fn write_stacks(&self, stacks: &Stacks, track: &mut Text) -> io::Result<()> {
        let (tree, categories) = (&self.stacks, self.categories(stacks));
        let nodes = || 1..tree.node_count();
        begin_table(track, "stackTable", nodes().len())?
            .list("prefix", nodes().map(|it| tree.parent(it).checked_sub(1)))?
            .list("frame", nodes().map(|it| tree.label(it)))?
            .list("category", nodes().map(|it| categories[tree.label(it)]))?
            .list("subcategory", nodes().map(|_| 0))?
            .end()
    }

    fn write_frames(&mut self, stacks: &'a Stacks, track: &mut Text) -> io::Result<()> {
        let (mut functions, mut lines, count) = (Vec::new(), Vec::new(), self.frames.len());
        for &(function, source, _) in &self.frames {
            let (entry, file) = (
                self.functions.entry(function),
                source.map(|at| stacks.code.file(at)),
            );
            functions.push(entry.index());
            // A line is read as one of its function's file.
            let own_file = entry.or_default();
            *own_file = own_file.or(file);
            lines.push(source.filter(|_| file == *own_file).map(|at| at.line));
        }
        let mut table = begin_table(track, "frameTable", count)?;
        (table.field("func", functions)?)
            .field("line", lines)?
            .field("category", self.categories(stacks))?
            .list("inlineDepth", self.frames.iter().map(|it| it.2))?
            .list("subcategory", repeat_n(0, count))?
            .list("address", repeat_n(-1, count))?;
        for name in ["nativeSymbol", "innerWindowID", "implementation", "column"] {
            table.list(name, repeat_n((), count))?;
        }
        table.end()
    }

    fn write_names(mut self, stacks: &'a Stacks, track: &mut Text) -> io::Result<()> {
        let (code, count) = (stacks.code, self.functions.len());
        let mut string = |string: Cow<'a, str>| self.strings.insert_full(string).0;
        let functions = || self.functions.keys().map(|&id| code.function(id));
        begin_table(track, "funcTable", count)?
            .list("name", functions().map(|it| string(it.text())))?
            .list(
                "resource",
                functions().map(|it| self.objects.insert_full(it.dso).0),
            )?
            .list(
                "fileName",
                self.functions
                    .values()
                    .map(|it| Some(string((*it)?.text()))),
            )?
            .list("isJS", repeat_n(false, count))?
            .list("relevantForJS", repeat_n(false, count))?
            .list("lineNumber", repeat_n((), count))?
            .list("columnNumber", repeat_n((), count))?
            .end()?;
        let objects = || self.objects.iter();
        begin_table(track, "resourceTable", objects().len())?
            .list("lib", objects().map(|it| it.0))?
            .list("type", objects().map(|_| LIBRARY_RESOURCE))?
            .list("name", objects().map(|&it| string(code.dso(it).text())))?
            .list("host", objects().map(|_| ()))?
            .end()?;
        track.list("stringArray", &self.strings).map(drop)
    }
}
