//! Samples this thread and prints its hottest addresses: `cargo run --example sample`.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hint::black_box;

use reperf::capture::counting::Sampler;
use reperf::events::Rate;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut sampler = Sampler::new("cycles", Rate::Frequency(1000))?;
    for notice in &sampler.opened().notices {
        eprintln!("{notice}");
    }
    sampler.start()?;
    black_box((0..30_000_000u64).fold(0, |sum, n| black_box(sum ^ n)));
    sampler.stop()?;

    let mut hits: HashMap<u64, u32> = HashMap::new();
    let lost = sampler.drain(|_event, sample| *hits.entry(sample.ip).or_default() += 1);
    let mut hits: Vec<_> = hits.into_iter().collect();
    hits.sort_by_key(|&(address, count)| (Reverse(count), address));
    for (address, count) in hits.iter().take(5) {
        println!("{count:>6} {address:#x}");
    }
    println!("{lost:>6} lost");
    Ok(())
}
