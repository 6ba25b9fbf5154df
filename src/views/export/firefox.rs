//! The Firefox Profiler's processed format, in which each thread has tables of its own.
//! The profiler upgrades this version when it loads it.

use std::borrow::Cow;
use std::io::{self, Write};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use crate::analysis::merged::{Frame, Kind, Merged, Object, PrefixTree, Thread};
use crate::base::{Interner, parallel};
use crate::profile::Tick;
use crate::views::text::{write_decimal, write_digits, write_json_text, write_list};

const PROCESSED_VERSION: u32 = 49;
const GECKO_VERSION: u32 = 24;
const LIBRARY_RESOURCE: u32 = 1;

/// The samples of one thread, in time order.
struct Track<'a> {
    /// With the last name that it had.
    thread: &'a Thread,
    ticks: Vec<Tick>,
}

/// What a track's samples refer to.
#[derive(Default)]
struct Tables<'a> {
    stacks: PrefixTree,
    /// Each with its inline depth.
    frames: Interner<(Frame, u32)>,
    /// The frames of each location, end to end.
    labels: Vec<u32>,
    /// Each with its file.
    functions: IndexMap<u32, Option<u32>, FxBuildHasher>,
    objects: Interner<u32>,
    strings: Interner<Cow<'a, str>>,
}

/// What one worker has already put into the tables of its tracks.
struct Memo {
    /// Counts the worker's tracks.
    track: u32,
    /// For each stack, which is of one track only: its node and whether it is a wait.
    stacks: Vec<(u32, bool)>,
    /// For each location: the track that last used it, and its range in that one's `labels`.
    locations: Vec<(u32, u32, u32)>,
}

/// Appends an object whose fields are lists of one length.
struct Columns<'a> {
    text: &'a mut Vec<u8>,
    length: usize,
}

pub(super) fn write(out: &mut (dyn Write + Send), merged: &Merged) -> io::Result<()> {
    let (tracks, libraries) = (
        tracks(merged),
        Value::from_iter(merged.objects.values().map(library)),
    );
    let mut origins: Vec<u64> = merged.sources.iter().map(|source| source.times.0).collect();
    for track in &tracks {
        let origin = &mut origins[track.thread.source as usize];
        *origin = track.ticks[0].time.min(*origin);
    }
    write!(
        out,
        r#"{{"meta":{},"libs":{libraries},"pages":[],"counters":[],"threads":["#,
        meta(merged, &tracks)
    )?;
    parallel::write_in_order(
        out,
        tracks.len(),
        || Memo::new(merged),
        |memo, index, text| {
            memo.track += 1;
            text.extend((index > 0).then_some(b','));
            let track = &tracks[index];
            track.write(merged, origins[track.thread.source as usize], memo, text);
        },
    )?;
    writeln!(out, "]}}")
}

fn tracks(merged: &Merged) -> Vec<Track<'_>> {
    let mut ids = Interner::default();
    let threads = merged.threads.iter();
    let track_of: Vec<usize> = threads
        .map(|it| ids.insert_full((it.source, it.pid, it.tid)).0)
        .collect();
    let (mut ticks, thread_of) = (vec![Vec::new(); ids.len()], |tick: &Tick| {
        merged.stack(tick.entry as usize).thread as usize
    });
    for tick in &merged.ticks {
        ticks[track_of[thread_of(tick)]].push(*tick);
    }
    let track = |mut ticks: Vec<Tick>| {
        ticks.sort();
        let thread = &merged.threads[thread_of(ticks.last()?)];
        Some(Track { thread, ticks })
    };
    ticks.into_iter().filter_map(track).collect()
}

