//! Every whole record of a damaged recording is used, and the damage is named.

use std::fs::File;
use std::io::{Seek, Write};

use reperf::format::{Endian, FileHeader, Header, RawRecord, Record, feature, record_kind};
use reperf::session::{DamageKind, Item, Session, Tally};

use super::{fixture, fixtures};
use crate::support::synthetic::{Synthetic, words};
use crate::support::{Scratch, rows};

/// The number of sample records that a reader is given, and the tally. `None` if it is refused.
fn read_file(file: &File) -> Option<(usize, Tally)> {
    let mut session = Session::from_file(file.try_clone().unwrap(), "test").ok()?;
    let mut samples = 0;
    while let Some(window) = session.next_window().ok()? {
        for chunk in &window.chunks {
            let mut last = None;
            let count = |item: Item, _: RawRecord| {
                if let Item::Hit(hit) = item {
                    samples += usize::from(last.replace(hit.moment) != Some(hit.moment));
                }
            };
            session.visit(chunk, count).unwrap();
        }
    }
    Some((samples, session.recording().tally.clone()))
}

fn file_of(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
    file
}

fn read(bytes: &[u8]) -> (usize, Tally) {
    read_file(&file_of(bytes)).expect("it was refused")
}

fn header_of(file: &[u8]) -> Option<FileHeader> {
    match Header::decode(file).unwrap() {
        Header::File(header) => Some(header),
        Header::Pipe(_) => None,
    }
}

/// Each record of an intact recording, with its offset.
fn records(file: &[u8]) -> Vec<(usize, RawRecord<'_>)> {
    let data = header_of(file).map(|header| (header.data.offset, header.data.end()));
    let (start, end) = data.unwrap_or((Header::PIPE_SIZE as u64, file.len() as u64));
    let mut next = start as usize;
    let placed = RawRecord::all(&file[next..end as usize], Endian::Little).map(|raw| {
        next += raw.bytes.len();
        (next - raw.bytes.len(), raw)
    });
    placed.collect()
}

/// For each sample, the length at which a cut file holds all the bytes that it comes from.
fn sample_ends(file: &[u8]) -> Vec<usize> {
    let mut expander = zstd::stream::write::Decoder::new(Vec::new()).unwrap();
    let (mut ends, mut expanded_samples) = (Vec::new(), 0);
    let is_sample = |raw: &RawRecord| raw.kind == record_kind::SAMPLE;
    for (offset, raw) in records(file) {
        let mut count = usize::from(is_sample(&raw));
        if let Ok(Record::Compressed(piece)) = Record::decode(raw) {
            expander.write_all(piece).and(expander.flush()).unwrap();
            let inner = RawRecord::all(expander.get_ref(), Endian::Little);
            count = inner.filter(is_sample).count() - expanded_samples;
            expanded_samples += count;
        }
        ends.extend(std::iter::repeat_n(offset + raw.bytes.len(), count));
    }
    ends
}

#[test]
fn every_cut_gives_every_whole_sample_and_is_noticed() {
    for path in fixtures("recordings", ".data") {
        let bytes = std::fs::read(&path).unwrap();
        let (ends, file) = (sample_ends(&bytes), file_of(&bytes));
        let (whole, tally) = read(&bytes);
        assert!(whole > 0 && tally.damage.is_none(), "{path:?}: {tally:?}");
        assert_eq!(tally.sample_count(), ends.len() as u64, "{path:?}");
        let starts: Vec<usize> = records(&bytes).iter().map(|(at, _)| *at).collect();
        let (is_pipe, data_end) = (header_of(&bytes).is_none(), starts[starts.len() - 1]);
        // Past the records, one cut is much like the next.
        for len in (0..bytes.len())
            .rev()
            .filter(|len| *len < data_end + 64 || len % 61 == 0)
        {
            file.set_len(len as u64).unwrap();
            let expected = ends.partition_point(|&end| end <= len);
            let Some((samples, tally)) = read_file(&file) else {
                assert_eq!(expected, 0, "{path:?} is refused at {len}");
                continue;
            };
            assert!(samples >= expected, "{path:?} at {len}: {samples}");
            assert!(samples <= ends.partition_point(|&end| end <= len + 0xffff));
            // A pipe has no length, so one that ends between records looks whole.
            let offset = tally.damage.map(|damage| damage.offset as usize);
            let looks_whole = is_pipe && starts.contains(&len);
            assert!(
                offset.is_some_and(|at| at <= len) || looks_whole,
                "{path:?} at {len}"
            );
        }
    }
}

#[test]
fn a_cut_gives_names_one_warning_and_status_3_from_a_file_or_a_pipe() {
    let scratch = Scratch::new();
    scratch.write("spin", fixture("spin"));
    scratch.ok("reperf buildid-cache --add spin");
    for name in ["stacks.data", "pipe.data"] {
        let bytes = fixture(name);
        let cut = sample_ends(&bytes)[9];
        scratch.write("cut", &bytes[..cut + 3]);
        for input in ["reperf report -i cut", "cat cut | reperf report -i -"] {
            let outcome = scratch.run(&format!("{input} --no-children -g none -F sample,sym"));
            let warning = format!("damaged at offset {cut}: it is cut short");
            assert_eq!(outcome.status, Some(3), "{}", outcome.stderr);
            assert_eq!(outcome.stderr.matches("Warning").count(), 1);
            assert!(outcome.stderr.contains(&warning), "{}", outcome.stderr);
            assert!(outcome.stdout.contains("# Samples: 10 "), "{input}");
            assert!(rows(&outcome.stdout)[0].ends_with("leaf"), "{input}");
        }
    }
}

