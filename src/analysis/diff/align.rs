//! Finds the same objects and functions in recordings of different builds.

use rustc_hash::FxHashSet;

use super::names::stable_name;
use crate::base::{Identity, Name, ObjectKind};
use crate::model::{FrameTable, Function, FunctionKind, Notice, Object, Profile, Signature};

/// Stands for all of an object's code that has no name, where addresses cannot be compared.
const UNNAMED: &str = "[unnamed]";
/// The kernel cuts a program's name to this many bytes for its comm.
const COMM_LEN: usize = 15;
/// Every program has these, so they say nothing about which program it is.
const UNIVERSAL: [&str; 2] = ["main", "_start"];

/// What a recording shows of the objects that share a short name.
#[derive(Clone, Default)]
struct Dso {
    name: Name,
    /// The identity of each file. `None` for one that has none, and for code whose addresses
    /// change from run to run.
    builds: FxHashSet<Option<Identity>>,
    is_file: bool,
    is_sampled: bool,
}

/// Renames the code of `profiles`, the baseline first, so that a function has the same name and
/// object in all of them. Returns a notice for each object that was taken for another.
///
/// With `keeps_offsets` functions keep their starts, by which lines without a source are labelled.
pub fn align(profiles: &mut [Profile], keeps_offsets: bool) -> Vec<Notice> {
    let mut all: Vec<Vec<Dso>> = profiles.iter().map(|each| survey(each.code())).collect();
    let mut notes = Vec::new();
    for later in 1..profiles.len() {
        let codes = [profiles[0].code(), profiles[later].code()];
        for (old, new) in renamed(codes, [&all[0], &all[later]]) {
            let old = all[0][old].name.clone();
            let new = std::mem::replace(&mut all[later][new].name, old.clone());
            let comm = |name: &Name| Name::from(&name[..name.len().min(COMM_LEN)]);
            let (old_comm, new_comm) = (comm(&old), comm(&new));
            for text in &mut profiles[later].texts {
                if *text == new_comm {
                    *text = old_comm.clone();
                }
            }
            let file = profiles[later].name();
            notes.push(Notice::ObjectTakenFor {
                file,
                object: new,
                baseline: old,
            });
        }
    }
    let (rebuilt, overloaded) = (rebuilt(&all), overloaded(profiles, &all));
    for (profile, dsos) in profiles.iter_mut().zip(&all) {
        let (unnamed, code) = (Name::from(UNNAMED), &mut profile.code);
        code.rename_objects(|object| dsos[object.dso.index()].name.clone());
        code.change_functions(|function| {
            let dso = &dsos[function.dso.index()].name;
            let is_overloaded =
                |it: &&Signature| overloaded.contains(&(dso.clone(), it.plain().clone()));
            let full = function
                .signature
                .as_ref()
                .filter(is_overloaded)
                .and_then(Signature::full);
            let name = match function.kind {
                FunctionKind::Named | FunctionKind::Inlined => {
                    full.cloned().unwrap_or_else(|| plain_name(function))
                }
                _ if function.is_unnamed() && rebuilt.contains(dso) => unnamed.clone(),
                _ => return,
            };
            let mut renamed =
                Function::named(function.dso, FunctionKind::Named, function.mode, name);
            if keeps_offsets && !function.is_unnamed() {
                (renamed.start, renamed.size) = (function.start, function.size);
            }
            *function = renamed;
        });
    }
    notes
}

/// Makes the functions of one name one function, for rows that do not show objects. Otherwise a
/// stack that passes through two of them would count twice.
pub fn merge_objects(profile: &mut Profile) {
    profile.code.rename_objects(|_| Name::default());
}

fn plain_name(function: &Function) -> Name {
    match &function.signature {
        Some(signature) => signature.plain().clone(),
        None => stable_name(&function.name()).as_ref().into(),
    }
}

/// The objects and plain names of the functions that have overloads in any recording. These show
/// their parameters in all, or the build that adds an overload would rename the function.
fn overloaded(profiles: &[Profile], all: &[Vec<Dso>]) -> FxHashSet<(Name, Name)> {
    let mut found = FxHashSet::default();
    for (code, dsos) in profiles.iter().map(Profile::code).zip(all) {
        for function in code.functions() {
            let signature = function.signature.as_ref().filter(|it| it.is_overloaded);
            let dso = &dsos[function.dso.index()].name;
            found.extend(signature.map(|it| (dso.clone(), it.plain().clone())));
        }
    }
    found
}

