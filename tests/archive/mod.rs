//! Packing a recording for another machine, and unpacking archives that may be hostile.

mod version1;

use std::io::Read;

use tar::{EntryType, Header};

use crate::names::damage::mutations;
use crate::names::lookup::*;
use crate::names::recorded::RECORD;
use crate::support::*;

const REPORT: &str = "reperf report --stdio --sort dso,symbol,srcline 2>/dev/null";

/// Archives `perf.data`, destroys the machine, and compares the report made on a new one.
#[track_caller]
pub fn assert_travels(origin: Scratch, expected: &str, destroy: &str) {
    let before = origin.ok(REPORT);
    assert!(before.contains(expected), "{before}");
    origin.ok("reperf archive");
    assert_eq!(origin.ok("stat -c %a perf.data.tar.zst"), "600\n");
    let other = Scratch::new();
    other.write("perf.data.tar.zst", origin.read("perf.data.tar.zst"));
    origin.ok(destroy);
    drop(origin);
    other.ok("reperf archive --unpack");
    assert_eq!(other.ok(REPORT), before);
}

#[test]
fn binaries_and_their_debug_files_travel() {
    let strip = "objcopy --only-keep-debug app d && strip app && objcopy --add-gnu-debuglink=d app";
    for (compiler, then) in [
        ("cc -Wl,--build-id", strip),
        ("cc -Wl,--build-id=none", strip),
        ("cc -gsplit-dwarf", "true"),
    ] {
        let origin = Scratch::new();
        build_inlined(&origin, compiler);
        origin.ok(&format!("{then} && {RECORD} -g ./app"));
        assert_travels(origin, "inner", "true");
    }
}

#[test]
#[ignore = "needs perf and dwz"]
fn perfs_recordings_travel_even_with_no_build_ids() {
    for perf in perfs() {
        for options in ["-g", "--call-graph dwarf", "-g --threads"] {
            let origin = Scratch::new();
            build_inlined(&origin, "cc -Wl,--build-id=none");
            origin.ok("cp app twin && dwz -m common app twin");
            origin.ok(&format!(
                "{perf} record -o perf.data -q -e cpu-clock -F 999 {options} ./app"
            ));
            assert_travels(origin, "inner", "true");
        }
    }
}

/// A scratch folder with a small recording of `./spin`.
fn recorded() -> Scratch {
    let scratch = Scratch::new();
    scratch.build_spin("-Wl,--build-id");
    scratch.ok(&format!("{RECORD} ./spin 30"));
    scratch
}

#[test]
fn what_is_missing_is_listed_and_left_out() {
    let scratch = recorded();
    assert_eq!(scratch.ok("reperf buildid-cache --missing perf.data"), "");
    let key = key_of(&scratch, "spin");
    scratch.ok("reperf buildid-cache --remove spin");
    let missing = scratch.ok("reperf buildid-cache --missing perf.data | tee ids");
    assert_eq!(
        missing,
        format!("{} {}\n", key.identity.unwrap().id(), key.path)
    );

    scratch.ok(
        "reperf archive --exclude-buildids ids && reperf --buildid-dir c archive --unpack -C d",
    );
    assert_eq!(
        scratch.ok("reperf --buildid-dir c buildid-cache -M d/perf.data"),
        missing
    );
    let packed = scratch.run("mv spin away && reperf archive");
    assert!(
        packed.stderr.contains(&format!("Left out {}", key.path)),
        "{}",
        packed.stderr
    );
    assert_eq!(
        scratch.ok("mv away spin && reperf buildid-cache -a perf.data -M perf.data"),
        ""
    );
}

#[test]
fn no_recording_is_replaced_unasked() {
    let scratch = recorded();
    let recording = scratch.read("perf.data");
    assert_eq!(scratch.run("reperf archive -o perf.data").status, Some(1));
    scratch.ok("reperf archive && echo newer > perf.data");
    assert!(
        scratch
            .run("reperf archive --unpack")
            .stderr
            .contains("add -f")
    );
    assert_eq!(scratch.read("perf.data"), b"newer\n");
    scratch.ok("reperf archive --unpack -f");
    assert_eq!(scratch.read("perf.data"), recording);
}

/// An archive whose members have any name and type. A link's data is its target.
fn forge(members: &[(EntryType, &str, &[u8])]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for &(kind, name, data) in members {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        let is_link = kind.is_symlink() || kind.is_hard_link();
        if is_link {
            header.set_link_name_literal(data).unwrap();
        }
        let data = if is_link { &[] } else { data };
        header.set_size(data.len() as u64);
        header.set_cksum();
        tar.append(&header, data).unwrap();
    }
    zstd::encode_all(&tar.into_inner().unwrap()[..], 1).unwrap()
}

#[test]
fn unpacking_writes_nothing_outside_its_destination() {
    use EntryType::{Fifo, Link, Regular, Symlink};
    let scratch = recorded();
    let (data, outside) = (scratch.read("perf.data"), scratch.path("outside"));
    let (outside, absolute) = (
        outside.to_str().unwrap(),
        format!("{}/x", outside.display()),
    );
    scratch.ok("mkdir outside in");
    let cases: [&[(EntryType, &str, &[u8])]; 9] = [
        &[(Regular, "../../outside/x", &data)],
        &[(Regular, &absolute, &data)],
        &[(Regular, ".debug/../../outside/abcd/file", b"x")],
        &[
            (Symlink, "perf.data", outside.as_bytes()),
            (Regular, "perf.data/data", &data),
        ],
        &[
            (Symlink, ".debug/.build-id/ab/cd", outside.as_bytes()),
            (Regular, ".debug/.build-id/ab/cd/abcd/file", b"x"),
        ],
        &[(Link, "perf.data", b"../../spin"), (Fifo, "pipe", b"")],
        &[(Regular, ".profile", &data)],
        &[(Regular, "Makefile", b"all:")],
        &[
            (Regular, "perf.data", &data),
            (Regular, ".debug/bin/sh/abcd/elf", &scratch.read("spin")),
        ],
    ];
    for members in cases {
        scratch.write("evil", forge(members));
        let outcome =
            scratch.run("reperf --buildid-dir in/cache archive --unpack -f -C in/dir evil");
        assert_eq!(outcome.status, Some(1), "{}", members[0].1);
        assert_eq!(
            scratch.ok("find outside in/dir -mindepth 1; find in -name elf"),
            "",
            "{}",
            members[0].1
        );
    }
}

#[test]
fn bombs_and_damaged_archives_are_refused() {
    let scratch = recorded();
    let mut header = Header::new_gnu();
    header.set_path("perf.data").unwrap();
    header.set_size(1 << 40);
    header.set_cksum();
    let bomb = header.as_bytes().chain(std::io::repeat(0).take(1 << 20));
    scratch.write("bad", zstd::encode_all(bomb, 1).unwrap());
    assert!(
        scratch
            .run("reperf archive --unpack -C out bad")
            .stderr
            .contains("expands past")
    );

    scratch.ok("reperf buildid-list | sed /spin/d > ids; reperf archive --exclude-buildids ids");
    let whole = scratch.read("perf.data.tar.zst");
    for bytes in mutations(&whole, 30).filter(|bytes| *bytes != whole) {
        scratch.write("bad", bytes);
        assert_eq!(
            scratch
                .run("reperf --buildid-dir c archive --unpack -C out bad")
                .status,
            Some(1)
        );
        assert!(!scratch.path("out/perf.data").exists());
    }
}