#[test]
fn a_killed_perf_loses_no_sample_and_its_names_are_said_to_be_unproven() {
    for name in ["perf-stacks.data", "perf-compressed.data"] {
        let mut bytes = fixture(name);
        let (whole, mut header) = (read(&bytes).0, header_of(&bytes).unwrap());
        bytes.truncate(header.data.end() as usize);
        header.data.size = 0;
        bytes[..FileHeader::SIZE].copy_from_slice(&header.encode());
        assert_eq!(read(&bytes).0, whole);
        let scratch = Scratch::new();
        scratch.write("perf.data", bytes);
        let outcome = scratch.run("reperf script");
        assert_eq!(outcome.status, Some(3));
        assert!(outcome.stderr.contains("did not finish"), "{outcome:?}");
        // With -z, perf never writes build-ids.
        let had_ids = header.features.contains(&feature::BUILD_ID);
        assert_eq!(outcome.stderr.contains("build-ids are lost"), had_ids);
        assert!(had_ids || name.contains("compressed"));
    }
}

#[test]
fn no_flip_of_the_header_s_offsets_and_sizes_loses_a_sample() {
    const DATA: std::ops::Range<usize> = 40..56;
    for name in ["events.data", "compressed.data", "perf-stacks.data"] {
        let bytes = fixture(name);
        let whole = read(&bytes).0;
        // The attrs' own place may be moved to bytes that pass for events.
        for bit in (8 * 16..8 * 24).chain(8 * DATA.start..8 * DATA.end) {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            let (samples, tally) = read(&flipped);
            assert_eq!(samples, whole, "{name}, bit {bit}");
            let kind = tally.damage.map(|damage| damage.kind);
            assert_eq!(kind, Some(DamageKind::BadHeader), "{name}, bit {bit}");
        }
    }
}

#[test]
fn a_flipped_record_size_costs_at_most_that_record_and_is_noticed() {
    for name in [
        "flat.data",
        "stacks.data",
        "events.data",
        "perf-stacks.data",
    ] {
        let bytes = fixture(name);
        let whole = read(&bytes).0;
        let checked = records(&bytes).into_iter().filter(|(_, raw)| {
            raw.kind < record_kind::FIRST_USER || raw.kind == record_kind::FINISHED_ROUND
        });
        for ((offset, raw), bit) in checked.flat_map(|found| (0..16).map(move |bit| (found, bit))) {
            let mut flipped = bytes.clone();
            flipped[offset + 6 + bit / 8] ^= 1 << (bit % 8);
            let (samples, tally) = read(&flipped);
            let lost = usize::from(raw.kind == record_kind::SAMPLE);
            let place = format!("{name}, type {} at {offset}, bit {bit}", raw.kind);
            assert!(
                (whole - lost..=whole).contains(&samples),
                "{place}: {samples}"
            );
            assert!(tally.damage.is_some(), "{place}");
        }
    }
}

fn six_samples() -> Synthetic {
    let mut recording = Synthetic::new(&["cycles"]);
    (0..6).for_each(|_| _ = recording.stack(0, 1, "main;work"));
    recording
}

#[test]
fn records_resume_after_garbage_in_every_container() {
    let lengths = |kind| Record::Other {
        kind,
        misc: 0,
        body: &[0xff; 40],
    };
    let mut odd = Synthetic::new(&["cycles"]);
    odd.push(lengths(record_kind::AUXTRACE))
        .push(lengths(record_kind::TRACING_DATA))
        .push(lengths(record_kind::ID_INDEX));
    odd.records[2][6] += 100;
    let garbage = [vec![0; 70_000], vec![0xee; 13], words(&[9 | 16 << 48, 1])];
    for garbage in garbage.into_iter().chain(odd.records) {
        let mut recording = six_samples();
        recording.records.insert(7, garbage.clone());
        recording.records.insert(4, garbage.clone());
        let packed = recording.compressed(record_kind::COMPRESSED, 100);
        let is_payload = garbage[0] == record_kind::AUXTRACE as u8;
        // Only where the end is known can a payload be seen to run past it.
        let packed = (!is_payload).then(|| packed.file());
        for bytes in [recording.file(), recording.pipe()]
            .into_iter()
            .chain(packed)
        {
            let (samples, tally) = read(&bytes);
            assert_eq!(
                (samples, tally.damage.is_some()),
                (6, true),
                "{}",
                garbage[0]
            );
        }
    }
}

#[test]
fn a_finished_recording_with_no_records_is_not_damaged() {
    assert_eq!(read(&Synthetic::new(&["cycles"]).file()).1.damage, None);
}

#[test]
fn damage_in_a_directory_names_its_file() {
    let (scratch, mut recording) = (Scratch::new(), six_samples());
    recording.features.directory = Some(1);
    let records = recording.records.concat();
    scratch.ok("mkdir perf.data");
    scratch.write("perf.data/data", recording.with_records(Vec::new()).file());
    scratch.write("perf.data/data.0", &records);
    scratch.write("perf.data/data.1", &records[..records.len() - 1]);
    let outcome = scratch.run("reperf report");
    assert!(outcome.stdout.contains("# Samples: 11 "));
    assert!(outcome.stderr.contains("perf.data/data.1 is damaged"));
}