/// One for each object. Only the first of each name, which a `DsoId` indexes, is filled in.
fn survey(code: &FrameTable) -> Vec<Dso> {
    let named = |object: &Object| Dso {
        name: object.name.clone(),
        ..Dso::default()
    };
    let mut dsos: Vec<Dso> = code.objects().iter().map(named).collect();
    for object in code.objects() {
        let dso = &mut dsos[object.dso.index()];
        let is_file = matches!(object.key.kind, ObjectKind::File { .. });
        let has_offsets = is_file || object.key.kind == ObjectKind::Vdso;
        dso.is_file |= is_file;
        dso.builds
            .insert(object.key.identity.filter(|_| has_offsets));
        if matches!(object.key.kind, ObjectKind::Jit { .. }) {
            dso.name = "[JIT]".into();
        }
    }
    for function in code.functions() {
        dsos[function.dso.index()].is_sampled = true;
    }
    dsos
}

/// The names of the objects in which an address does not mean the same code in all recordings.
fn rebuilt(all: &[Vec<Dso>]) -> FxHashSet<Name> {
    let mut first_builds = rustc_hash::FxHashMap::default();
    let differs = |dso: &&Dso| {
        let first = first_builds
            .entry(dso.name.clone())
            .or_insert_with(|| dso.builds.clone());
        dso.builds.contains(&None) || *first != dso.builds
    };
    let changed = all
        .iter()
        .flatten()
        .filter(|dso| dso.is_sampled)
        .filter(differs);
    changed.map(|dso| dso.name.clone()).collect()
}

/// Pairs the files that only one of two recordings maps, the likeliest pairs first.
fn renamed(codes: [&FrameTable; 2], dsos: [&[Dso]; 2]) -> Vec<(usize, usize)> {
    let [old, new] = [0, 1].map(|side| lone_files(codes[side], dsos[side], dsos[1 - side]));
    let mut candidates = Vec::new();
    for (before, old_names) in &old {
        for (after, new_names) in &new {
            let (old_dso, new_dso) = (&dsos[0][*before], &dsos[1][*after]);
            let same_build = !old_dso.builds.contains(&None) && old_dso.builds == new_dso.builds;
            let same_stem = stem(&old_dso.name) == stem(&new_dso.name);
            let shared = old_names.intersection(new_names).count();
            let mostly_shared = shared > 0 && 2 * shared >= old_names.len().min(new_names.len());
            if same_build || same_stem || mostly_shared {
                let likeness = std::cmp::Reverse((same_build, shared, same_stem));
                candidates.push((likeness, &old_dso.name, &new_dso.name, *before, *after));
            }
        }
    }
    candidates.sort();
    let mut pairs: Vec<(usize, usize)> = Vec::new();
    for (.., before, after) in candidates {
        if pairs.iter().all(|pair| pair.0 != before && pair.1 != after) {
            pairs.push((before, after));
        }
    }
    pairs
}

/// The sampled files among `own` that `other` lacks, each with the names of its sampled functions.
fn lone_files(code: &FrameTable, own: &[Dso], other: &[Dso]) -> Vec<(usize, FxHashSet<Name>)> {
    let common: FxHashSet<&Name> = other.iter().map(|dso| &dso.name).collect();
    let is_lone = |dso: &Dso| dso.is_file && dso.is_sampled && !common.contains(&dso.name);
    let mut names: Vec<Option<FxHashSet<Name>>> = own
        .iter()
        .map(|dso| is_lone(dso).then(FxHashSet::default))
        .collect();
    for function in code.functions() {
        if let (Some(names), FunctionKind::Named) =
            (&mut names[function.dso.index()], function.kind)
        {
            names.insert(plain_name(function));
        }
    }
    let telling = |(index, names): (usize, Option<FxHashSet<Name>>)| {
        let mut names = names?;
        let is_telling = |name: &Name| {
            !name.ends_with(b"@plt") && UNIVERSAL.iter().all(|known| known.as_bytes() != &name[..])
        };
        // A program that does all its work in `main` has nothing else to be known by.
        if names.iter().any(is_telling) {
            names.retain(is_telling);
        }
        Some((index, names))
    };
    names.into_iter().enumerate().filter_map(telling).collect()
}

/// A file's name without a library's version or Cargo's hash.
fn stem(name: &[u8]) -> &[u8] {
    let name = &name[..memchr::memmem::find(name, b".so").unwrap_or(name.len())];
    match name.len().checked_sub(17).map(|at| name.split_at(at)) {
        Some((stem, [b'-', hash @ ..])) if hash.iter().all(u8::is_ascii_hexdigit) => stem,
        _ => name,
    }
}
