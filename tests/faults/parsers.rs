//! One entry point for each parser, shared by these tests and the fuzz targets.
//!
//! Each takes any bytes and an empty folder to work in, and returns a count of what it understood.

use std::fs::File;
use std::io::sink;
use std::path::Path;
use std::sync::Arc;

use reperf::analysis::{Direction, Field, HistOptions};
use reperf::base::{Arch, JitFile, JitImage, ObjectKey, ObjectKind};
use reperf::binary::archive::Destination;
use reperf::binary::{Binary, Cache, RecordingClock, Store, StoreOptions};
use reperf::events::Selection;
use reperf::format::tracing::TracingData;
use reperf::format::{Endian, Words};
use reperf::profile::{Cursor, CursorOptions, Input, Profile, Query, Reader, ReaderOptions};
use reperf::session::Session;
use reperf::symbols::{Detail, Place, Resolver, ResolverOptions};
use reperf::unwind::{Code, Snapshot, UnwindTable, Unwinder, sample_mask};
use reperf::views::report::{self, EventGroup, GraphMode, GraphStyle, GraphValue, Layout};
use reperf::views::script::{Script, ScriptOptions};
use reperf::views::{dump, header};

const FULL: Detail = Detail {
    inline: true,
    lines: true,
};
const INPUT: &str = "input";

/// Paths in the input resolve under `dir`.
fn confined(dir: &Path) -> StoreOptions {
    StoreOptions {
        cache_dir: Some(dir.join("cache")),
        symfs: Some(dir.into()),
        ..StoreOptions::default()
    }
}

fn save(bytes: &[u8], dir: &Path) {
    std::fs::write(dir.join(INPUT), bytes).unwrap();
}

pub fn recording(bytes: &[u8], dir: &Path) -> usize {
    save(bytes, dir);
    let open = || {
        let options = ReaderOptions {
            store: confined(dir),
            ..ReaderOptions::default()
        };
        let session = Session::open(&dir.join(INPUT), true).ok()?;
        Some(Reader::new(session, options))
    };
    let views: [fn(Reader, usize) -> Option<usize>; 3] = [as_report, as_script, as_dump];
    let shown = |view: fn(Reader, usize) -> _| view(open()?, bytes.len());
    views.into_iter().filter_map(shown).sum()
}

/// A pprof file or folded stacks.
pub fn import(bytes: &[u8], dir: &Path) -> usize {
    save(bytes, dir);
    let options = ReaderOptions {
        store: confined(dir),
        ..ReaderOptions::default()
    };
    let keys = ["pid", "comm", "dso", "symbol", "srcline"].map(|name| name.parse().unwrap());
    let layout = Layout {
        hist: HistOptions {
            keys: keys.into(),
            stacks: true,
            children: true,
            nodes_by_line: true,
        },
        columns: keys.map(Field::Key).into(),
        ..Layout::default()
    };
    let mut query = Query::default();
    layout.hist.require(&mut query);
    query.detail.inline = bytes.len().is_multiple_of(2);
    let input = Input::open(&dir.join(INPUT), true, options);
    let Ok(mut profile) = input.and_then(|mut input| input.read(query, &|_| {})) else {
        return 0;
    };
    profile.merge(&profile.clone());
    let groups = EventGroup::all(&profile, None);
    report::write(&mut sink(), &profile, &groups, &layout).unwrap();
    groups.len()
}

