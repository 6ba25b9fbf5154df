//! Names of code that a runtime generated, from its jitdump and its perf map file.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::answers::{Answers, Function};
use super::{Detail, Place, jit_hints};
use crate::base::{JitFile, ObjectKey, ObjectKind};
use crate::binary::kallsyms::leading_hex;
use crate::binary::{Contents, JitHistory, Store, Timeline};

/// Lines of `START SIZE NAME`. Where they overlap, the later one counts.
struct PerfMap {
    text: Contents,
    /// Each line's addresses, and where its name is in the text.
    entries: Vec<(Range<u64>, Range<usize>)>,
    timeline: Timeline,
}

impl PerfMap {
    fn parse(text: Contents) -> Self {
        let mut entries = Vec::new();
        let mut next = if text.starts_with("\u{feff}".as_bytes()) {
            3
        } else {
            0
        };
        // A last line with no newline may be cut short, but nothing tells it from a whole one.
        for end in memchr::memchr_iter(b'\n', &text).chain([text.len()]) {
            let start = std::mem::replace(&mut next, end + 1);
            let line = text[start..end].trim_ascii_end();
            if let Some((address, rest)) = leading_hex(line)
                && let Some((size, name)) = leading_hex(rest)
            {
                let name_end = start + line.len();
                let name = name_end - name.trim_ascii_start().len()..name_end;
                entries.push((address..address.saturating_add(size), name));
            }
        }
        let timeline = Timeline::new(entries.iter().map(|(range, _)| range.clone()));
        Self {
            text,
            entries,
            timeline,
        }
    }

    fn find(&self, address: u64) -> Option<Function<'_>> {
        let (range, name) = &self.entries[self.timeline.latest(address, |_| true)?];
        Some(Function::named(
            &self.text[name.clone()],
            range.start,
            range.end - range.start,
        ))
    }
}

pub(super) struct JitNames {
    dump: Option<Arc<JitHistory>>,
    /// Read only if the dump leaves an address unnamed.
    map: OnceLock<Option<PerfMap>>,
}

/// What a dump says about a place.
enum Verdict {
    /// The epoch of its code, and whether no other code can be meant.
    Code(u32, bool),
    /// It held several functions, or none yet.
    Unsure,
    NeverUsed,
}

impl JitNames {
    pub(super) fn new(store: &Store, key: &ObjectKey) -> Self {
        let names = Self {
            dump: store.jit_dump(key),
            map: OnceLock::new(),
        };
        if names.dump.is_none() {
            names.map(store, key);
        }
        names
    }

    fn map(&self, store: &Store, key: &ObjectKey) -> Option<&PerfMap> {
        let read = || store.jit_file(&JitFile::map_of(key)).map(PerfMap::parse);
        self.map.get_or_init(read).as_ref()
    }

    pub(super) fn answer(
        &self,
        store: &Store,
        key: &ObjectKey,
        places: &[Place],
        detail: Detail,
    ) -> Answers<'_> {
        let mut answers = Answers::default();
        let mut line_tables = FxHashMap::default();
        for &place in places {
            match self
                .dump
                .as_deref()
                .map(|dump| (dump, verdict(dump, place)))
            {
                Some((dump, Verdict::Code(epoch, certain))) => {
                    let code = dump.code(epoch);
                    let function = code.map(|c| Function::named(c.name, c.start, c.size));
                    let source = (detail.lines && certain).then(|| {
                        let lines = line_tables
                            .entry(epoch)
                            .or_insert_with(|| dump.lines(epoch));
                        let after = lines.partition_point(|&(start, ..)| start <= place.offset);
                        lines[..after].last().map(|&(_, file, line)| (file, line))
                    });
                    let function = function.filter(|f| f.contains(place.offset));
                    answers.end_place(function, source.flatten());
                }
                Some((_, Verdict::Unsure)) => answers.end_place(None, None),
                _ => answers.end_place(
                    self.map(store, key).and_then(|m| m.find(place.offset)),
                    None,
                ),
            }
        }
        answers
    }

    pub(super) fn why_unnamed(&self, key: &ObjectKey, places: &[Place]) -> String {
        let unsure = |dump: &JitHistory| {
            let mut timeless = places.iter().filter(|place| place.epoch == 0);
            timeless.any(|&place| matches!(verdict(dump, place), Verdict::Unsure))
        };
        let ObjectKind::Jit {
            program, map, dump, ..
        } = &key.kind
        else {
            return String::new();
        };
        let has_map = self.map.get().is_some_and(Option::is_some);
        match (self.dump.as_deref(), dump.as_ref().or(map.as_ref())) {
            (Some(dump), _) if unsure(dump) => "its code was replaced while it ran, and the \
                recording's clock is not the jitdump's; record with -k mono"
                .to_owned(),
            (Some(_), _) => "its jitdump does not list these addresses".to_owned(),
            _ if has_map => jit_hints::for_partial_map(program),
            (None, Some(file)) => format!(
                "{} is gone or damaged, and not in the cache; run `reperf archive` where it was \
                 recorded",
                file.path
            ),
            (None, None) => format!(
                "there is no {}; {}",
                key.path,
                jit_hints::for_no_map(program)
            ),
        }
    }
}

fn verdict(dump: &JitHistory, place: Place) -> Verdict {
    if place.epoch != 0 && place.epoch != JitHistory::NO_CODE {
        return Verdict::Code(place.epoch, true);
    }
    let mut epochs = dump.epochs(place.offset);
    let Some(first) = epochs.next() else {
        return Verdict::NeverUsed;
    };
    let mut others = epochs.peekable();
    let alone = others.peek().is_none();
    let name = |epoch| dump.code(epoch).map(|code| code.name);
    match place.epoch == 0 && others.all(|other| name(other) == name(first)) {
        true => Verdict::Code(first, alone),
        false => Verdict::Unsure,
    }
}
