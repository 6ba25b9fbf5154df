//! Made-up recordings that need nothing of the machine but `testdata/recordings/spin`.

use reperf::base::CpuMode;
use reperf::format::tracing::TracingFiles;
use reperf::format::{Endian, Flag, Note, Record, Sample, event_kind, sample_bit};

use crate::support::synthetic::{KERNEL, Random, Synthetic, USER, native, words};

const MS: u64 = 1_000_000;
/// Where `spin` is mapped, and addresses in its `leaf`, `mid` and `main`.
const SPIN: u64 = 0x40_0000;
const LEAF: [u64; 3] = [SPIN + 0x738, SPIN + 0x742, SPIN + 0x74c];
const MID: u64 = SPIN + 0x77d;
const MAIN: u64 = SPIN + 0x61f;
const ABSENT: u64 = 0x50_0000;
const OTHER: u64 = 0x60_0000;
/// The kernel's limit on the depth of a callchain.
const DEEPEST: usize = 127;

/// Two events on three threads, in every kind of code, with losses and a few cut stacks.
pub fn mixed(seed: u64, samples: usize) -> Synthetic {
    let (mut recording, random) = (
        Synthetic::new(&["cpu-clock", "page-faults"]),
        &mut Random(seed),
    );
    recording.events[1].attr.config = 2;
    let kernel = ["copy_page", "do_fault", "entry<a; b>"].map(|name| recording.function(name));
    for (pid, comm) in [(100, "spin"), (200, "web server")] {
        recording.on(pid, pid).comm(comm, true);
        recording.map(CpuMode::User, SPIN, 0x1000, 0, "/spin");
        recording.map(CpuMode::User, ABSENT, 0x1000, 0, "/absent/libgone.so");
        recording.map(CpuMode::User, OTHER, 0x1000, 0, "/absent/libnew.so.1");
    }
    recording.on(100, 100).fork(100, 101);
    recording.on(100, 101).comm("worker", false);
    for index in 0..samples {
        let (pid, tid) = [(100, 100), (100, 101), (200, 200)][random.below(3)];
        let time = 1001 * MS + index as u64 * MS;
        recording.on(pid, tid).at(time).id.cpu = random.below(2) as u32;
        let leaf = LEAF[random.below(3)];
        let chain = match random.below(12) {
            0..5 => vec![USER, leaf, MID, MAIN],
            5 => vec![USER, MID - 5, MID, MID, MAIN],
            6 | 7 => vec![
                KERNEL, kernel[0], kernel[1], kernel[2], USER, leaf, MID, MAIN,
            ],
            8 => vec![USER, ABSENT + 0x10 * random.below(2) as u64, MID, MAIN],
            9 => vec![USER, OTHER + 8, ABSENT + 0x31, 0xdead],
            10 => vec![USER, 0xbeef],
            _ => [vec![USER, leaf], vec![MID; DEEPEST - 1]].concat(),
        };
        match random.below(4) {
            0 => recording.chain(1, 1 + random.below(9) as u64, &chain),
            _ => recording.chain(0, MS, &chain),
        };
    }
    recording.push(Record::Lost { id: 1, count: 3 });
    recording
}

/// Three threads that run and wait in turns, with switch records.
pub fn switches(off_cpu: bool) -> Synthetic {
    let (mut recording, random) = (
        Synthetic::new(&["cpu-clock", "context-switches"]),
        &mut Random(5),
    );
    recording.events[0].attr.set(Flag::ContextSwitch, true);
    recording.events[1].attr.config = 3;
    for name in ["main", "work", "other", "read", "lock", "schedule"] {
        recording.function(name);
    }
    recording.comm("app", true).fork(100, 101).fork(100, 102);
    if off_cpu {
        recording.push(Record::Note(Note::OffCpu));
    }
    let switch = |out, preempted| Record::Switch {
        out,
        preempted,
        other: None,
    };
    for tid in 100..103 {
        let mut time = 1001 * MS;
        for _ in 0..4 {
            recording.on(100, tid).at(time).push(switch(false, false));
            for _ in 0..1 + random.below(4) {
                time += MS;
                recording
                    .at(time)
                    .stack(0, MS, ["main;work", "main;work;other"][random.below(2)]);
            }
            time += MS / 2;
            if random.below(5) > 0 {
                recording.at(time).stack(
                    1,
                    1,
                    ["main;read;schedule", "main;lock;schedule"][random.below(2)],
                );
            }
            recording
                .at(time + 10)
                .push(switch(true, random.below(3) == 0));
            time += (1 + random.below(5) as u64) * MS;
        }
    }
    recording
}

const ALLOC_FORMAT: &str = "name: alloc\nID: 7\nformat:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;

\tfield:size_t bytes_req;\toffset:8;\tsize:8;\tsigned:0;
\tfield:int node;\toffset:16;\tsize:4;\tsigned:1;
\tfield:char pool[8];\toffset:20;\tsize:8;\tsigned:0;

print fmt: \"bytes_req=%zu node=%d pool=%s\", REC->bytes_req, REC->node, REC->pool
";

/// The tracepoint `kmem:alloc`. Each allocation has a stack, a size, a node and a pool.
pub fn allocations(all: &[(&str, u64, i32, &str)]) -> Synthetic {
    let mut recording = Synthetic::new(&["kmem:alloc"]);
    let attr = &mut recording.events[0].attr;
    (attr.kind, attr.config) = (event_kind::TRACEPOINT, 7);
    attr.sample_type |= sample_bit::RAW;
    let files = TracingFiles {
        formats: vec![("kmem".into(), ALLOC_FORMAT.into())],
        ..TracingFiles::default()
    };
    recording.features.tracing_data = Some(files.encode(Endian::Little));
    recording.comm("app", true);
    for (stack, bytes, node, pool) in all {
        let frames = stack.rsplit(';').map(|name| recording.function(name));
        let chain: Vec<u64> = [KERNEL].into_iter().chain(frames).collect();
        let pool = format!("{pool:\0<8}");
        let fields: [&[u8]; 4] = [
            &[7, 0, 0, 0, 100, 0, 0, 0],
            &bytes.to_le_bytes(),
            &node.to_le_bytes(),
            pool.as_bytes(),
        ];
        let (callchain, raw) = (words(&chain), fields.concat());
        let sample = Sample {
            misc: 1,
            ip: chain[1],
            period: 1,
            callchain: native(&callchain),
            raw: &raw,
            ..Sample::default()
        };
        recording.sample(0, sample);
    }
    recording
}

pub const ALLOCATIONS: [(&str, u64, i32, &str); 5] = [
    ("main;parse;kmalloc", 64, 0, "small"),
    ("main;parse;kmalloc", 64, -1, "small"),
    ("main;parse;kmalloc", 128, 0, "small"),
    ("main;load;kmalloc", 3_000_000, 1, "huge"),
    ("main;load", 0, 10, "none"),
];
