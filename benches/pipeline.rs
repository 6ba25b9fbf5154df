//! Times each of the recorder's serial threads on the made-up rings of a machine with 256 CPUs.
//!
//!     cargo bench --bench pipeline
//!
//! A thread's rate is the samples divided by the CPU time that it used, so it does not depend on
//! how many cores the others have. At 4,000 Hz, 256 CPUs give a million samples a second.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use reperf::base::CpuMode;
use reperf::capture::recorder::{self, CallGraph, Destination, Options};
use reperf::format::{
    Endian, EventDescription, Mmap, Record, Sample, SampleId, Words, Writer, sample_bit,
};

const CPUS: u64 = 256;
/// As many as the recorder would start.
const DRAINERS: u64 = CPUS / 8;
const WORKERS: usize = CPUS as usize / 4;
const PROCESSES: u64 = 64;
const THREADS: u64 = 2048;
const LIBRARIES: u64 = 8;
const FRAMES: u64 = 16;
/// In nanoseconds: between two samples of a CPU, and between two passes of a drainer.
const PERIOD: u64 = 250_000;
const TICK: u64 = 8_000_000;
const PASSES: u64 = 400 * DRAINERS;
/// The samples a second that the two threads which see every sample in order must pass.
const REQUIRED: f64 = 3e6;
const PERF_CONTEXT_USER: u64 = -512i64 as u64;

fn mix(seed: u64) -> u64 {
    let product = u128::from(seed ^ 0x5555_5555) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

fn trailer(event: &EventDescription, thread: u64, cpu: u64, time: u64) -> SampleId {
    SampleId {
        pid: (10_000 + thread % PROCESSES) as u32,
        tid: (10_000 + thread) as u32,
        time,
        id: event.ids[0],
        stream_id: 0,
        cpu: cpu as u32,
    }
}

fn describe_threads(event: &EventDescription, out: &mut Writer) {
    for thread in 0..THREADS {
        let id = trailer(event, thread, 0, 0);
        let (pid, tid) = (id.pid, id.tid);
        let comm = Record::Comm {
            pid,
            tid,
            comm: b"server",
            exec: false,
        };
        comm.encode(&event.attr, &id, out).unwrap();
        for library in (1..=LIBRARIES).filter(|_| pid == tid) {
            let path = format!("/made-up/lib{library}.so");
            let map = Mmap {
                mode: CpuMode::User,
                data: false,
                pid,
                tid,
                start: library << 32,
                len: 1 << 24,
                pgoff: 0,
                extended: None,
                path: path.as_bytes(),
            };
            Record::Mmap(map).encode(&event.attr, &id, out).unwrap();
        }
    }
}

/// What a drainer finds in its rings. Drainers wake one after another, and each sample of a CPU
/// is of another thread. Returns the time of the pass.
fn fill_rings(pass: u64, event: &EventDescription, out: &mut Writer) -> u64 {
    let (start, mut chain) = (1 + pass * TICK / DRAINERS, Vec::new());
    for cpu in (0..CPUS / DRAINERS).map(|ring| pass % DRAINERS * CPUS / DRAINERS + ring) {
        for time in (start + mix(cpu) % PERIOD..start + TICK).step_by(PERIOD as usize) {
            let (thread, stack) = (mix(time) % THREADS, mix(time + 1) % 4096);
            let frame = |depth: u64| {
                let library = 1 + mix(stack + depth / 4) % LIBRARIES;
                (library << 32) + mix((stack >> (depth / 2)) + depth) % (1 << 24)
            };
            let words = [PERF_CONTEXT_USER]
                .into_iter()
                .chain((0..FRAMES).map(frame));
            chain.clear();
            chain.extend(words.flat_map(u64::to_ne_bytes));
            let sample = Sample {
                misc: CpuMode::User as u16,
                id: trailer(event, thread, cpu, time),
                ip: frame(0),
                period: PERIOD,
                callchain: Words::new(&chain, Endian::NATIVE),
                ..Sample::default()
            };
            sample.encode(&event.attr, out).unwrap();
        }
    }
    start + TICK - 1
}

/// The nanoseconds of CPU time of the recorder's threads, by their names.
fn cpu_times() -> BTreeMap<String, u64> {
    let mut times = BTreeMap::new();
    for task in std::fs::read_dir("/proc/self/task").unwrap().flatten() {
        let read = |name| std::fs::read_to_string(task.path().join(name)).unwrap_or_default();
        let time = read("schedstat")
            .split(' ')
            .next()
            .and_then(|it| it.parse::<u64>().ok());
        if let Some((role, time)) = read("comm").trim().strip_prefix("reperf-").zip(time) {
            *times.entry(role.to_owned()).or_default() += time;
        }
    }
    times
}

fn run(compression: Option<u32>) -> Result<()> {
    let options = Options {
        call_graph: Some(CallGraph::FramePointer(None)),
        sample_fields: sample_bit::CPU,
        threads: Some(WORKERS),
        no_cache: true,
        compression,
        ..Options::default()
    };
    let folder = tempfile::tempdir()?;
    let destination = Destination::File(folder.path().join("perf.data"));
    let (mut passes, mut times) = (0.., BTreeMap::new());
    let summary = recorder::replay(options, destination, DRAINERS as usize, |event, ring| {
        let (pass, out) = (passes.next()?, &mut Writer::native(ring));
        if pass == 0 {
            describe_threads(event, out);
        }
        if pass < PASSES + DRAINERS {
            return Some(if pass < PASSES {
                fill_rings(pass, event, out)
            } else {
                u64::MAX
            });
        }
        // The threads must be read before they end, once they have nothing left to do.
        while std::mem::replace(&mut times, cpu_times()) != times {
            std::thread::sleep(Duration::from_millis(100));
        }
        None
    })?;
    let samples = PASSES * CPUS / DRAINERS * TICK / PERIOD;
    ensure!(
        summary.samples == samples,
        "{} of {samples} samples",
        summary.samples
    );
    println!(
        "{samples} samples, zstd level {compression:?}, {} MiB",
        summary.bytes >> 20
    );
    for (role, what) in [
        ("order", "sequencer"),
        ("coord", "coordinator"),
        ("write", "writer"),
        ("unwind", "all workers"),
    ] {
        let rate = 1e9 * samples as f64 / times[role] as f64;
        println!(
            "  {what:12} {:6.1} M samples/s {:6.0} ns",
            rate / 1e6,
            1e9 / rate
        );
        let is_fast_enough = rate >= REQUIRED || !["order", "coord"].contains(&role);
        ensure!(is_fast_enough, "the {what} is too slow for 256 CPUs");
    }
    Ok(())
}

fn main() -> Result<()> {
    run(None)?;
    run(Some(1))
}
