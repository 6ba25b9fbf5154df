//! Perf map files and jitdumps, written by the tests.

use std::sync::Arc;

use reperf::base::{JitFile, JitImage, ObjectKey, ObjectKind};
use reperf::binary::{RecordingClock, Store, StoreOptions};
use reperf::symbols::{Place, Resolver, ResolverOptions};

use crate::names::damage::mutations;
use crate::names::lookup::*;
use crate::support::*;

fn image(scratch: &Scratch, program: &str, has_dump: bool) -> JitImage {
    let file = |name| JitFile {
        path: scratch.path(name).as_path().into(),
        ..JitFile::default()
    };
    JitImage {
        pid: 7,
        program: program.into(),
        maps: vec![file("perf-7.map")],
        dumps: Vec::from_iter(has_dump.then(|| file("jit-7.dump"))),
        ..JitImage::default()
    }
}

fn jit_key(scratch: &Scratch, program: &str, has_dump: bool) -> ObjectKey {
    ObjectKey {
        path: "/tmp/perf-7.map".into(),
        identity: None,
        kind: ObjectKind::Jit(Box::new(image(scratch, program, has_dump))),
    }
}

fn on_clock(scratch: &Scratch, is_monotonic: bool) -> Resolver {
    let store = Store::new(StoreOptions {
        cache_dir: Some(scratch.path(".debug")),
        clock: RecordingClock {
            is_monotonic,
            ..Default::default()
        },
        ..Default::default()
    });
    Resolver::new(Arc::new(store), ResolverOptions::default())
}

#[test]
fn map_lines_are_read_as_runtimes_write_them_and_must_agree() {
    let scratch = Scratch::new();
    scratch.write(
        "perf-7.map",
        "\u{feff}1000 100 old\n\n0x1040 0X10 new\n0x1100 0X10 one(int, int)\r\n1100 8 one(int, int)\n\
        2000 10\nnonsense\n  3000\t 1A\t  tabs \nffffffffffffffff ff top\n4000 0 empty\n5000 1",
    );
    let offsets = [
        0x1000, 0x1040, 0x1050, 0x1100, 0x2000, 0x3019, 0x4000, 0x5000,
    ];
    let resolved =
        on_clock(&scratch, false).resolve(&jit_key(&scratch, "", false), &places(offsets), FULL);
    assert_eq!(
        spell(&resolved),
        ["old", "?", "old", "one(int, int)", "?", "tabs", "?", "?"]
    );
}

#[test]
fn a_known_runtime_with_no_map_is_told_its_flag() {
    let scratch = Scratch::new();
    for (program, flag) in [
        ("node", "--perf-basic-prof"),
        ("java", "-XX:+DumpPerfMapAtExit"),
        ("python3.13", "-X perf"),
    ] {
        let resolved = on_clock(&scratch, false).resolve(
            &jit_key(&scratch, program, false),
            &places([1]),
            BARE,
        );
        assert!(resolved.why_unnamed.unwrap().contains(flag), "{program}");
    }
}

/// `first` is loaded at 0x1000 at time 10 and moves to 0x2000 at 20. `second` takes its place at 30.
fn dump(big_endian: bool, flags: u64) -> Vec<u8> {
    let long = |n: u64| {
        if big_endian {
            n.to_be_bytes()
        } else {
            n.to_le_bytes()
        }
        .to_vec()
    };
    let short = |n: u32| {
        if big_endian {
            n.to_be_bytes()
        } else {
            n.to_le_bytes()
        }
        .to_vec()
    };
    let longs = |numbers: &[u64]| numbers.iter().flat_map(|&n| long(n)).collect::<Vec<_>>();
    let record = |kind, time, body: &[&[u8]]| {
        [
            short(kind),
            short(16 + body.concat().len() as u32),
            long(time),
            body.concat(),
        ]
        .concat()
    };
    let load = |time, index, name: &[u8]| {
        record(
            0,
            time,
            &[&longs(&[0, 0x1000, 0x1000, 32, index]), name, &[0x90; 32]],
        )
    };
    let line =
        |address, line, file: &[u8]| [&long(address), &short(line), &short(0), file].concat();
    [
        [0x4a69_5444, 1, 40, 62, 0, 7].map(short).concat(),
        longs(&[0, flags]),
        record(
            2,
            9,
            &[
                &longs(&[0x1000, 2]),
                &line(0x1000, 3, b"a.js\0"),
                &line(0x1010, 4, b"\xff\0"),
            ],
        ),
        load(10, 1, b"first\0"),
        record(99, 11, &[b"unknown"]),
        load(30, 2, b"second\0"),
        record(1, 20, &[&longs(&[0, 0x2000, 0x1000, 0x2000, 32, 1])]),
    ]
    .concat()
}

