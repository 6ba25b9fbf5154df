//! The parallel, ordered and streaming paths against a plain model, on seeded random recordings.

mod trees;

use std::collections::BTreeMap;

use reperf::base::CpuMode;
use reperf::format::{Endian, Record, record_kind};

use crate::support::Scratch;
use crate::support::synthetic::{Random, Synthetic, USER};

type Totals = BTreeMap<(String, String), u64>;

/// A machine on which processes fork, exec, rename themselves, map over old maps and reuse pids.
#[derive(Default)]
struct Model {
    comms: BTreeMap<u32, String>,
    /// The object in each page of each process.
    pages: BTreeMap<u32, [Option<String>; 8]>,
    totals: Totals,
}

impl Model {
    fn step(&mut self, random: &mut Random, recording: &mut Synthetic, serial: usize) {
        let (pid, page) = (100 + random.below(4) as u32, random.below(8));
        let choice = if self.comms.contains_key(&pid) {
            random.below(300)
        } else {
            0
        };
        recording.on(pid, pid);
        match choice {
            0 | 1 => {
                recording.comm(format!("c{serial}"), choice == 0);
                self.comms.insert(pid, format!("c{serial}"));
                if choice == 0 {
                    self.pages.insert(pid, Default::default());
                }
            }
            2 => {
                let child = 100 + (pid + 1) % 4;
                recording.fork(child, child);
                self.comms.insert(child, self.comms[&pid].clone());
                self.pages.insert(child, self.pages[&pid].clone());
            }
            3..40 => {
                let (len, name) = (
                    1 + random.below(8 - page),
                    format!("lib{}.so", random.below(9)),
                );
                recording.map(
                    CpuMode::User,
                    0x1000 * page as u64,
                    0x1000 * len as u64,
                    0,
                    &format!("/absent/{name}"),
                );
                self.pages.get_mut(&pid).unwrap()[page..page + len].fill(Some(name));
            }
            _ => {
                let period = 1 + random.below(1000) as u64;
                let callers = (0..random.below(40)).map(|_| 8 + 0x800 * random.below(3) as u64);
                recording.chain(
                    0,
                    period,
                    &[USER, 0x1000 * page as u64 + 8]
                        .into_iter()
                        .chain(callers)
                        .collect::<Vec<_>>(),
                );
                let object = self.pages[&pid][page].clone().unwrap_or("[unknown]".into());
                *self
                    .totals
                    .entry((self.comms[&pid].clone(), object))
                    .or_default() += period;
            }
        }
    }
}

/// The records are dealt to two rings that are drained in turn, one always lagging a round.
fn recording(seed: u64, endian: Endian, steps: usize) -> (Synthetic, Totals) {
    let (mut random, mut model, mut recording) =
        (Random(seed), Model::default(), Synthetic::new(&["cycles"]));
    recording.endian = endian;
    (0..steps).for_each(|serial| model.step(&mut random, &mut recording, serial));
    let (in_order, mut lagging) = (std::mem::take(&mut recording.records), Vec::new());
    for round in in_order.chunks(500) {
        let (prompt, late): (Vec<_>, Vec<_>) =
            round.iter().cloned().partition(|_| random.below(2) == 0);
        recording.records.extend(
            prompt
                .into_iter()
                .chain(std::mem::replace(&mut lagging, late)),
        );
        recording.push(Record::FinishedRound);
    }
    recording.records.extend(lagging);
    (recording, model.totals)
}

fn totals(lines: &str, cells: impl Fn(&str) -> [&str; 3]) -> Totals {
    let mut totals = Totals::new();
    for [comm, object, period] in lines.lines().filter(|line| !line.is_empty()).map(cells) {
        *totals.entry((comm.into(), object.into())).or_default() += period.parse::<u64>().unwrap();
    }
    totals
}

#[test]
fn each_sample_goes_to_who_ran_and_what_was_mapped_at_its_time() {
    let scratch = Scratch::new();
    for seed in 0..8 {
        let (recording, expected) = recording(seed, Endian::Little, 2000);
        scratch.write("perf.data", recording.file());
        let report = scratch.ok("reperf report -q -g none -F comm,dso,period -t '|'");
        assert_eq!(
            totals(&report, |line| line
                .split('|')
                .collect::<Vec<_>>()
                .try_into()
                .unwrap()),
            expected
        );
        let script = scratch.ok("reperf script -G -F comm,period,ip,dso");
        let from_script = totals(&script, |line| {
            let words: Vec<&str> = line.split_whitespace().collect();
            [
                words[0],
                words[3]
                    .trim_matches(['(', ')'])
                    .trim_start_matches("/absent/"),
                words[1],
            ]
        });
        assert_eq!(from_script, expected);
    }
}

#[test]
fn every_container_and_thread_count_gives_the_same_output() {
    let scratch = Scratch::new();
    // Several chunks' worth, so that workers share them out.
    let (recording, _) = self::recording(99, Endian::Little, 16_000);
    let mut unmarked = recording.clone();
    unmarked
        .records
        .retain(|record| record[0] != record_kind::FINISHED_ROUND as u8);
    scratch.write("file", recording.file());
    scratch.write("pipe", recording.pipe());
    scratch.write("unmarked", unmarked.pipe());
    scratch.write(
        "zstd",
        recording.compressed(record_kind::COMPRESSED, 30_001).file(),
    );
    scratch.write(
        "zstd2",
        recording.compressed(record_kind::COMPRESSED2, 7001).pipe(),
    );
    scratch.write(
        "big-endian",
        self::recording(99, Endian::Big, 16_000).0.file(),
    );
    std::fs::create_dir(scratch.path("threads")).unwrap();
    let third = |number| {
        unmarked.with_records(
            unmarked
                .records
                .iter()
                .skip(number)
                .step_by(3)
                .cloned()
                .collect(),
        )
    };
    let mut first = third(0);
    first.features.directory = Some(1);
    scratch.write("threads/data", first.file());
    scratch.write("threads/data.0", third(1).records.concat());
    scratch.write(
        "threads/data.1",
        third(2)
            .compressed(record_kind::COMPRESSED2, 9001)
            .records
            .concat(),
    );
    scratch.write("threads/data.2", "");

    for command in ["report -g graph,2", "script --max-stack 3 --ns"] {
        let expected = scratch.ok(&format!("RAYON_NUM_THREADS=1 reperf {command} -i file"));
        assert!(expected.len() > 10_000);
        let from_files = ["file", "pipe", "zstd", "zstd2", "big-endian", "threads"]
            .map(|name| format!("RAYON_NUM_THREADS=3 reperf {command} -i {name}"));
        let from_pipes =
            ["file", "unmarked", "zstd2"].map(|name| format!("cat {name} | reperf {command} -i -"));
        // Pauses make the reader hand out many small windows.
        let halting = format!(
            "for piece in 0 1 2 3 4 5 6 7; do dd if=pipe bs=500001 skip=$piece count=1 status=none; sleep 0.05; done | reperf {command} -i -"
        );
        for line in from_files.into_iter().chain(from_pipes).chain([halting]) {
            assert!(scratch.ok(&line) == expected, "{line}");
        }
    }
}
