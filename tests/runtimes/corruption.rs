//! The readers of runtimes, on real memory and tables with bytes changed at random.
//!
//! `REPERF_CORRUPTIONS` sets the number of seeds.

use std::io::{self, Read};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reperf::base::Arch;
use reperf::binary::Binary;
use reperf::runtimes::hotspot::{JavaWalk, Reader};
use reperf::runtimes::python::{Interpreter, NativeFrame, Splicer};
use reperf::runtimes::{Locations, Memory};
use reperf::sys::{process_memory, procfs};
use reperf::unwind::{Code, Snapshot, UnwindTable, Unwinder, sample_mask};

use super::*;
use crate::faults::parsers;
use crate::support::synthetic::{Random, native, words};

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("REPERF_CORRUPTIONS").map_or(20, |count| count.parse().unwrap())
}

fn corrupt(bytes: &mut [u8], random: &mut Random) {
    let start = random.below(bytes.len());
    let (len, value) = (
        [1, 1, 4, 8][random.below(4)],
        [0, 1, 0x7f, 0xff, random.below(256) as u8][random.below(5)],
    );
    bytes
        .iter_mut()
        .skip(start)
        .take(len)
        .for_each(|byte| *byte = value);
}

/// One read in `rarity` is wrong; none if that is zero.
struct Corrupt {
    pid: u32,
    seed: AtomicU64,
    rarity: usize,
}

impl Memory for Corrupt {
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        process_memory::read(self.pid, address, buffer)?;
        let mut random = Random(self.seed.fetch_add(1, Relaxed));
        if self.rarity > 0 && !buffer.is_empty() && random.below(self.rarity) == 0 {
            corrupt(buffer, &mut random);
        }
        Ok(())
    }

    fn now(&self) -> u64 {
        1
    }

    fn switches_of(&self, _: &[u8]) -> Option<u64> {
        Some(0)
    }
}

/// A process that has written its first byte.
struct Target(Child);

impl Target {
    fn start(scratch: &Scratch, program: &str, arguments: &[&str]) -> Self {
        let mut child = scratch
            .command(program)
            .args(arguments)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        Self(child)
    }

    fn memory(&self, seed: u64, rarity: usize) -> Corrupt {
        let (pid, seed) = (self.0.id(), (seed << 32).into());
        Corrupt { pid, seed, rarity }
    }

