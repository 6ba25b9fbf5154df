//! Counts events in this thread while it sorts: `cargo run --example count [EVENTS]`.

use reperf::capture::counting::Counters;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let events = std::env::args().nth(1);
    let counters = Counters::new(
        events
            .as_deref()
            .unwrap_or("task-clock,page-faults,instructions"),
    )?;
    let ((), counts) = counters.measure(|| {
        let mut numbers: Vec<u32> = (0..1 << 20)
            .map(|n: u32| n.wrapping_mul(0x9e37_79b9))
            .collect();
        numbers.sort();
    })?;
    for (open, count) in counters.opened().events.iter().zip(counts) {
        let count = count.map_or("not available".to_owned(), |count| count.to_string());
        println!("{count:>16} {}", open.event.name);
    }
    Ok(())
}
