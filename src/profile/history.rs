//! The recent samples of an endless stream, with weights that fade.
//!
//! A [`Reader`](super::Reader) never frees an object or a location. So a history can move on to a
//! fresh one, and takes along only the names of what has not faded yet.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::code::{Code, DsoId, Frame, Location, LocationId};
use super::entries::{Entry, EventProfile, Key, Weight};
use super::walker::Walk;
use super::{Dimension, Profile};
use crate::base::{CpuMode, Identity, Interner, Name, ObjectId};
use crate::session::Objects;
use crate::symbols::SourceLine;

/// A stack is forgotten once it counts for less than this part of a sample.
const FAINTEST: f64 = 0.02;
/// No address has it, so a location that was carried over is never taken for a sampled one.
const CARRIED_EPOCH: u32 = u32::MAX - 1;

#[derive(Default)]
pub struct History {
    events: Vec<Fading>,
    texts: Interner<Name>,
    /// How many of the reader's locations and frames were carried over.
    carried: (usize, usize),
    /// The identity that each object had when its locations were last named.
    identities: Vec<Option<Identity>>,
}

#[derive(Clone, Default)]
struct Fading {
    total: Level,
    stacks: IndexMap<Stack, Level, FxBuildHasher>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Stack {
    in_kernel: bool,
    values: Vec<u64>,
    locations: Vec<LocationId>,
}

/// A [`Weight`] that can hold parts of a sample.
#[derive(Clone, Copy, Default)]
struct Level {
    samples: f64,
    period: f64,
}

impl Level {
    fn add(&mut self, weight: Weight) {
        self.samples += weight.samples as f64;
        self.period += weight.period as f64;
    }

    /// Returns whether enough is left to keep.
    fn fade(&mut self, kept: f64) -> bool {
        (self.samples, self.period) = (self.samples * kept, self.period * kept);
        self.samples >= FAINTEST
    }
}

fn is_text(dimension: Dimension) -> bool {
    use Dimension::*;
    matches!(
        dimension,
        Comm | Thread | Process | CommandLine | Cgroup | Trace
    )
}

impl History {
    /// Fades what it holds to the part `kept`, adds the entries of `profile` that `is_wanted`
    /// accepts, and puts the sum in their place.
    pub fn absorb(&mut self, profile: &mut Profile, kept: f64, is_wanted: impl Fn(&Entry) -> bool) {
        self.events
            .resize_with(profile.events.len(), Fading::default);
        for (fading, event) in self.events.iter_mut().zip(&profile.events) {
            fading.total.fade(kept);
            fading.stacks.retain(|_, level| level.fade(kept));
            fading.total.add(event.total);
            for entry in event.entries().filter(&is_wanted) {
                let value = |(index, &dimension): (usize, &Dimension)| match is_text(dimension) {
                    true => {
                        self.texts
                            .insert_full(profile.text(entry.value(index)).clone())
                            .0 as u64
                    }
                    false => entry.value(index),
                };
                let stack = Stack {
                    in_kernel: entry.in_kernel(),
                    values: profile
                        .query
                        .dimensions
                        .iter()
                        .enumerate()
                        .map(value)
                        .collect(),
                    locations: entry.locations(profile.code()).collect(),
                };
                fading.stacks.entry(stack).or_default().add(entry.weight);
            }
        }
        self.publish(profile);
    }

    fn publish(&self, profile: &mut Profile) {
        profile.texts = self.texts.iter().cloned().collect();
        profile
            .events
            .resize_with(self.events.len(), EventProfile::default);
        let mut key = Key::default();
        for (fading, event) in self.events.iter().zip(&mut profile.events) {
            let named = std::mem::take(event);
            (event.name, event.origin) = (named.name, named.origin);
            // Periods are rounded up, so that rare events do not fade at once, and the total with them.
            let mut rounding = 0.0;
            for ((stack, level), position) in fading.stacks.iter().zip(0..) {
                let mode = if stack.in_kernel {
                    CpuMode::Kernel
                } else {
                    CpuMode::User
                };
                key.begin(mode, stack.values.len());
                stack.values.iter().for_each(|&value| key.push_value(value));
                key.0
                    .extend(stack.locations.iter().map(|location| location.0));
                key.set_walk(Walk::default());
                rounding += level.period.ceil() - level.period;
                let weight = Weight {
                    samples: level.samples.ceil() as u64,
                    period: level.period.ceil() as u64,
                };
                event.add(&key.0, weight, position);
            }
            let Level { samples, period } = fading.total;
            event.total = Weight {
                samples: samples.round() as u64,
                period: (period + rounding).round() as u64,
            };
        }
    }

