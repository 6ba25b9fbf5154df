//! Times the library on recordings, beside the floor: one core that walks the file and hashes
//! every callchain.
//!
//!     cargo bench --bench library -- target/bench/node.data

use std::hash::BuildHasher;
use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail};
use reperf::analysis::{Hist, HistOptions, SortKey};
use reperf::format::{EventTable, Header, RawRecord, Sample, record_kind};
use reperf::profile::{
    Cursor, CursorOptions, Detail, Granularity, Profile, Query, Reader, ReaderOptions,
};
use reperf::session::Session;
use reperf::sys::mapped::Mapped;

const RUNS: usize = 5;

fn floor(path: &Path) -> Result<()> {
    let file = Mapped::new(&std::fs::File::open(path)?)?;
    let Header::File(header) = Header::decode(&file)? else {
        bail!("the floor needs a file-mode recording")
    };
    let events: EventTable = header.events(&file)?.into_iter().collect();
    let data = &file[header.data.offset as usize..header.data.end() as usize];
    for raw in RawRecord::all(data, header.endian).filter(|raw| raw.kind == record_kind::SAMPLE) {
        let sample = Sample::decode(raw, &events[events.event_of(raw).unwrap_or(0)].attr)?;
        black_box(rustc_hash::FxBuildHasher.hash_one(sample.callchain.as_bytes()));
    }
    Ok(())
}

fn open(path: &Path) -> Result<Reader> {
    Ok(Reader::new(
        Session::open(path, true)?,
        ReaderOptions::default(),
    ))
}

fn hist(path: &Path, stacks: bool) -> Result<()> {
    let options = HistOptions {
        keys: vec![SortKey::DSO, SortKey::SYMBOL],
        stacks,
        children: stacks,
        ..HistOptions::default()
    };
    let mut query = Query {
        detail: Detail {
            inline: stacks,
            lines: false,
        },
        granularity: options.granularity(),
        ..Query::default()
    };
    options.require(&mut query);
    let profile = Profile::load(open(path)?, query, &|_| {})?;
    black_box(Hist::build(
        &profile,
        profile.busiest_event().unwrap_or(0),
        options,
    ));
    Ok(())
}

fn in_order(path: &Path) -> Result<()> {
    let mut reader = open(path)?;
    let mut cursor = Cursor::new(CursorOptions {
        stacks: true,
        detail: Some(Detail::default()),
        granularity: Granularity::Name,
        ..CursorOptions::default()
    });
    while black_box(cursor.advance(&mut reader)?).is_some() {}
    Ok(())
}

fn median_seconds(work: impl Fn() -> Result<()>) -> Result<f64> {
    let timed = |_| {
        let start = Instant::now();
        work().map(|()| start.elapsed().as_secs_f64())
    };
    let mut seconds = (0..RUNS).map(timed).collect::<Result<Vec<f64>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[RUNS / 2])
}

fn main() -> Result<()> {
    println!(
        "| Recording | Floor | Flat hist | Hist with children | Named stacks in time order |\n{}|",
        "|---".repeat(5)
    );
    for argument in std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
    {
        let path = Path::new(&argument);
        let times = [
            median_seconds(|| floor(path))?,
            median_seconds(|| hist(path, false))?,
            median_seconds(|| hist(path, true))?,
            median_seconds(|| in_order(path))?,
        ];
        let name = path.file_stem().unwrap_or_default().display();
        println!(
            "| {name} | {} |",
            times.map(|seconds| format!("{seconds:.3} s")).join(" | ")
        );
    }
    Ok(())
}
