//! Contrived files cost little: past a limit they are refused, and below it work follows size.

use reperf::base::{BuildId, CpuMode};
use reperf::format::*;

use crate::support::synthetic::{KERNEL, Synthetic};
use crate::support::{Outcome, Scratch, rows};

/// Runs with 1 GB of address space and 10 s of CPU.
fn confined(file: Vec<u8>, command: &str) -> Outcome {
    let scratch = Scratch::new();
    scratch.write("perf.data", file);
    scratch.run(&format!(
        "ulimit -v 1000000; ulimit -t 10; export RAYON_NUM_THREADS=2 MALLOC_ARENA_MAX=2
         timeout 300 \"$REPERF\" {command}"
    ))
}

#[track_caller]
fn expect(outcome: &Outcome, status: i32, phrase: &str) {
    assert_eq!(outcome.status, Some(status), "{}", outcome.stderr);
    assert!(outcome.stderr.contains(phrase), "{}", outcome.stderr);
}

fn one_sample() -> Synthetic {
    let mut recording = Synthetic::new(&["cycles"]);
    recording.stack(0, 5, "work");
    recording
}

fn with_events(count: usize) -> Synthetic {
    Synthetic::new(&vec!["e"; count])
}

#[test]
fn a_zstd_bomb_is_refused() {
    // A frame of blocks that each stand for 128 KiB of zeros.
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 0x50];
    frame.extend([0x02, 0x00, 0x10, 0].repeat(200));
    let mut recording = one_sample();
    recording.push(Record::Compressed(&frame));
    expect(
        &confined(recording.file(), "report"),
        1,
        "expands more than",
    );
}

#[test]
fn a_zstd_window_of_2_gib_is_damage() {
    let mut recording = one_sample();
    recording.push(Record::Compressed(&[
        0x28, 0xb5, 0x2f, 0xfd, 0, 0xa8, 0x0a, 0, 0, 1,
    ]));
    expect(
        &confined(recording.file(), "report"),
        3,
        "compressed data is corrupt",
    );
}

#[test]
fn compression_inside_compression_is_damage() {
    let once = one_sample().compressed(record_kind::COMPRESSED, 1000);
    let twice = once.compressed(record_kind::COMPRESSED, 1000);
    expect(&confined(twice.file(), "report"), 3, "a record is corrupt");
}

#[test]
fn too_many_events_are_refused() {
    let recording = Synthetic::new(&["e"]);
    let mut attr = Vec::new();
    let (event, ids) = (recording.events[0].attr.clone(), Words::default());
    let record = Record::Attr { attr: event, ids };
    record.encode_bare(&mut Writer::native(&mut attr)).unwrap();
    let file = [recording.pipe(), attr.repeat(1 << 16)].concat();
    expect(&confined(file, "report"), 1, "more than 65536 events");
}

#[test]
fn counts_in_features_allocate_nothing() {
    for number in 1..32 {
        let (mut recording, payload) = (one_sample(), &[0xff; 64]);
        recording.push(Record::Feature { number, payload });
        let outcome = confined(recording.pipe(), "report --header -I -F period");
        assert_eq!(rows(&outcome.stdout)[0].trim(), "5", "{number}");
    }
}

#[test]
fn many_build_ids_times_many_features() {
    let (mut recording, mut arch) = (one_sample(), Vec::new());
    Writer::native(&mut arch).u32(8).bytes(b"x86_64\0\0");
    for number in 1..30_000u32 {
        recording.push(Record::BuildId(BuildIdEntry {
            mode: CpuMode::User,
            pid: BuildIdEntry::HOST,
            id: BuildId::new(&number.to_le_bytes()).unwrap(),
            path: format!("/absent/{number}").into(),
        }));
        recording.push(Record::Feature {
            number: feature::ARCH.into(),
            payload: &arch,
        });
    }
    let outcome = confined(recording.pipe(), "buildid-list");
    assert_eq!(outcome.stdout.lines().count(), 29_999, "{}", outcome.stderr);
}

#[test]
fn many_programs_in_one_process() {
    let mut recording = one_sample();
    for number in 0..30_000 {
        let time = recording.comm("sh", true).id.time;
        let (pid, arguments) = (100, format!("sh\0{}", number % 2).into());
        let note = Note::CommandLine {
            pid,
            time,
            arguments,
        };
        recording.push(Record::Note(note)).stack(0, 1, "work");
    }
    let outcome = confined(recording.file(), "report -g none -F period,cmdline -t ,");
    assert_eq!(rows(&outcome.stdout)[..2], ["15000,sh 0", "15000,sh 1"]);
}

#[test]
fn huge_names_are_not_repeated_on_every_line() {
    let name = "x".repeat(60_000);
    let mut recording = Synthetic::new(&["cycles", &name]);
    recording.comm(&name, true);
    recording.map(CpuMode::Kernel, 1 << 63, 1, 0, &format!("[{name}]"));
    for offset in 0..100 {
        recording.chain(0, 1, &[KERNEL, (1 << 63) + offset]);
    }
    for command in ["report -g none", "script -G"] {
        let lines = rows(&confined(recording.file(), command).stdout);
        assert_eq!(lines.len(), 100);
        assert!(lines.iter().all(|line| line.len() < 10_000), "{command}");
    }
}

#[test]
fn one_long_name_does_not_pad_every_row() {
    let mut recording = one_sample();
    recording.stack(0, 1, &"x".repeat(8000));
    let lines = rows(&confined(recording.file(), "report -g none -F sym,period").stdout);
    assert!(lines[0].len() < 1100 && lines[1].len() > 8000);
}

#[test]
fn many_events_each_with_code_of_its_own() {
    let mut recording = with_events(4000);
    for event in 0..4000 {
        recording.chain(event, 1, &[KERNEL, event as u64 + 1]);
    }
    for command in ["report -g none", "script -G"] {
        let outcome = confined(recording.file(), command);
        assert_eq!(rows(&outcome.stdout).len(), 4000, "{}", outcome.stderr);
    }
}

#[test]
fn a_huge_group_whose_rows_tie() {
    let mut recording = with_events(20_000);
    recording.features.groups.push(Group {
        name: "all".into(),
        leader: 0,
        members: 20_000,
    });
    recording.stack(0, 1, "f").stack(0, 1, "g");
    let outcome = confined(recording.file(), "report -g none");
    assert_eq!(rows(&outcome.stdout).len(), 2, "{}", outcome.stderr);
}

#[test]
fn the_deepest_stack_that_a_record_holds() {
    let mut recording = one_sample();
    let chain: Vec<u64> = [KERNEL].into_iter().chain(1..=8180).collect();
    recording.chain(0, 5, &chain);
    for (command, lines) in [
        ("report --no-children", 8180),
        ("report -g none", 8181),
        ("script", 8182),
    ] {
        let outcome = confined(recording.file(), command);
        assert!(rows(&outcome.stdout).len() >= lines, "{}", outcome.stderr);
    }
}

#[test]
fn megabytes_of_near_records_are_searched_once() {
    let mut recording = one_sample();
    // Each claims 64 KiB, and is followed there by bytes that are no record.
    let near = [[69, 0, 0, 0, 0, 0, 0xf8, 0xff], [0xee; 8]].concat();
    recording.records.push(near.repeat(1 << 17));
    let outcome = confined(recording.stack(0, 5, "work").file(), "report");
    expect(&outcome, 3, "a record is corrupt");
}
