//! `record` and `profile`, against the real kernel.

mod binaries;
pub mod cgroups;
mod coverage;
mod descriptors;
mod faults;
mod load;
mod options;
mod peers;
mod pieces;
mod targets;
mod waits;

use reperf::format::{EventTable, Features, Header, Note, RawRecord, Record, Sample, record_kind};

use crate::support::*;

/// User space only: that is the same for every user, and spares each test a copy of kallsyms.
/// `record` is the command, `start` runs it in the background as `$recorder`, and `await` polls.
/// `hang` starts that program as `$target`, and returns once all its threads sleep.
pub const PRELUDE: &str = r#"
record() { "$REPERF" record -e cpu-clock:u "$@"; }
start() { "$REPERF" record -e cpu-clock:u "$@" & recorder=$!; }
await() {
    tries=0
    until eval "$1"; do
        [ $((tries += 1)) -lt 1200 ] || { echo "never: $1" >&2; kill $recorder $target; exit 99; }
        sleep 0.05
    done
}
larger() { [ "$(stat -c %s "$1" 2>/dev/null || echo 0)" -gt "$2" ]; }
asleep() { [ "$(cat /proc/$1/task/*/status | grep -c '^State:.S')" = 3 ]; }
hang() { ./hang <>line & target=$!; await "asleep $target"; }
gone() { ! grep -qs '^State:.[^Z]' "/proc/$1/status"; }
"#;

/// A scratch folder that holds `./spin`.
fn with_spin() -> Scratch {
    let scratch = Scratch::new();
    scratch.build_spin("");
    scratch
}

/// A scratch folder that holds `./load`.
fn with_load() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok(r#"cc -O2 -g -pthread -o load "$PROGRAMS/load.c" -ldl"#);
    scratch
}

/// A scratch folder that holds `./spin`, `./hang`, `./requests` and the FIFO `line`.
fn with_waiters() -> Scratch {
    let scratch = with_spin();
    scratch.ok(r#"mkfifo line; for name in hang requests; do
        cc -O2 -g -fomit-frame-pointer -pthread -o $name "$PROGRAMS/$name.c"; done"#);
    scratch
}

/// The milliseconds in the stacks that mention `frame`, of an export with these options.
#[track_caller]
fn milliseconds(scratch: &Scratch, options: &str, frame: &str) -> f64 {
    let folded = scratch.ok(&format!("reperf export --format folded {options}"));
    let lines = folded.lines().filter(|line| line.contains(frame));
    let period = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    lines.map(period).sum::<f64>() / 1e6
}

fn run(scratch: &Scratch, script: &str) -> Outcome {
    scratch.run(&format!("{PRELUDE}{script}"))
}

#[track_caller]
fn ok(scratch: &Scratch, script: &str) -> Outcome {
    let outcome = run(scratch, script);
    assert_eq!(outcome.status, Some(0), "{script}\n{}", outcome.stderr);
    outcome
}

/// The share of `row` in a flat report sorted by one key, which must have rows.
#[track_caller]
fn share(scratch: &Scratch, report_options: &str, row: &str) -> f64 {
    let report = scratch.ok(&format!(
        "reperf report --stdio --no-children -g none {report_options}"
    ));
    let rows = rows(&report);
    assert!(!rows.is_empty(), "report {report_options} is empty");
    let percent = |line: &String| {
        line.trim()
            .split_once('%')
            .unwrap()
            .0
            .parse::<f64>()
            .unwrap()
    };
    let is_wanted = |line: &&String| line.split_whitespace().skip(1).any(|cell| cell == row);
    rows.iter().filter(is_wanted).map(percent).sum()
}

#[track_caller]
fn assert_mostly(scratch: &Scratch, file: &str, symbol: &str) {
    let percent = share(scratch, &format!("-i {file} --sort symbol"), symbol);
    assert!(percent > 80.0, "{symbol} has {percent}% of {file}");
}

/// An uncompressed recording, read by its header alone.
struct Recorded {
    bytes: Vec<u8>,
    data: std::ops::Range<usize>,
    events: EventTable,
    features: Features,
}

impl Recorded {
    fn read(scratch: &Scratch, name: &str) -> Self {
        let bytes = scratch.read(name);
        let Ok(Header::File(header)) = Header::decode(&bytes) else {
            panic!("{name} is not a recording");
        };
        let mut features = Features::default();
        for (number, payload) in header.feature_sections(&bytes) {
            features
                .decode(number, payload.unwrap(), header.endian)
                .unwrap();
        }
        Self {
            data: header.data.offset as usize..header.data.end() as usize,
            events: header.events(&bytes).unwrap().into_iter().collect(),
            features,
            bytes,
        }
    }

    fn raw(&self) -> impl Iterator<Item = RawRecord<'_>> {
        RawRecord::all(&self.bytes[self.data.clone()], Default::default())
    }

    fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.raw().map(|raw| Record::decode(raw).unwrap())
    }

    fn samples(&self) -> Vec<Sample<'_>> {
        let samples = self.raw().filter(|raw| raw.kind == record_kind::SAMPLE);
        let attr = |raw| &self.events[self.events.event_of(raw).unwrap()].attr;
        samples
            .map(|raw| Sample::decode(raw, attr(raw)).unwrap())
            .collect()
    }

    fn count(&self, kind: u32) -> usize {
        self.raw().filter(|raw| raw.kind == kind).count()
    }

    fn lost(&self) -> u64 {
        let count = |record| {
            if let Record::Lost { count, .. } = record {
                count
            } else {
                0
            }
        };
        self.records().map(count).sum()
    }

    fn is_finished(&self) -> bool {
        self.records().last() == Some(Record::Note(Note::End))
    }

    fn lists(&self, name: &str) -> bool {
        let mut entries = self.features.build_ids.iter();
        entries.any(|entry| entry.path.base_name() == name.as_bytes())
    }
}