fn as_report(reader: Reader, variant: usize) -> Option<usize> {
    const ORDERS: [&str; 4] = [
        "overhead_children,comm,dso,symbol",
        "period,tid,tgid,cpu,time,cmdline,cgroup,srcline",
        "overhead,trace,symoff,daddr,symbol_daddr,mem,snoop,tlb,weight",
        "sample,symbol_from,symbol_to,mispredict,cycles",
    ];
    const MODES: [GraphMode; 3] = [GraphMode::Graph, GraphMode::Fractal, GraphMode::Folded];
    let order = ORDERS[variant % ORDERS.len()];
    let fields: Vec<Field> = order.split(',').map(|key| key.parse().unwrap()).collect();
    let key = |field: &Field| match *field {
        Field::Key(key) => Some(key),
        Field::Metric(_) => None,
    };
    let branches = order.contains("from");
    let graph = GraphStyle {
        mode: MODES[variant % MODES.len()],
        min_percent: 0.5,
        limit: 0,
        direction: [Direction::FromRoots, Direction::Callers][variant / 8 % 2],
        value: GraphValue::Percent,
    };
    let layout = Layout {
        hist: HistOptions {
            keys: fields.iter().filter_map(key).collect(),
            stacks: !branches,
            children: order.contains("children"),
            ..HistOptions::default()
        },
        columns: fields.clone(),
        order: fields,
        graph: (!branches).then_some(graph),
        hierarchy: variant.is_multiple_of(5),
        ..Layout::default()
    };
    let mut query = Query {
        branches,
        ..Query::default()
    };
    layout.hist.require(&mut query);
    let profile = Profile::load(reader, query, &|_| {}).ok()?;
    let groups = EventGroup::all(&profile, None);
    report::write(&mut sink(), &profile, &groups, &layout).unwrap();
    header::write_header(&mut sink(), &profile.sources[0].recording, true).unwrap();
    Some(
        groups.len()
            + profile
                .notices()
                .map(|it| it.to_string().lines().count())
                .sum::<usize>(),
    )
}

fn as_script(mut reader: Reader, variant: usize) -> Option<usize> {
    const MORE: &str = "+pid,+misc,+tod,+addr,+data_src,+weight,+cgroup,+dsoff,+srcline,\
        +iregs,+uregs,+brstack,+brstacksym,+brstackoff";
    let fields = variant.is_multiple_of(2).then(|| MORE.parse().unwrap());
    let options = ScriptOptions {
        fields: fields.into_iter().collect(),
        ..ScriptOptions::default()
    };
    let mut script = Script::new(&reader, options);
    let mut options = CursorOptions {
        other_kinds: (1..=22).collect(),
        ..CursorOptions::default()
    };
    script.require(&mut options);
    let (mut cursor, mut count) = (Cursor::new(options), 0);
    while let Some(steps) = cursor.advance(&mut reader).ok()? {
        script.write(&mut sink(), &reader, &steps).unwrap();
        count += steps.len();
    }
    Some(count)
}

/// Dumping is slow, so few inputs get it.
fn as_dump(mut reader: Reader, variant: usize) -> Option<usize> {
    while variant.is_multiple_of(7)
        && let Some(window) = reader.session_mut().next_window().ok()?
    {
        dump::write(&mut sink(), reader.session(), window.chunks).ok()?;
    }
    header::write_stats(&mut sink(), &reader.source().recording).unwrap();
    Some(0)
}

fn key_of(kind: ObjectKind) -> ObjectKey {
    ObjectKey {
        path: INPUT.into(),
        identity: None,
        kind,
    }
}

fn resolver(options: StoreOptions) -> Resolver {
    let clock = RecordingClock {
        is_monotonic: true,
        ..RecordingClock::default()
    };
    let store = Store::new(StoreOptions { clock, ..options });
    Resolver::new(Arc::new(store), ResolverOptions::default())
}

fn count_names(resolver: &Resolver, key: &ObjectKey, offsets: impl Iterator<Item = u64>) -> usize {
    let history = match &key.kind {
        ObjectKind::Jit(image) => resolver.jit_epochs(image),
        _ => None,
    };
    let epoch = |offset| Some(history.as_ref()?.epoch(offset, offset % 64));
    let place = |offset| Place {
        offset,
        epoch: epoch(offset).unwrap_or(0),
    };
    let places: Vec<Place> = offsets.chain([0, u64::MAX]).map(place).collect();
    let resolved = resolver.resolve(key, &places, FULL);
    let frames = (0..places.len()).flat_map(|index| resolved.frames_of(index));
    let symbols = frames.map(|frame| &resolved.symbols[frame.symbol as usize]);
    symbols.filter(|symbol| !symbol.name.is_empty()).count()
}

/// Offsets at which a small binary has its code.
fn code_offsets(binary: &Binary) -> impl Iterator<Item = u64> + use<> {
    let entry = binary.offset_of(binary.entry()).unwrap_or(0);
    let start = entry.saturating_sub(0x100);
    (start..start.saturating_add(0x400)).step_by(7)
}

