//! Files that are cut while they are being read.

use std::fs::File;

use reperf::format::{Record, Writer};
use reperf::profile::{Cursor, CursorOptions, Profile, Query, Reader, ReaderOptions};
use reperf::session::{DamageKind, Session};

use crate::support::Scratch;
use crate::support::synthetic::Synthetic;

const SAMPLES: usize = 30_000;

fn open_and_cut(scratch: &Scratch, len: u64, scan_first: bool) -> (Reader, usize) {
    let mut recording = Synthetic::new(&["cycles"]);
    (0..SAMPLES).for_each(|_| _ = recording.stack(0, 1, "main;work"));
    scratch.write("perf.data", recording.file());
    let mut session = Session::open(&scratch.path("perf.data"), false).unwrap();
    let window = scan_first.then(|| session.next_window().unwrap().unwrap());
    let file = File::options().write(true).open(scratch.path("perf.data"));
    file.unwrap().set_len(len).unwrap();
    let mut visited = 0;
    for chunk in window.iter().flat_map(|window| &window.chunks) {
        session.visit(chunk, |_, _| visited += 1).unwrap();
    }
    (Reader::new(session, ReaderOptions::default()), visited)
}

#[test]
fn a_recording_cut_before_or_after_its_scan_is_damaged_at_its_new_end() {
    let scratch = Scratch::new();
    for (len, scan_first) in [
        (4096, false),
        (1_000_003, false),
        (8192, true),
        (1_500_003, true),
    ] {
        let (reader, visited) = open_and_cut(&scratch, len, scan_first);
        let profile = Profile::load(reader, Query::default(), &|_| {}).unwrap();
        let samples = visited as u64 + profile.events[0].total.samples;
        assert!(
            (len / 88 - 10..len / 80).contains(&samples),
            "{len}: {samples}"
        );
        let damage = profile.sources[0].recording.tally.damage.unwrap();
        assert!(damage.offset.abs_diff(len) < 100, "{len}: {damage:?}");
        assert!(!scan_first || damage.kind != DamageKind::Unfinished);
    }
}

#[test]
fn a_recording_emptied_under_a_cursor() {
    let scratch = Scratch::new();
    let (mut reader, _) = open_and_cut(&scratch, 0, false);
    let mut cursor = Cursor::new(CursorOptions::default());
    while let Some(steps) = cursor.advance(&mut reader).unwrap() {
        assert!(steps.is_empty());
    }
    assert!(reader.recording().tally.damage.is_some());
}

#[test]
fn a_binary_cut_between_two_parts_of_a_stream_does_not_crash_its_reader() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    scratch.ok("reperf record -q -N -e cpu-clock:u -g --keep-stacks -o - ./spin 50 >whole");
    let mut rounds = Vec::new();
    for _ in 0..3 {
        Record::FinishedRound
            .encode_bare(&mut Writer::native(&mut rounds))
            .unwrap();
    }
    scratch.write("rounds", rounds);
    // The second copy of the samples arrives once the first has been named.
    let outcome = scratch.run(
        "mkfifo in; : >out; timeout 300 \"$REPERF\" script -i in -F ip,sym,srcline >out & exec 3>in
         cat whole rounds >&3
         for try in $(seq 600); do grep -q leaf out && break; sleep 0.1; done
         : >spin; tail -c +17 whole >&3; exec 3>&-; wait $!",
    );
    assert!(outcome.status == Some(0), "{outcome:?}");
    assert!(scratch.ok("cat out").contains("leaf"));
}
