//! Makes recordings record by record, and writes them in every container that perf has.

use std::io::Write;

use reperf::base::CpuMode;
use reperf::format::{
    Attr, Endian, EventDescription, Features, FileHeader, Flag, Header, Mmap, Record, Sample,
    SampleId, Task, Words, Writer, record_kind, sample_bit as bit,
};

pub const KERNEL: u64 = -128i64 as u64;
pub const USER: u64 = -512i64 as u64;
/// Where [`Synthetic::function`] puts its functions.
const FUNCTIONS: u64 = 0xffff_ffff_c000_0000;

#[derive(Clone)]
pub struct Synthetic {
    pub endian: Endian,
    pub events: Vec<EventDescription>,
    pub features: Features,
    pub records: Vec<Vec<u8>>,
    /// The thread, CPU and time of the next record. Each record moves the time on by one.
    pub id: SampleId,
    functions: Vec<String>,
}

impl Synthetic {
    /// Events with these names, whose samples have callchains, on thread 100 of process 100.
    pub fn new(names: &[&str]) -> Self {
        let mut attr = Attr {
            kind: 1,
            size: Attr::FILE_SIZE as u32,
            sample_period: 1,
            sample_type: bit::IDENTIFIER
                | bit::IP
                | bit::TID
                | bit::TIME
                | bit::CPU
                | bit::PERIOD
                | bit::CALLCHAIN,
            ..Attr::default()
        };
        attr.set(Flag::SampleIdAll, true);
        let event = |(name, id): (&&str, u64)| EventDescription {
            attr: attr.clone(),
            ids: vec![id],
            name: Some((*name).into()),
        };
        Self {
            endian: Endian::Little,
            events: names.iter().zip(1..).map(event).collect(),
            features: Features {
                hostname: Some("synthetic".into()),
                arch: Some("x86_64".into()),
                ..Features::default()
            },
            records: Vec::new(),
            id: SampleId {
                pid: 100,
                tid: 100,
                time: 1_000_000_000,
                id: 1,
                stream_id: 0,
                cpu: 0,
            },
            functions: Vec::new(),
        }
    }

    pub fn with_records(&self, records: Vec<Vec<u8>>) -> Self {
        Self {
            records,
            ..self.clone()
        }
    }

    pub fn on(&mut self, pid: u32, tid: u32) -> &mut Self {
        (self.id.pid, self.id.tid) = (pid, tid);
        self
    }

    pub fn at(&mut self, time: u64) -> &mut Self {
        self.id.time = time;
        self
    }

    pub fn push(&mut self, record: Record) -> &mut Self {
        self.add(|this, w| record.encode(&this.events[0].attr, &this.id, w).unwrap())
    }

    fn add(&mut self, encode: impl FnOnce(&Self, &mut Writer)) -> &mut Self {
        let mut bytes = Vec::new();
        encode(self, &mut Writer::new(&mut bytes, self.endian));
        self.records.push(bytes);
        self.id.time += 1;
        self
    }

    pub fn comm(&mut self, comm: impl AsRef<[u8]>, exec: bool) -> &mut Self {
        self.push(Record::Comm {
            pid: self.id.pid,
            tid: self.id.tid,
            comm: comm.as_ref(),
            exec,
        })
    }

    pub fn fork(&mut self, pid: u32, tid: u32) -> &mut Self {
        let task = Task {
            pid,
            ppid: self.id.pid,
            tid,
            ptid: self.id.tid,
            time: self.id.time,
        };
        self.push(Record::Fork {
            task,
            synthesized: false,
        })
    }

    pub fn map(
        &mut self,
        mode: CpuMode,
        start: u64,
        len: u64,
        pgoff: u64,
        path: &str,
    ) -> &mut Self {
        let SampleId { pid, tid, .. } = self.id;
        self.push(Record::Mmap(Mmap {
            mode,
            pid,
            tid,
            start,
            len,
            pgoff,
            path: path.as_bytes(),
            ..Mmap::default()
        }))
    }

    /// An address inside a function that the recording itself names, so that no binary is needed.
    pub fn function(&mut self, name: &str) -> u64 {
        let known = self.functions.iter().position(|known| known == name);
        let address = FUNCTIONS + 0x100 * known.unwrap_or(self.functions.len()) as u64;
        if known.is_none() {
            self.functions.push(name.into());
            self.push(Record::Ksymbol {
                address,
                len: 0x100,
                kind: 1,
                unregister: false,
                name: name.as_bytes(),
            });
        }
        address + 0x10
    }

    /// A sample whose stack is written from its root, as in `main;mid;leaf`.
    pub fn stack(&mut self, event: usize, period: u64, stack: &str) -> &mut Self {
        let frames: Vec<u64> = stack.rsplit(';').map(|name| self.function(name)).collect();
        self.chain(event, period, &[&[KERNEL], &frames[..]].concat())
    }

    /// A sample with this callchain, which starts with a marker and the sampled address.
    pub fn chain(&mut self, event: usize, period: u64, chain: &[u64]) -> &mut Self {
        let (bytes, misc) = (words(chain), if chain[0] == KERNEL { 1 } else { 2 });
        self.sample(
            event,
            Sample {
                misc,
                ip: chain[1],
                period,
                callchain: native(&bytes),
                ..Sample::default()
            },
        )
    }

    pub fn sample(&mut self, event: usize, sample: Sample) -> &mut Self {
        self.add(|this, w| {
            let id = SampleId {
                id: this.events[event].ids[0],
                ..this.id
            };
            Sample { id, ..sample }
                .encode(&this.events[event].attr, w)
                .unwrap();
        })
    }

    /// The same records as pieces of one zstd stream, cut every `piece` bytes of input.
    pub fn compressed(&self, kind: u32, piece: usize) -> Self {
        let mut packed = self.with_records(Vec::new());
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        for input in self.records.concat().chunks(piece) {
            encoder
                .write_all(input)
                .and_then(|()| encoder.flush())
                .unwrap();
            let (output, mut body) = (std::mem::take(encoder.get_mut()), Vec::new());
            if kind == record_kind::COMPRESSED2 {
                Writer::new(&mut body, self.endian).u64(output.len() as u64);
            }
            body.extend(output);
            packed.push(Record::Other {
                kind,
                misc: 0,
                body: &body,
            });
        }
        packed
    }

    fn described(&self) -> Features {
        Features {
            events: self.events.clone(),
            ..self.features.clone()
        }
    }

    /// The bytes before the records, and after them, of a file with `size` bytes of records.
    pub fn file_around(&self, size: u64) -> (Vec<u8>, Vec<u8>) {
        let (mut header, mut before) = FileHeader::begin(&self.events, self.endian);
        header.data.size = size;
        let after = header.attach_features(&self.described());
        before[..FileHeader::SIZE].copy_from_slice(&header.encode());
        (before, after)
    }

    pub fn file(&self) -> Vec<u8> {
        let data = self.records.concat();
        let (before, after) = self.file_around(data.len() as u64);
        [before, data, after].concat()
    }

    pub fn pipe(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        Header::encode_pipe(
            &self.events,
            &self.described(),
            &mut Writer::new(&mut bytes, self.endian),
        )
        .unwrap();
        [bytes, self.records.concat()].concat()
    }
}

pub fn words(values: &[u64]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_ne_bytes())
        .collect()
}

pub fn native(bytes: &[u8]) -> Words<'_> {
    Words::new(bytes, Endian::NATIVE)
}

/// SplitMix64, so that a seed gives the same recording for ever.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % limit as u64) as usize
    }
}