pub fn elf(bytes: &[u8], dir: &Path) -> usize {
    let Ok(binary) = Binary::from_bytes(bytes.to_vec()) else {
        return 0;
    };
    save(bytes, dir);
    let kind = match bytes.len() % 8 {
        1 => ObjectKind::Module { start: 0x100 },
        _ => ObjectKind::File { inode: None },
    };
    let resolver = resolver(confined(dir));
    let key = key_of(kind);
    check_spans(&resolver, &key, code_offsets(&binary));
    count_names(&resolver, &key, code_offsets(&binary))
}

/// However odd the tables, an offset has the name of its span's start.
fn check_spans(resolver: &Resolver, key: &ObjectKey, offsets: impl Iterator<Item = u64>) {
    let Some(spans) = resolver.spans(key, Detail::default()) else {
        return;
    };
    let starts = offsets.filter_map(|offset| Some([offset, spans.find(offset)?.1]));
    let pairs = starts.filter(|&[_, start]| spans.is_function(start));
    let places = Vec::from_iter(pairs.flatten().map(|offset| Place { offset, epoch: 0 }));
    let resolved = resolver.resolve(key, &places, Detail::default());
    for index in (0..places.len()).step_by(2) {
        assert_eq!(resolved.frames_of(index).len(), 1);
        assert_eq!(resolved.frames_of(index), resolved.frames_of(index + 1));
    }
}

/// Unwinds from many places in the binary, over a stack of addresses in it and in itself.
pub fn cfi(bytes: &[u8], _: &Path) -> usize {
    const STACK: u64 = 0x7000_0000;
    let Ok(binary) = Binary::from_bytes(bytes.to_vec()) else {
        return 0;
    };
    let (arch, offsets) = (binary.arch(), Vec::from_iter(code_offsets(&binary)));
    let mask = sample_mask(arch).unwrap_or(0);
    let program_counter = if arch == Arch::Aarch64 { 32 } else { 8 };
    let table = UnwindTable::new(Arc::new(binary), || None);
    let code_at = |offset| match offset {
        STACK.. => Code::Unmapped,
        offset => Code::File {
            table: &table,
            offset,
        },
    };
    let slots = (0..).zip(offsets.iter().rev().take(64));
    let slots = slots.flat_map(|(index, &offset)| [STACK + 16 * index + 32, offset]);
    let stack: Vec<u8> = slots.flat_map(u64::to_le_bytes).collect();
    let (mut unwinder, mut frames, mut count) = (Unwinder::default(), Vec::new(), 0);
    for (time, &offset) in (0..).zip(&offsets) {
        let value = |bit| match bit == program_counter {
            true => offset,
            false => STACK,
        };
        let registers = (0..64).filter(|bit| mask >> bit & 1 != 0).map(value);
        let registers: Vec<u8> = registers.flat_map(u64::to_le_bytes).collect();
        let snapshot = Snapshot {
            arch,
            time,
            abi: 2,
            mask,
            registers: Words::new(&registers, Endian::Little),
            stack: &stack[..stack.len() >> (time % 4)],
            ..Snapshot::default()
        };
        unwinder.unwind(&snapshot, code_at, &mut frames);
        count += frames.len().saturating_sub(1);
    }
    count
}

fn jit_key(dump: Option<JitFile>) -> ObjectKey {
    key_of(ObjectKind::Jit(Box::new(JitImage {
        program: "node".into(),
        maps: vec![JitFile {
            path: INPUT.into(),
            ..JitFile::default()
        }],
        dumps: Vec::from_iter(dump),
        ..JitImage::default()
    })))
}

pub fn jitdump(bytes: &[u8], dir: &Path) -> usize {
    save(bytes, dir);
    let dump = JitFile {
        path: INPUT.into(),
        ..JitFile::default()
    };
    let words = bytes.windows(8).step_by(4).take(512);
    let offsets = words.map(|word| u64::from_le_bytes(word.try_into().unwrap()));
    count_names(&resolver(confined(dir)), &jit_key(Some(dump)), offsets)
}

