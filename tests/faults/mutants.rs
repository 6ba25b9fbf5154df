//! Seeded mutations of real recordings, through every command that reads one.
//!
//! `REPERF_MUTANTS` sets their number, and `REPERF_FIRST_MUTANT` the seed of the first.

use std::path::Path;

use reperf::base::parallel;

use super::{fixture, fixtures};
use crate::support::Scratch;
use crate::support::synthetic::Random;

/// Each takes `mutant`, and says in its status whether that is damaged.
const COMMANDS: &[&str] = &[
    "report --stdio -i mutant",
    "report --stdio -i mutant --no-children -g fractal,0,callee --sort pid,cpu,time,srcline",
    "report --stdio -i mutant --hierarchy --group -n --header -I",
    "report --stdio -i mutant -g folded --sort cmdline,trace,daddr,symoff --time 10%/2",
    "report --json -i mutant",
    "report --stdio -i mutant --latency",
    "report --stats -i mutant",
    "report -D -i mutant",
    "report --stdio -i - <mutant",
    "script -i mutant",
    "script -i mutant -F +pid,+misc,+srcline --show-mmap-events --show-task-events --show-switch-events",
    "evlist -v -i mutant",
    "buildid-list -i mutant",
    "buildid-list -H -i mutant",
    "buildid-cache --missing mutant",
    "archive mutant",
    "annotate --stdio -i mutant",
    "diff original mutant",
    "flamegraph -i mutant -o -",
    "export --format folded -i original mutant",
    "export --format pprof -i mutant",
    "export --format firefox -i mutant",
    "export --format json -i mutant",
];
const NAMELESS: [&str; 3] = ["evlist", "buildid-list", "buildid-cache"];
/// CPU time, so that a loaded machine does not fail the test; and wall time, for a deadlock.
const LIMITS: &str = "ulimit -t 20; ulimit -v 8000000; ulimit -f 2000000; ulimit -c 0";
const PATIENCE: &str = "timeout 300";
const TIMED_OUT: [i32; 3] = [124, 128 + libc::SIGXCPU, 128 + libc::SIGKILL];

#[derive(Debug, PartialEq, Eq)]
enum Fault {
    Panic,
    Hang,
    /// The status and the messages disagree.
    Misleading,
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn mutate(bytes: &mut Vec<u8>, random: &mut Random) {
    // perf pads its features with zeros, in which few changes matter.
    let live = (0..bytes.len()).filter(|&at| bytes[at & !7..].iter().take(8).any(|&b| b != 0));
    let live: Vec<usize> = live.collect();
    let changes = 1 << random.below(5);
    for _ in 0..changes {
        let at = match random.below(4) {
            0 => 8 + random.below(500),
            _ => live[random.below(live.len())],
        };
        let (from, len) = (live[random.below(live.len())], bytes.len());
        let word = at & !7..len.min((at & !7) + 8);
        match random.below(8) {
            0..3 => bytes[at] ^= 1 << random.below(8),
            3 => bytes[at] = random.below(256) as u8,
            4 => bytes[word].fill([0, 0xff, 0x7f][random.below(3)]),
            5 => bytes[at..len.min(at + 2)].fill([0, 0xff][random.below(2)]),
            _ => {
                let (from, at) = (from & !7, word.start);
                let count = (8 << random.below(6)).min(len - from.max(at));
                bytes.copy_within(from..from + count, at);
            }
        }
    }
    let at = random.below(bytes.len());
    match random.below(12) {
        0 | 1 => bytes.truncate(at),
        2 => _ = bytes.remove(at),
        _ => {}
    }
}

fn judge(scratch: &Scratch, command: &str) -> Result<i32, (Fault, String)> {
    let (feed, command) = match command.strip_suffix("<mutant") {
        Some(command) => ("cat mutant |", command),
        None => ("", command),
    };
    let line = format!("{LIMITS}; {feed} {PATIENCE} \"$REPERF\" {command} >output");
    let outcome = scratch.run(&line);
    let says = |phrase| outcome.stderr.contains(phrase);
    let (warns, fails) = (says("is damaged at offset"), says("reperf: "));
    let fault = match outcome.status {
        _ if says("panicked") || says("out of memory") => Fault::Panic,
        Some(status @ 0) if !warns && !fails => return Ok(status),
        Some(1 | 2) if !outcome.stderr.is_empty() => return Ok(1),
        Some(status @ 3) if warns && !fails => return Ok(status),
        Some(0..=3) => Fault::Misleading,
        Some(status) if TIMED_OUT.contains(&status) => Fault::Hang,
        _ => Fault::Panic,
    };
    Err((fault, format!("{:?}: {}", outcome.status, outcome.stderr)))
}

/// The committed recordings, and last one with stack copies, which may not be committed.
fn originals(scratch: &Scratch) -> Vec<Vec<u8>> {
    scratch.build_spin("");
    scratch.ok(
        "reperf record -q -e cpu-clock:u -F 499 --call-graph dwarf,1024 --keep-stacks ./spin 30",
    );
    let paths = fixtures("recordings", ".data").into_iter();
    let paths = paths.chain([scratch.path("perf.data")]);
    paths.map(|path| std::fs::read(path).unwrap()).collect()
}

fn workplace() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("spin", fixture("spin"));
    scratch.ok("reperf buildid-cache --add spin");
    scratch
}

