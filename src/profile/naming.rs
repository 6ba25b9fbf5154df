//! Gives locations their frames.

use parking_lot::Mutex;
use rayon::slice::ParallelSliceMut;

use crate::base::{CpuMode, ObjectId, ObjectKind, RuntimeLocation, parallel};
use crate::model::{
    FrameTable, Function, FunctionId, FunctionKind, Location, LocationId, SourceLine,
};
use crate::session::Objects;
use crate::symbols::{Detail, Place, Resolved, Resolver, SymbolKind};

/// Resolves these locations, objects in parallel. Without a resolver each stays an address.
pub fn name_locations(
    code: &mut FrameTable,
    ids: impl Iterator<Item = LocationId>,
    resolver: Option<&Resolver>,
    detail: Detail,
) {
    let mut by_object = vec![Vec::new(); code.objects().len()];
    ids.for_each(|id| {
        by_object[code.address(id).object.index()].push((code.location(id).place(), id))
    });
    let count = by_object.iter().map(Vec::len).sum();
    let sampled = (0..)
        .map(ObjectId)
        .zip(by_object)
        .filter(|(_, places)| !places.is_empty());
    let mut jobs =
        Vec::from_iter(sampled.map(|(id, places)| (id, code.object(id).key.clone(), places)));
    jobs.sort_by_key(|(.., places)| std::cmp::Reverse(places.len()));
    code.frames.reserve(count);
    code.functions.reserve(count);

    let code = Mutex::new(code);
    parallel::map(jobs.len(), |job| {
        let (object, key, places) = &jobs[job];
        let Some(resolver) = resolver.filter(|_| *object != Objects::UNKNOWN) else {
            let mut code = code.lock();
            return places
                .iter()
                .for_each(|it| name_by_address(&mut code, it.1));
        };
        let mut places = places.clone();
        places.par_sort_unstable();
        let mut distinct: Vec<Place> = places.iter().map(|(place, _)| *place).collect();
        distinct.dedup();
        let answer = resolver.resolve(key, &distinct, detail);
        take_answer(&mut code.lock(), *object, &places, answer);
    });
}

/// Gives a location the frames that the recording has for it. They keep their lines at any
/// `detail`, since nothing else has them.
pub fn name_runtime_location(
    code: &mut FrameTable,
    id: LocationId,
    named: &RuntimeLocation,
    detail: Detail,
) {
    let dso = code.object(code.address(id).object).dso;
    let mut frames = Vec::new();
    for (index, frame) in named.frames.iter().enumerate() {
        let mut function = Function::named(
            dso,
            FunctionKind::Inlined,
            CpuMode::User,
            frame.name.clone(),
        );
        if index + 1 == named.frames.len() {
            // Files share base names, and one file may have several functions of one name.
            function.start =
                u64::from(crc32fast::hash(&frame.file)) << 32 | u64::from(frame.first_line);
            function.kind = FunctionKind::Named;
        }
        let source = (frame.line != 0 && !frame.file.is_empty()).then(|| SourceLine {
            file: code.intern_file(&frame.file),
            line: frame.line,
        });
        frames.push((code.intern_function(function), source));
    }
    if let ([(_, source), .., (outer, _)], false) = (&frames[..], detail.inline) {
        frames = vec![(*outer, *source)];
    }
    code.set_frames(id, frames);
}

/// `places` are sorted, and `answer` is for the distinct ones.
fn take_answer(
    code: &mut FrameTable,
    id: ObjectId,
    places: &[(Place, LocationId)],
    answer: Resolved,
) {
    let object = &mut code.objects[id.index()];
    object.why_unnamed = answer.why_unnamed.clone().or(object.why_unnamed.take());
    let (dso, mode) = match object.key.is_kernel_side() {
        true => (object.dso, CpuMode::Kernel),
        false => (object.dso, CpuMode::User),
    };
    let files: Vec<u32> = answer.files.iter().map(|it| code.intern_file(it)).collect();
    let functions = answer.symbols.iter().map(|symbol| {
        let kind = match symbol.kind {
            SymbolKind::Named => FunctionKind::Named,
            SymbolKind::Inlined => FunctionKind::Inlined,
            SymbolKind::Nameless => FunctionKind::Nameless,
        };
        code.intern_function(Function {
            start: symbol.start,
            size: symbol.size,
            signature: symbol.signature.clone(),
            ..Function::named(dso, kind, mode, symbol.name.clone())
        })
    });
    let functions: Vec<FunctionId> = functions.collect();
    let mut missing = answer.missing.iter().peekable();
    for (index, same_place) in places.chunk_by(|a, b| a.0 == b.0).enumerate() {
        let missing = missing.next_if(|(place, _)| *place == index);
        let frames = answer.frames_of(index).iter().map(|frame| {
            let in_table = |at: SourceLine| SourceLine {
                file: files[at.file as usize],
                ..at
            };
            (functions[frame.symbol as usize], frame.source.map(in_table))
        });
        for &(_, id) in same_place {
            (code.missing).extend(missing.map(|(_, file)| (id, file.clone())));
            match frames.len() {
                0 => name_by_address(code, id),
                _ => code.set_frames(id, frames.clone()),
            }
        }
    }
}

/// Gives a location that no symbol covers its one frame.
#[inline]
fn name_by_address(code: &mut FrameTable, id: LocationId) {
    let (location, at) = (*code.location(id), *code.address(id));
    let dso = code.object(at.object).dso;
    let function = match location {
        Location::Marker(marker) => Function::of_marker(dso, marker),
        _ if matches!(code.object(at.object).key.kind, ObjectKind::Jit(_)) => {
            Function::unnamed_code(dso)
        }
        _ => Function::at_address(dso, at.mode, at.offset),
    };
    // Walks of frame pointers give very many unmapped addresses. Each is one location, so its
    // function is new. Looking for it would add 5% to such a report.
    let function = match at.object {
        Objects::UNKNOWN => {
            code.functions.push(function);
            FunctionId(code.functions.len() as u32 - 1)
        }
        _ => code.intern_function(function),
    };
    code.set_frames(id, [(function, None)]);
}