    /// Each file that it runs, with its bias.
    fn files(&self) -> impl Iterator<Item = (procfs::MapEntry, Arc<Binary>, u64)> {
        procfs::maps(self.0.id(), false)
            .unwrap()
            .into_iter()
            .filter_map(|map| {
                let binary = Arc::new(Binary::open(map.path.as_path()).ok()?);
                let bias = binary.bias(map.start, map.offset..map.offset + map.end - map.start)?;
                Some((map, binary, bias))
            })
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
#[ignore = "needs the runtimes that .ci/run installs"]
fn python() {
    let program = "import time\ndef down(n): return list(map(down, [n - 1])) if n else (print(flush=True), time.sleep(999))\ndown(5)";
    for python in python::pythons() {
        let target = Target::start(&Scratch::new(), &python, &["-c", program]);
        let is_asleep = || {
            std::fs::read_to_string(format!("/proc/{}/stat", target.0.id()))
                .unwrap()
                .contains(") S ")
        };
        while !is_asleep() {}
        let read = |(map, binary, bias): (procfs::MapEntry, _, _)| {
            Some((
                Interpreter::of(&UnwindTable::new(binary, || None), &map.path)?.unwrap(),
                bias,
            ))
        };
        let (interpreter, bias) = target.files().find_map(read).unwrap();
        let (interpreter, descriptor) = (
            Arc::new(interpreter),
            process_memory::thread_descriptor(target.0.id()).unwrap(),
        );
        let count_parts = |seed, rarity| {
            let stack =
                interpreter.stack_of_sleeper(&target.memory(seed, rarity), bias, descriptor)?;
            let (mut parts, native) = (
                Vec::new(),
                [NativeFrame {
                    address: 0,
                    sp: Some(0),
                    is_generated: false,
                }],
            );
            Splicer::default().splice(
                &stack,
                (&native, false),
                &Locations::default(),
                &mut parts,
            )?;
            Some(parts.len())
        };
        assert!(count_parts(0, 0) > Some(7), "{python}");
        assert!(seeds().flat_map(|seed| (0..20).filter_map(move |round| count_parts(20 * seed + round, 40))).count() > 0);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs javac, and the runtimes that .ci/run installs"]
fn java() {
    let scratch = Scratch::new();
    scratch.write("Idle.java", "class Idle { public static void main(String[] a) throws Exception { System.out.println(); Thread.sleep(999999); } }");
    for java in java::javas() {
        // Compiling the source leaves a few megabytes of compiled code, and no collection is needed.
        let target = Target::start(
            &scratch,
            &java,
            &[
                "-XX:-UsePerfData",
                "-XX:-SegmentedCodeCache",
                "-Xmn256m",
                "Idle.java",
            ],
        );
        let (_, libjvm, bias) = target
            .files()
            .find(|it| it.0.path.ends_with(b"/libjvm.so"))
            .unwrap();
        let maps = procfs::maps(target.0.id(), false).unwrap();
        let cache = maps.iter().find(|map| map.path.is_empty()).unwrap().start;
        let count_named = |seed, rarity| {
            let Ok(mut reader) = Reader::new(Box::new(target.memory(seed, rarity)), &libjvm, bias)
            else {
                return 0;
            };
            let (mut random, locations, mut unwinder, mut frames) = (
                Random(seed),
                Locations::default(),
                Unwinder::default(),
                Vec::new(),
            );
            let mut count = 0;
            for _ in 0..100 {
                let mut word = || {
                    [
                        cache + random.below(2 << 20) as u64,
                        0x1000 + 8 * random.below(64) as u64,
                    ][random.below(2)]
                };
                let (stack, mut registers) =
                    (words(&[(); 64].map(|()| word())), [(); 17].map(|()| word()));
                (registers[7], registers[8]) = (0x1000, cache + random.below(2 << 20) as u64);
                let registers = words(&registers);
                let mask = sample_mask(Arch::X86_64).unwrap();
                let snapshot = Snapshot {
                    arch: Arch::X86_64,
                    abi: 2,
                    mask,
                    registers: native(&registers),
                    stack: &stack,
                    ..Snapshot::default()
                };
                let mut walk = JavaWalk {
                    reader: &mut reader,
                    locations: &locations,
                    time: 2,
                    named: &mut Vec::new(),
                    is_innermost: true,
                };
                unwinder.unwind_with(
                    &snapshot,
                    |_| Code::Jit { is_framed: false },
                    Some(&mut walk),
                    &mut frames,
                );
                count += frames
                    .iter()
                    .enumerate()
                    .filter_map(|(depth, &frame)| walk.location(depth, frame))
                    .count();
            }
            count
        };
        assert!(count_named(0, 0) > 10, "{java}");
        assert!(
            seeds()
                .map(|seed| count_named(seed, [30, 300][seed as usize % 2]))
                .sum::<usize>()
                > 0
        );
    }
}

#[test]
#[ignore = "needs go"]
fn gos_function_table() {
    let scratch = Scratch::new();
    go::build(&scratch, "go", "-ldflags='-s -w'");
    let bytes = scratch.read("stacks");
    let binary = Binary::from_bytes(bytes.clone()).unwrap();
    let table = binary.section(".gopclntab").unwrap();
    let start = binary.offset_of(table.address).unwrap() as usize;
    for seed in seeds() {
        let (mut bytes, mut random) = (bytes.clone(), Random(seed));
        for _ in 0..5000 {
            corrupt(
                &mut bytes[start + 72..start + table.data.len()],
                &mut random,
            );
        }
        corrupt(&mut bytes[start..start + 200], &mut random);
        assert!(parsers::elf(&bytes, scratch.dir()) + parsers::cfi(&bytes, scratch.dir()) > 0);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_d_or_ocaml_symbol_gives_a_name(symbol in "(_D|camlA)([0-9]|[A-Za-z]|__T|Q[a-f]|1a|Z|\\$4|é){0,40}") {
        prop_assert!(!reperf::symbols::demangle(symbol.as_bytes()).is_empty());
    }
}