/// Reads the text as a perf map file, and as the kallsyms of a kernel and of a module.
pub fn symbol_text(bytes: &[u8], dir: &Path) -> usize {
    save(bytes, dir);
    let text = String::from_utf8_lossy(bytes);
    let number = |word| u64::from_str_radix(word, 16).ok();
    let starts = text.split_whitespace().filter_map(number).take(256);
    let offsets = starts.flat_map(|start| [start, start.wrapping_add(9)]);
    let start = offsets.clone().last().unwrap_or(0).wrapping_sub(9);
    let anchor = Some(("_text".into(), 0xffff_ffff_8100_0000));
    let keys = [
        jit_key(None),
        key_of(ObjectKind::Kernel { anchor }),
        key_of(ObjectKind::Module { start }),
    ];
    // The kernel's own copy, in the cache, is bisected rather than parsed.
    let id = reperf::base::BuildId::new(&[1; 20]).unwrap();
    let cached = ObjectKey {
        identity: Some(reperf::base::Identity::BuildId(id)),
        ..keys[1].clone()
    };
    let from_cache = resolver(confined(dir));
    let entry = (from_cache.store().cache()).path_of(id, reperf::binary::EntryKind::Kallsyms);
    std::fs::create_dir_all(entry.parent().unwrap()).unwrap();
    std::fs::write(entry, bytes).unwrap();
    let given = resolver(StoreOptions {
        kallsyms: Some(dir.join(INPUT)),
        ..confined(dir)
    });
    let counts = keys.map(|key| count_names(&given, &key, offsets.clone()));
    counts.iter().sum::<usize>() + count_names(&from_cache, &cached, offsets)
}

/// The input is one `format` file with ID 1, or a whole blob. Its own bytes serve as samples.
pub fn tracepoint(bytes: &[u8], _: &Path) -> usize {
    let files = reperf::format::tracing::TracingFiles {
        formats: vec![("system".into(), bytes.to_vec())],
        ..Default::default()
    };
    let blob = TracingData::parse(bytes);
    let blob = blob.or_else(|_| TracingData::parse(&files.encode(Endian::Little)));
    let (blob, mut out) = (blob.unwrap(), Vec::new());
    let tail = &bytes[bytes.len().saturating_sub(128)..];
    for format in (0..2048).filter_map(|id| blob.format(id)) {
        for raw in [tail, &[0; 128], &[1; 128], &[0xff; 128], &[0x80; 9]] {
            format.write(raw, &|address| Some(("f".into(), address)), &mut out);
            format.write_fields(raw, &mut out);
        }
    }
    out.len()
}

/// The input is a compressed archive, or a tar file, whose checksums are put right.
pub fn archive(bytes: &[u8], dir: &Path) -> usize {
    const CHECKSUM: std::ops::Range<usize> = 148..156;
    let mut tar = bytes.to_vec();
    for block in tar.as_chunks_mut::<512>().0 {
        if block[257..].starts_with(b"ustar") {
            block[CHECKSUM].fill(b' ');
            let sum: u32 = block.iter().map(|&byte| u32::from(byte)).sum();
            block[CHECKSUM].copy_from_slice(format!("{sum:07o}\0").as_bytes());
        }
    }
    match tar == bytes && bytes.starts_with(b"\x28\xb5") {
        true => save(bytes, dir),
        false => save(&zstd::bulk::compress(&tar, 1).unwrap(), dir),
    }
    let room = tempfile::tempdir_in(dir).unwrap();
    let destination = Destination {
        dir: &room.path().join("out"),
        replace: true,
        cache: &Cache::new(Some(room.path().join("cache"))),
    };
    let unpacked = destination.unpack(File::open(dir.join(INPUT)).unwrap());
    for entry in room.path().read_dir().unwrap() {
        let name = entry.unwrap().file_name();
        assert!(name == "out" || name == "cache", "{name:?} was written");
    }
    unpacked.map_or(0, |unpacked| 1 + unpacked.cache_files)
}

/// Parses, and opens nothing.
pub fn events(bytes: &[u8], _: &Path) -> usize {
    let selection = Selection::parse(&String::from_utf8_lossy(bytes));
    let count = selection.map(|selection| selection.events.len());
    count.map_err(|error| error.to_string()).unwrap_or(0)
}
