//! Counts each CPU's context switches for a second, as root: `cargo run --example per_cpu`.

use std::time::Duration;

use reperf::capture::counting::Counters;
use reperf::events::{Selection, Target, Tasks};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let target = Target::new(Tasks::All, None)?;
    let counters = Counters::on(Selection::parse("context-switches")?, &target)?;
    counters.measure(|| std::thread::sleep(Duration::from_secs(1)))?;
    for (cpu, instance) in target
        .cpus
        .iter()
        .zip(&counters.opened().events[0].instances)
    {
        println!("CPU{cpu}: {}", instance.read()?.value);
    }
    Ok(())
}