#[test]
fn every_command_accepts_the_intact_and_reports_the_cut() {
    let (whole, scratch) = (fixture("waits.data"), workplace());
    scratch.write("original", &whole);
    let is_whole_reader = |command: &&&str| !command.starts_with("evlist");
    for (len, status) in [(whole.len(), 0), (whole.len() - 1, 3)] {
        scratch.write("mutant", &whole[..len]);
        for command in COMMANDS.iter().filter(is_whole_reader) {
            assert_eq!(judge(&scratch, command), Ok(status), "{command}");
        }
    }
}

#[test]
fn no_mutant_panics_hangs_or_misleads() {
    let home = Scratch::new();
    let originals = originals(&home);
    let (first, count) = (
        setting("REPERF_FIRST_MUTANT", 0),
        setting("REPERF_MUTANTS", 192),
    );
    let mut places: Vec<Scratch> = (0..parallel::width().min(4)).map(|_| workplace()).collect();
    let outcomes = parallel::map_with(&mut places, count, |scratch, index| {
        let seed = first + index;
        let random = &mut Random(seed as u64);
        let original = random.below(originals.len());
        let mut bytes = originals[original].clone();
        scratch.write("original", &bytes);
        mutate(&mut bytes, random);
        scratch.write("mutant", &bytes);
        let command = COMMANDS[seed % COMMANDS.len()];
        // The machine's libraries are slow to read, and only stack copies need them.
        let needs_machine = original + 1 == originals.len();
        let command = match command.split_once(' ') {
            Some((name, rest)) if !needs_machine && !NAMELESS.contains(&name) => {
                format!("{name} --symfs . {rest}")
            }
            _ => command.to_owned(),
        };
        judge(scratch, &command).map_err(|(fault, text)| {
            let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("mutant-{seed}"));
            std::fs::write(&kept, &bytes).unwrap();
            println!("{fault:?} in '{command}' on {kept:?}: {text}");
            fault
        })
    });
    let [sound, refused, damaged] = [0, 1, 3].map(Ok);
    let [panics, hangs, misleading] = [Fault::Panic, Fault::Hang, Fault::Misleading].map(Err);
    let counts = [sound, refused, damaged, panics, hangs, misleading]
        .map(|kind| outcomes.iter().filter(|outcome| **outcome == kind).count());
    let [sound, refused, damaged, panics, hangs, misleading] = counts;
    println!(
        "{count} mutants: {panics} panics, {hangs} hangs, {misleading} misleading; \
         {damaged} salvaged, {sound} without visible damage, {refused} refused"
    );
    assert_eq!([panics, hangs, misleading], [0; 3]);
    assert!(damaged >= count / 10 && refused <= count / 4);
}
