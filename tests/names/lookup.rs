//! Asks the resolver about compiled programs, with binutils saying where their functions are.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use reperf::base::{ObjectKey, ObjectKind};
use reperf::binary::{Binary, Store, StoreOptions};
use reperf::symbols::{Detail, Place, Resolved, Resolver, ResolverOptions};

use crate::support::*;

pub const FULL: Detail = Detail {
    inline: true,
    lines: true,
};
pub const BARE: Detail = Detail {
    inline: false,
    lines: false,
};

/// The hot line of `inlined.c`.
pub const INLINED_CHAIN: &str = "inner inlined.c:7 < middle inlined.c:11 < outer inlined.c:15";

/// A resolver with the scratch folder's cache.
pub fn resolver(scratch: &Scratch, options: StoreOptions) -> Resolver {
    let cache_dir = Some(scratch.path(".debug"));
    let store = Store::new(StoreOptions {
        cache_dir,
        ..options
    });
    Resolver::new(Arc::new(store), ResolverOptions::default())
}

/// The key that a recorder would write now.
pub fn key_of(scratch: &Scratch, name: &str) -> ObjectKey {
    let path = scratch.path(name);
    ObjectKey {
        identity: Some(Binary::open(&path).unwrap().identity()),
        path: path.as_path().into(),
        kind: ObjectKind::File { inode: None },
    }
}

/// The file offsets of a function or a stub, from `objdump`'s listing.
#[track_caller]
pub fn offsets_of(scratch: &Scratch, file: &str, function: &str) -> Range<u64> {
    let listing = scratch.ok(&format!("objdump -wzF '--disassemble={function}' {file}"));
    let hex = |text: &str| u64::from_str_radix(text.trim(), 16).unwrap();
    let (head, body) = listing
        .split_once(&format!(" <{function}> (File Offset: 0x"))
        .unwrap();
    let (address, (offset, body)) = (head.lines().last().unwrap(), body.split_once("):").unwrap());
    let mut instructions = body.lines().filter_map(|line| line.split_once(":\t"));
    hex(offset)..hex(instructions.next_back().unwrap().0) - hex(address) + hex(offset) + 1
}

pub fn places(offsets: impl IntoIterator<Item = u64>) -> Vec<Place> {
    offsets
        .into_iter()
        .map(|offset| Place { offset, epoch: 0 })
        .collect()
}

/// Each place as `inner file:line < outer file:line`, or `?`.
pub fn spell(resolved: &Resolved) -> Vec<String> {
    let chain = |place| {
        let frames = resolved.frames_of(place).iter().map(|frame| {
            let name = &resolved.symbols[frame.symbol as usize].name;
            frame.source.map_or(name.to_string(), |source| {
                let file = resolved.files[source.file as usize].base_name();
                format!("{name} {}:{}", String::from_utf8_lossy(file), source.line)
            })
        });
        frames
            .reduce(|a, b| format!("{a} < {b}"))
            .unwrap_or("?".to_owned())
    };
    (0..resolved.ends.len()).map(chain).collect()
}

pub fn chains(
    scratch: &Scratch,
    key: &ObjectKey,
    offsets: &Range<u64>,
    detail: Detail,
) -> Vec<String> {
    let resolver = resolver(scratch, StoreOptions::default());
    spell(&resolver.resolve(key, &places(offsets.clone()), detail))
}

/// The distinct names over a range, joined by commas.
pub fn names(scratch: &Scratch, key: &ObjectKey, offsets: &Range<u64>) -> String {
    let distinct = BTreeSet::from_iter(chains(scratch, key, offsets, BARE));
    Vec::from_iter(distinct).join(", ")
}

/// Builds `./app` from `inlined.c`, and returns its key and where `outer` is.
#[track_caller]
pub fn build_inlined(scratch: &Scratch, compiler: &str) -> (ObjectKey, Range<u64>) {
    scratch.ok(&format!("{compiler} -O2 -g -o app \"$PROGRAMS/inlined.c\""));
    (key_of(scratch, "app"), offsets_of(scratch, "app", "outer"))
}

#[track_caller]
pub fn assert_inlined(scratch: &Scratch, key: &ObjectKey, outer: &Range<u64>) {
    let chains = chains(scratch, key, outer, FULL);
    assert!(
        chains.iter().any(|chain| chain == INLINED_CHAIN),
        "{chains:#?}"
    );
}

/// Where a debug file with this key's build-id goes, under the folder `root`.
pub fn debug_path(key: &ObjectKey) -> String {
    let id = key.identity.unwrap().id().to_string();
    format!(
        "root/usr/lib/debug/.build-id/{}/{}.debug",
        &id[..2],
        &id[2..]
    )
}
