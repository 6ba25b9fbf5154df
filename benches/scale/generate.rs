//! Writes a large made-up recording to standard output, for `.ci/scale` and the benchmark.
//!
//! usage: generate SAMPLES STACKS file|pipe rounds|no-rounds [CPUS]
//!
//! With CPUS, each CPU runs a thread of its own and the samples are in time order, as our recorder
//! writes them. Nearly every sample is then of another thread than the one before.

#[allow(dead_code)]
#[path = "../../tests/support/synthetic.rs"]
mod synthetic;

use std::io::{self, BufWriter, Write};
use std::ops::Range;

use reperf::format::{Record, Writer};
use synthetic::{KERNEL, Random, Synthetic};

const CPUS: usize = 4;
const FUNCTIONS: usize = 2000;
/// A round holds this many samples of each CPU in turn, so times go back and forth as in real files.
const BATCH: usize = 1000;
/// Where a sample has these, after its header, id, address and process.
const TID: Range<usize> = 28..32;
const TIME: Range<usize> = 32..40;
const CPU: Range<usize> = 40..44;
/// The main thread of every made-up recording.
const PID: u32 = 100;

/// The records that name the functions, and one sample for each stack.
fn parts(stacks: usize, threads: u32) -> (Synthetic, Vec<Vec<u8>>) {
    let (mut recording, random) = (Synthetic::new(&["cycles"]), &mut Random(1));
    let name = |number| recording.function(&format!("function_{number}"));
    let functions: Vec<u64> = (0..FUNCTIONS).map(name).collect();
    recording.comm("app", true);
    for tid in PID + 1..PID + threads {
        recording
            .fork(PID, tid)
            .on(PID, tid)
            .comm(format!("worker-{}", tid % 8), false);
    }
    let preamble = recording.records.len();
    for _ in 0..stacks {
        let depth = 4 + random.below(13);
        // Few functions are near the root.
        let frame = |height: usize| functions[random.below(FUNCTIONS.min(1 << height))];
        let chain = [KERNEL].into_iter().chain((1..=depth).rev().map(frame));
        recording.chain(0, 1000, &chain.collect::<Vec<_>>());
    }
    let samples = recording.records.split_off(preamble);
    (recording, samples)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [count, stacks, container, rounds, cpus @ ..] = arguments.as_slice() else {
        return Err("usage: generate SAMPLES STACKS file|pipe rounds|no-rounds [CPUS]".into());
    };
    let count: usize = count.parse()?;
    let cpus: Option<u32> = cpus.first().map(|cpus| cpus.parse()).transpose()?;
    let (recording, mut samples) = parts(stacks.parse()?, cpus.unwrap_or(1));
    let (preamble, mut marker) = (recording.records.concat(), Vec::new());
    if rounds == "rounds" {
        Record::FinishedRound.encode_bare(&mut Writer::native(&mut marker))?;
    }
    let (distinct, round) = (samples.len(), CPUS * BATCH);
    let size: usize = samples.iter().cycle().take(count).map(Vec::len).sum();
    let size = preamble.len() + size + count / round * marker.len();
    let (before, after) = match container.as_str() {
        "pipe" => (recording.with_records(Vec::new()).pipe(), Vec::new()),
        _ => recording.file_around(size as u64),
    };
    let mut out = BufWriter::with_capacity(1 << 20, io::stdout().lock());
    out.write_all(&[before, preamble].concat())?;
    for index in 0..count {
        let mut tick = index / round * round + index % BATCH * CPUS + index % round / BATCH;
        let sample = &mut samples[index % distinct];
        if let Some(cpu) = cpus.map(|cpus| index as u32 % cpus) {
            sample[TID].copy_from_slice(&(PID + cpu).to_le_bytes());
            sample[CPU].copy_from_slice(&cpu.to_le_bytes());
            tick = index;
        }
        sample[TIME].copy_from_slice(&(recording.id.time + 1000 * tick as u64).to_le_bytes());
        out.write_all(sample)?;
        if (index + 1) % round == 0 {
            out.write_all(&marker)?;
        }
    }
    out.write_all(&after)?;
    Ok(out.flush()?)
}