fn meta(merged: &Merged, tracks: &[Track]) -> Value {
    let categories = Kind::ALL.map(|kind| {
        let (name, colour) = match kind {
            Kind::User => ("User", "yellow"),
            Kind::Inlined => ("Inlined", "brown"),
            Kind::Kernel => ("Kernel", "orange"),
            Kind::Jit => ("JIT", "green"),
            Kind::Wait => ("Waiting", "lightblue"),
            // The profiler needs a grey category, as its default.
            Kind::Cut => ("Other", "grey"),
        };
        json!({"name": name, "color": colour, "subcategories": ["Other"]})
    });
    let names: Vec<&str> = merged
        .sources
        .iter()
        .map(|source| source.name.as_str())
        .collect();
    let date = merged.sources.iter().find_map(|source| source.date);
    let loss = |line| json!({"label": "Warning", "format": "string", "value": line});
    let losses: Vec<Value> = merged.losses().map(loss).collect();
    // The profiler shows the product as the title, and `extra` only in a menu.
    let mark = if losses.is_empty() {
        ""
    } else {
        " (incomplete)"
    };
    let mut meta = json!({
        "version": GECKO_VERSION,
        "preprocessedProfileVersion": PROCESSED_VERSION,
        "product": format!("{} in {}{mark}", merged.event, names.join(", ")),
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
    if merged.counts_time {
        meta["sampleUnits"] = json!({"time": "ms", "eventDelay": "ms", "threadCPUDelta": "ns"});
    }
    meta
}

/// The median of the nanoseconds between a thread's samples.
fn usual_interval(tracks: &[Track]) -> u64 {
    let pairs = tracks.iter().flat_map(|track| track.ticks.windows(2));
    let mut gaps: Vec<u64> = pairs.map(|pair| pair[1].time - pair[0].time).collect();
    match gaps.len() {
        0 => 1_000_000,
        count => (*gaps.select_nth_unstable(count / 2).1).max(1000),
    }
}

fn library(object: &Object) -> Value {
    // Breakpad reads the first 16 bytes of a build-id as a little-endian GUID, and adds an age.
    const GUID_ORDER: [usize; 16] = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15];
    let bytes = object.build_id.map(|id| id.padded()).unwrap_or_default();
    let guid = GUID_ORDER
        .map(|index| format!("{:02X}", bytes[index]))
        .concat();
    let (name, path) = (object.name.text(), object.path.text());
    json!({
        "name": name, "debugName": name, "path": path, "debugPath": path, "arch": null,
        "breakpadId": guid + "0", "codeId": object.build_id.map(|id| id.to_string()),
    })
}

impl Track<'_> {
    fn write(&self, merged: &Merged, origin: u64, memo: &mut Memo, text: &mut Vec<u8>) {
        let Thread {
            source,
            pid,
            tid,
            comm,
        } = self.thread;
        // Ids must be unique, and recordings of different machines may share them.
        let id = |id: &u32| match merged.sources.len() {
            1 => (*id as i32).to_string(),
            _ => format!("{}.{}", *id as i32, source + 1),
        };
        let mut head = json!({
            "name": comm.text(), "pid": id(pid), "tid": id(tid), "isMainThread": pid == tid,
            "processType": "default", "processStartupTime": 0, "processShutdownTime": null,
            "registerTime": 0, "unregisterTime": null, "pausedRanges": [],
            "markers": {"length": 0, "category": [], "data": [], "name": [], "phase": [], "startTime": [], "endTime": []},
            "nativeSymbols": {"length": 0, "address": [], "functionSize": [], "libIndex": [], "name": []},
        });
        if pid == tid {
            head["processName"] = comm.text().into();
        }
        let _ = serde_json::to_writer(&mut *text, &head);
        // The object is opened again for the tables, which are too large to build as values.
        text.pop();
        let mut tables = Tables::default();
        self.write_samples(merged, origin, &mut tables, memo, text);
        tables.write(merged, text);
        text.extend_from_slice(b"}\n");
    }

    fn write_samples(
        &self,
        merged: &Merged,
        origin: u64,
        tables: &mut Tables,
        memo: &mut Memo,
        text: &mut Vec<u8>,
    ) {
        let mut samples: Vec<(Tick, u32, bool)> = Vec::with_capacity(self.ticks.len());
        for (index, &tick) in self.ticks.iter().enumerate() {
            let (stack, waits) = tables.stack(merged, tick.entry as usize, memo);
            samples.push((tick, stack, waits));
            // A sample of no weight at its end lets the timeline show how long a wait lasted.
            if waits {
                let next = self.ticks.get(index + 1).map_or(u64::MAX, |next| next.time);
                let time = tick.time.saturating_add(tick.period).min(next);
                samples.push((
                    Tick {
                        time,
                        period: 0,
                        ..tick
                    },
                    stack,
                    waits,
                ));
            }
        }
        let mut table = Columns::open(text, "samples", samples.len());
        table.numbers("stack", samples.iter().map(|sample| Some(sample.1)));
        table.list("time", &samples, |text, (tick, ..)| {
            write_milliseconds(text, tick.time - origin)
        });
        if merged.counts_time {
            table.list("weight", &samples, |text, (tick, ..)| {
                write_milliseconds(text, tick.period)
            });
            let running = samples
                .iter()
                .map(|(tick, _, waits)| Some(if *waits { 0 } else { tick.period }));
            table.numbers("threadCPUDelta", running);
            table.close(r#","weightType":"tracing-ms""#);
        } else {
            table.numbers("weight", samples.iter().map(|(tick, ..)| Some(tick.period)));
            table.close(r#","weightType":"samples""#);
        }
    }
}

fn write_milliseconds(text: &mut Vec<u8>, nanoseconds: u64) {
    write_decimal(text, nanoseconds / 1_000_000, 0);
    text.push(b'.');
    write_digits(text, nanoseconds % 1_000_000, 6);
    while text.pop_if(|digit| *digit == b'0').is_some() {}
    text.pop_if(|point| *point == b'.');
}

impl Memo {
    fn new(merged: &Merged) -> Self {
        Self {
            track: 0,
            stacks: vec![(0, false); merged.stacks().len()],
            locations: vec![(0, 0, 0); merged.locations().len()],
        }
    }
}

impl<'a> Tables<'a> {
    /// A stack's row, and whether it is a wait.
    fn stack(&mut self, merged: &Merged, index: usize, memo: &mut Memo) -> (u32, bool) {
        if let (node @ 1.., waits) = memo.stacks[index] {
            return (node - 1, waits);
        }
        let (stack, mut node) = (merged.stack(index), 0);
        for &at in stack.locations {
            let (track, start, end) = &mut memo.locations[at as usize];
            if *track != memo.track {
                (*track, *start) = (memo.track, self.labels.len() as u32);
                let frames = merged.location(at).frames().zip(0..);
                self.labels
                    .extend(frames.map(|frame| self.frames.insert_full(frame).0 as u32));
                *end = self.labels.len() as u32;
            }
            for &label in &self.labels[*start as usize..*end as usize] {
                node = self.stacks.child(node, label);
            }
        }
        let leaf = merged.functions_of(stack).next_back();
        let waits = merged.counts_waits
            || leaf.is_some_and(|leaf| merged.functions[leaf as usize].kind == Kind::Wait);
        memo.stacks[index] = (node, waits);
        (node - 1, waits)
    }

    fn write(mut self, merged: &'a Merged, text: &mut Vec<u8>) {
        let category =
            |(frame, _): &(Frame, u32)| Some(merged.functions[frame.function as usize].kind as u8);
        let categories: Vec<_> = self.frames.iter().map(category).collect();
        let (stacks, nodes) = (&self.stacks, 1..self.stacks.node_count());
        let mut table = Columns::open(text, "stackTable", nodes.len());
        table.numbers(
            "prefix",
            nodes.clone().map(|node| stacks.parent(node).checked_sub(1)),
        );
        table.numbers("frame", nodes.clone().map(|node| Some(stacks.label(node))));
        table.numbers("category", nodes.map(|node| categories[stacks.label(node)]));
        table.constant(&["subcategory"], "0");
        table.close("");

        let (mut functions, mut lines) = (Vec::new(), Vec::new());
        for (frame, _) in &self.frames {
            let (entry, (file, line)) =
                (self.functions.entry(frame.function), frame.source.unzip());
            functions.push(Some(entry.index()));
            // A line is read as one of its function's file.
            let own_file = entry.or_default();
            *own_file = own_file.or(file);
            lines.push(line.filter(|_| file == *own_file));
        }
        let mut table = Columns::open(text, "frameTable", self.frames.len());
        table.numbers("func", functions);
        table.numbers("line", lines);
        table.numbers("category", categories);
        table.numbers(
            "inlineDepth",
            self.frames.iter().map(|(_, depth)| Some(*depth)),
        );
        table.constant(&["subcategory"], "0");
        table.constant(&["address"], "-1");
        table.constant(
            &["nativeSymbol", "innerWindowID", "implementation", "column"],
            "null",
        );
        table.close("");
        self.write_names(merged, text);
    }

    fn write_names(mut self, merged: &'a Merged, text: &mut Vec<u8>) {
        let mut string = |string: Cow<'a, str>| self.strings.insert_full(string).0;
        let functions = self
            .functions
            .keys()
            .map(|&function| &merged.functions[function as usize]);
        let mut table = Columns::open(text, "funcTable", self.functions.len());
        table.numbers(
            "name",
            functions
                .clone()
                .map(|it| Some(string(it.name.as_str().into()))),
        );
        table.numbers(
            "resource",
            functions.map(|it| Some(self.objects.insert_full(it.object).0)),
        );
        let files = self.functions.values();
        table.numbers(
            "fileName",
            files.map(|file| file.map(|file| string(merged.files[file as usize].text()))),
        );
        table.constant(&["isJS", "relevantForJS"], "false");
        table.constant(&["lineNumber", "columnNumber"], "null");
        table.close("");

        let objects = self.objects.iter().copied();
        let mut table = Columns::open(text, "resourceTable", objects.len());
        table.numbers("lib", objects.clone().map(Some));
        table.numbers("type", objects.clone().map(|_| Some(LIBRARY_RESOURCE)));
        table.numbers(
            "name",
            objects.map(|object| Some(string(merged.objects[object as usize].name.text()))),
        );
        table.constant(&["host"], "null");
        table.close("");

        text.extend_from_slice(br#","stringArray":"#);
        write_list(text, &self.strings, |text, string| {
            write_json_text(text, string)
        });
    }
}

impl<'a> Columns<'a> {
    fn open(text: &'a mut Vec<u8>, name: &str, length: usize) -> Self {
        let _ = write!(text, r#","{name}":{{"length":{length}"#);
        Self { text, length }
    }

    fn list<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        write: impl FnMut(&mut Vec<u8>, T),
    ) {
        let _ = write!(self.text, r#","{name}":"#);
        write_list(self.text, items, write);
    }

    fn numbers(
        &mut self,
        name: &str,
        numbers: impl IntoIterator<Item = Option<impl itoa::Integer>>,
    ) {
        self.list(name, numbers, |text, number| match number {
            Some(number) => text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
            None => text.extend_from_slice(b"null"),
        });
    }

    fn constant(&mut self, names: &[&str], value: &str) {
        for name in names {
            self.list(name, 0..self.length, |text, _| {
                text.extend_from_slice(value.as_bytes())
            });
        }
    }

    fn close(self, last_fields: &str) {
        let _ = write!(self.text, "{last_fields}}}");
    }
}
