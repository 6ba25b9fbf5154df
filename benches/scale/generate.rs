//! Writes a large made-up recording to standard output, for `.ci/scale`.
//!
//! usage: generate SAMPLES STACKS file|pipe rounds|no-rounds

#[allow(dead_code)]
#[path = "../../tests/support/synthetic.rs"]
mod synthetic;

use std::io::{self, BufWriter, Write};

use reperf::format::{Record, Writer};
use synthetic::{KERNEL, Random, Synthetic};

const CPUS: usize = 4;
const FUNCTIONS: usize = 2000;
/// A round holds this many samples of each CPU in turn, so times go back and forth as in real files.
const BATCH: usize = 1000;
/// Where a sample has its time: after its header, id, address and thread.
const TIME: std::ops::Range<usize> = 32..40;

/// The records that name the functions, and one sample for each stack.
fn parts(stacks: usize) -> (Synthetic, Vec<Vec<u8>>) {
    let (mut recording, random) = (Synthetic::new(&["cycles"]), &mut Random(1));
    let name = |number| recording.function(&format!("function_{number}"));
    let functions: Vec<u64> = (0..FUNCTIONS).map(name).collect();
    let preamble = recording.comm("app", true).records.len();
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
    let [count, stacks, container, rounds] = arguments.as_slice() else {
        return Err("usage: generate SAMPLES STACKS file|pipe rounds|no-rounds".into());
    };
    let count: usize = count.parse()?;
    let (recording, mut samples) = parts(stacks.parse()?);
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
        let tick = index / round * round + index % BATCH * CPUS + index % round / BATCH;
        let sample = &mut samples[index % distinct];
        sample[TIME].copy_from_slice(&(recording.id.time + 1000 * tick as u64).to_le_bytes());
        out.write_all(sample)?;
        if (index + 1) % round == 0 {
            out.write_all(&marker)?;
        }
    }
    out.write_all(&after)?;
    Ok(out.flush()?)
}
