//! Names of code that a runtime generated, from its jitdump and its perf map file.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::answers::{Answers, Function};
use super::{Detail, Place, jit_hints};
use crate::base::JitImage;
use crate::binary::{JitDump, JitRefusal, PerfMap, Store};

/// Marks an epoch of the recorded map, rather than of the dump.
const IN_MAP: u32 = 1 << 31;

/// All that names the generated code of one process image.
pub struct JitNames {
    dump: Option<Arc<JitDump>>,
    /// Whether the dump's times are the recording's. If not, it names only addresses that never
    /// held another function.
    is_on_clock: bool,
    /// The lines of the perf map file, with the times at which the recorder saw them.
    recorded_map: Option<JitDump>,
    /// Read only if the others leave an address unnamed.
    map_files: OnceLock<Vec<Result<Arc<PerfMap>, JitRefusal>>>,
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
    pub(super) fn new(store: &Store, image: &JitImage) -> Self {
        let dump = store.jit_dump(image);
        let records = Some(&*image.recorded_map).filter(|records| !records.is_empty());
        Self {
            is_on_clock: dump.as_ref().is_some_and(|dump| store.is_on_clock(dump)),
            dump,
            recorded_map: records.and_then(JitDump::of_names),
            map_files: OnceLock::new(),
        }
    }

    /// If not, every place has the epoch zero.
    pub(super) fn depends_on_time(&self) -> bool {
        self.is_on_clock || (self.recorded_map.as_ref()).is_some_and(|map| !map.is_timeless())
    }

    /// The epoch of a [`Place`] that was sampled at `time`.
    pub fn epoch(&self, address: u64, time: u64) -> u32 {
        match (&self.dump, &self.recorded_map) {
            (Some(dump), _) if dump.epochs(address).next().is_some() => match self.is_on_clock {
                true => dump.epoch(address, time),
                false => 0,
            },
            (_, Some(map)) => match map.epoch(address, time) {
                JitDump::NO_CODE => 0,
                epoch => epoch | IN_MAP,
            },
            _ => 0,
        }
    }

    fn map_files(&self, store: &Store, image: &JitImage) -> &[Result<Arc<PerfMap>, JitRefusal>] {
        let read = || image.maps.iter().map(|file| store.perf_map(file)).collect();
        self.map_files.get_or_init(read)
    }

    pub(super) fn answer(
        &self,
        store: &Store,
        image: &JitImage,
        places: &[Place],
        detail: Detail,
    ) -> Answers<'_> {
        let mut answers = Answers::default();
        let mut line_tables = FxHashMap::default();
        let mut last = (Vec::new(), None);
        for &place in places {
            let address = place.offset;
            let dump = self.dump.as_deref().filter(|_| place.epoch & IN_MAP == 0);
            match (
                dump.map(|dump| (dump, verdict(dump, place))),
                &self.recorded_map,
            ) {
                (Some((dump, Verdict::Code(epoch, certain))), _) => {
                    let function = named(dump, address, epoch);
                    let code = function.as_ref().filter(|_| detail.lines && certain);
                    let source = code.and_then(|code| {
                        let lines = line_tables
                            .entry((code.start, epoch))
                            .or_insert_with(|| dump.lines(address, epoch));
                        let after = lines.partition_point(|&(start, ..)| start <= address);
                        lines[..after].last().map(|&(_, file, line)| (file, line))
                    });
                    answers.end_place(function, source);
                }
                (Some((_, Verdict::Unsure)), _) => answers.end_place(None, None),
                (_, Some(map)) => {
                    // Names that hold for all time may have come after the sample.
                    let epoch = match place.epoch & IN_MAP {
                        0 => map.epoch(address, 0),
                        _ => place.epoch & !IN_MAP,
                    };
                    answers.end_place(named(map, address, epoch), None);
                }
                (_, None) => {
                    let maps = self.map_files(store, image).iter().flatten();
                    let spans = maps.clone().map(|map| map.span_of(address));
                    if !spans.clone().eq(last.0.iter().copied()) {
                        last = (
                            spans.collect(),
                            agreed(maps.flat_map(|map| map.covering(address))),
                        );
                    }
                    answers.end_place(last.1.clone(), None);
                }
            }
        }
        answers
    }

    pub(super) fn why_unnamed(&self, image: &JitImage, places: &[Place]) -> String {
        let unsure = |dump: &JitDump| {
            let mut timeless = places.iter().filter(|place| place.epoch == 0);
            !self.is_on_clock && timeless.any(|&at| matches!(verdict(dump, at), Verdict::Unsure))
        };
        let maps = self.map_files.get().map_or(&[][..], Vec::as_slice);
        let refused = (image.maps.iter().zip(maps))
            .filter_map(|(file, map)| Some((&file.path, *map.as_ref().err()?)))
            .find(|(_, why)| *why != JitRefusal::Missing);
        let cached_map = image.maps.iter().find(|file| file.identity.is_some());
        match (
            self.dump.as_deref(),
            image.dumps.first().or(cached_map),
            refused,
        ) {
            (Some(dump), ..) if unsure(dump) => "its code was replaced while it ran, and the \
                recording's clock is not the jitdump's; record with -k mono"
                .to_owned(),
            (Some(_), ..) => jit_hints::for_partial_dump(&image.program),
            _ if self.recorded_map.is_some() || maps.iter().any(Result::is_ok) => {
                jit_hints::for_partial_map(&image.program)
            }
            (None, Some(file), _) => format!(
                "{} is gone, damaged or another process's, and not in the cache; run \
                 `reperf archive` where it was recorded",
                file.path
            ),
            (None, None, Some((path, why))) => format!("{path} {why}"),
            (None, None, None) if image.maps.is_empty() => {
                "a later program had its pid, and so the name of its perf map file; record with \
                 reperf, which keeps each one's names"
                    .to_owned()
            }
            (None, None, None) => format!(
                "there is no {}; {}",
                image.maps[0].path,
                jit_hints::for_no_map(&image.program)
            ),
        }
    }
}

fn named(dump: &JitDump, address: u64, epoch: u32) -> Option<Function<'_>> {
    let code = dump.code(address, epoch)?;
    (!code.name.is_empty()).then(|| Function::named(code.name, code.start, code.size))
}

/// The function that all of a map's lines for an address name.
fn agreed<'a>(mut lines: impl Iterator<Item = (Range<u64>, &'a [u8])>) -> Option<Function<'a>> {
    let (range, name) = lines.next()?;
    let function = Function::named(name, range.start, range.end - range.start);
    lines.all(|(_, other)| other == name).then_some(function)
}

fn verdict(dump: &JitDump, place: Place) -> Verdict {
    if place.epoch != 0 && place.epoch != JitDump::NO_CODE {
        return Verdict::Code(place.epoch, true);
    }
    let mut epochs = dump.epochs(place.offset);
    let Some(first) = epochs.next() else {
        return Verdict::NeverUsed;
    };
    let mut others = epochs.peekable();
    let alone = others.peek().is_none();
    let name = |epoch| dump.code(place.offset, epoch).map(|code| code.name);
    match place.epoch == 0 && others.all(|other| name(other) == name(first)) {
        true => Verdict::Code(first, alone),
        false => Verdict::Unsure,
    }
}