    /// Moves from `old` to `new`, whose reader has not named any location yet.
    pub fn carry(&mut self, old: &Profile, new: &mut Profile) {
        new.reader.symbolize(None);
        let (texts, dimensions) = (std::mem::take(&mut self.texts), &old.query.dimensions);
        let mut moved = FxHashMap::from_iter([(LocationId::CUT, LocationId::CUT)]);
        for fading in &mut self.events {
            for (mut stack, level) in std::mem::take(&mut fading.stacks) {
                for (value, _) in stack
                    .values
                    .iter_mut()
                    .zip(dimensions)
                    .filter(|(_, dimension)| is_text(**dimension))
                {
                    *value = self.texts.insert_full(texts[*value as usize].clone()).0 as u64;
                }
                for location in &mut stack.locations {
                    *location = *moved
                        .entry(*location)
                        .or_insert_with(|| copy(old.code(), *location, new));
                }
                let sum = fading.stacks.entry(stack).or_default();
                (sum.samples, sum.period) =
                    (sum.samples + level.samples, sum.period + level.period);
            }
        }
        self.carried = (new.code().location_count(), new.code().frame_count());
        self.identities.clear();
        self.publish(new);
    }

    /// The objects that hold locations which are about to be named. A large file's identity comes
    /// only some time after its first samples, and then all locations are named anew.
    pub fn unnamed_objects(&mut self, profile: &mut Profile) -> Vec<ObjectId> {
        let code = &mut profile.reader.code;
        let identities: Vec<_> = code
            .objects
            .iter()
            .map(|object| object.key.identity)
            .collect();
        if !identities.starts_with(&self.identities) {
            code.locations.truncate(self.carried.0);
            code.frames.truncate(self.carried.1);
            code.objects
                .iter_mut()
                .for_each(|object| object.why_unnamed = None);
        }
        self.identities = identities;
        let locations = profile.reader.locations();
        let unnamed = locations.iter().skip(profile.code().location_count());
        let objects: Interner<ObjectId> = unnamed.map(|location| location.object).collect();
        objects.into_iter().collect()
    }

    pub fn text_count(&self) -> usize {
        self.texts.len()
    }
}

/// Gives `new` a location with the names of `id`, and no object.
fn copy(old: &Code, id: LocationId, new: &mut Profile) -> LocationId {
    let mut location = Location {
        object: Objects::UNKNOWN,
        epoch: CARRIED_EPOCH,
        ..*old.location(id)
    };
    // Offsets in different objects may be equal.
    let known = new.reader.locations().len();
    while new.reader.locations().intern(location).index() < known {
        location.epoch -= 1;
    }
    let code = &mut new.reader.code;
    let (copy, first) = (
        LocationId(code.locations.len() as u32),
        code.frames.len() as u32,
    );
    for frame in old.frames_at(id).map(|frame| old.frame(frame)) {
        let mut function = old.function(frame.function).clone();
        function.dso = DsoId(code.dsos.insert_full(old.dso(function.dso).clone()).0 as u32);
        let mut file = |source| code.files.insert_full(old.file(source).clone()).0 as u32;
        let source = frame.source.map(|source| SourceLine {
            file: file(source),
            ..source
        });
        let function = code.functions.intern(function);
        code.frames.push(Frame {
            location: copy,
            function,
            source,
        });
    }
    code.locations
        .push((location, first..code.frames.len() as u32));
    copy
}