/// The names of `(address, time)` pairs, and why some have none.
fn names_at(scratch: &Scratch, monotonic: bool, samples: &[(u64, u64)]) -> (Vec<String>, String) {
    let (resolver, key) = (on_clock(scratch, monotonic), jit_key(scratch, "node", true));
    let history = resolver.jit_epochs(&image(scratch, "node", true));
    let place = |&(offset, time)| Place {
        offset,
        epoch: history.as_ref().map_or(0, |h| h.epoch(offset, time)),
    };
    let resolved = resolver.resolve(&key, &Vec::from_iter(samples.iter().map(place)), FULL);
    (spell(&resolved), resolved.why_unnamed.unwrap_or_default())
}

const SAMPLES: [(u64, u64); 5] = [
    (0x1000, 5),
    (0x1000, 15),
    (0x1000, 35),
    (0x2010, 25),
    (0x9000, 25),
];

#[test]
fn code_that_moves_or_is_replaced_is_named_by_time() {
    let scratch = Scratch::new();
    scratch.write("perf-7.map", "1000 20 second\n9000 10 only_in_the_map\n");
    for big_endian in [false, true] {
        scratch.write("jit-7.dump", dump(big_endian, 0));
        let expected = [
            "?",
            "first a.js:3",
            "second",
            "first a.js:4",
            "only_in_the_map",
        ];
        assert_eq!(names_at(&scratch, true, &SAMPLES).0, expected);
    }
}

#[test]
fn on_another_clock_only_addresses_that_were_never_reused_are_named() {
    let scratch = Scratch::new();
    for (monotonic, flags) in [(false, 0), (true, 1)] {
        scratch.write("jit-7.dump", dump(false, flags));
        let (names, why) = names_at(&scratch, monotonic, &SAMPLES);
        assert_eq!(names, ["?", "?", "?", "first a.js:4", "?"]);
        assert!(why.contains("-k mono"), "{why}");
    }
}

#[test]
fn the_garbled_line_tables_of_node_20_are_read_by_their_stride() {
    let scratch = Scratch::new();
    let mut dump = dump(false, 0);
    dump.truncate(40);
    dump[16..20].copy_from_slice(&0xdead_beef_u32.to_le_bytes());
    let longs = |numbers: &[u64]| Vec::from_iter(numbers.iter().flat_map(|n| n.to_le_bytes()));
    let line = |address, line| [&longs(&[address, line])[..], b"\x19y\0\x7f\0"].concat();
    let lines = [longs(&[0x1000, 2]), line(0x1040, 3), line(0x1050, 4)].concat();
    let load = [
        &longs(&[0, 0x1000, 0x1000, 32, 1])[..],
        b"JS:*f a.js:1:9\0",
        &[0; 32],
    ]
    .concat();
    for (kind, body) in [(2, lines), (0, load)] {
        dump.extend(
            longs(&[kind | (16 + body.len() as u64) << 32, 1])
                .into_iter()
                .chain(body),
        );
    }
    scratch.write("jit-7.dump", dump);
    let (names, _) = names_at(&scratch, true, &[(0x100f, 2), (0x1010, 2)]);
    assert_eq!(names, ["JS:*f a.js:1:9 a.js:3", "JS:*f a.js:1:9 a.js:4"]);
}

#[test]
fn a_cut_dump_gives_its_whole_records_and_a_corrupt_one_no_panic() {
    let (scratch, whole) = (Scratch::new(), dump(false, 0));
    scratch.write("jit-7.dump", &whole[..whole.len() - 1]);
    assert_eq!(
        names_at(&scratch, true, &SAMPLES).0[1..4],
        ["first a.js:3", "second", "?"]
    );
    for bytes in mutations(&whole, 1000) {
        scratch.write("jit-7.dump", bytes);
        assert_eq!(names_at(&scratch, true, &SAMPLES).0.len(), SAMPLES.len());
    }
}
