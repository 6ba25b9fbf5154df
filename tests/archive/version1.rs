//! What version 1 wrote opens with its names, although its programs are long gone.

use crate::support::*;

/// The hottest function of a recording that must be read without a word.
#[track_caller]
fn hottest(scratch: &Scratch, name: &str) -> String {
    let report = scratch.run(&format!(
        "reperf report -i {name}.data --stdio --no-children -g none -s sym"
    ));
    assert_eq!((report.status, &*report.stderr), (Some(0), ""));
    let first = rows(&report.stdout).remove(0);
    first.split_whitespace().nth(2).unwrap().to_owned()
}

fn with_fixtures() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok(&format!("cp '{}'/* .", testdata("version1").display()));
    scratch
}

#[test]
fn recordings_find_their_names_in_the_cache() {
    let scratch = with_fixtures();
    scratch.ok("tar --no-same-owner -xf cache.tar.gz");
    for (name, function) in [
        ("build-id", "leaf"),
        ("hashed", "leaf"),
        ("map", "from_map"),
        ("dump", "from_dump"),
    ] {
        assert_eq!(hottest(&scratch, name), function);
    }
    let folded = scratch.ok("reperf export --format folded -i stacks.data");
    assert!(folded.contains(";main;mid;leaf "), "{folded}");
}

#[test]
fn a_later_file_with_the_same_build_id_does_not_take_their_names() {
    let scratch = with_fixtures();
    scratch.ok("tar --no-same-owner -xf cache.tar.gz");
    let listed = scratch.ok("reperf buildid-list -i build-id.data");
    let id = listed.lines().find(|line| line.ends_with("/spin")).unwrap();
    scratch.build_spin(&format!("-Dleaf=other -Wl,--build-id=0x{}", &id[..40]));
    scratch.ok("reperf record -q -e cpu-clock:u ./spin 30; rm spin");
    assert_eq!(hottest(&scratch, "perf"), "other");
    assert_eq!(hottest(&scratch, "build-id"), "leaf");
}

#[test]
fn archives_bring_their_names() {
    for (name, function) in [("build-id", "leaf"), ("map", "from_map")] {
        let scratch = with_fixtures();
        scratch.ok(&format!(
            "rm *.data; reperf archive --unpack {name}.data.tar.zst"
        ));
        assert_eq!(hottest(&scratch, name), function);
    }
}
