//! A jitdump: the log in which a runtime says what code it put where, and when.

use std::hash::BuildHasher;
use std::ops::Range;

use gimli::{EndianSlice, Reader, RunTimeEndian};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Contents, RangeIndex};

mod write;

const MAGIC: u32 = 0x4a69_5444;
const HEADER_SIZE: usize = 40;
const RECORD_HEADER_SIZE: usize = 16;
/// Times are raw counts of the processor's cycle counter.
const FLAG_ARCH_TIMESTAMP: u64 = 1;

const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;

/// V8 pads the header with this, and adds the size of an ELF header to the address of each line.
const V8_PADDING: u32 = 0xdead_beef;
const V8_LINE_BIAS: u64 = 0x40;

type Input<'a> = EndianSlice<'a, RunTimeEndian>;

/// All the code that a jitdump describes.
///
/// A runtime reuses addresses, so an address alone does not name a function. An *epoch* says which
/// load of code at that address is meant. It is a hash of the load's record, so it is the same in
/// an extract of the dump as in the whole.
pub struct JitDump {
    contents: Contents,
    endian: RunTimeEndian,
    monotonic: bool,
    from_v8: bool,
    /// In order of time.
    loads: Vec<CodeLoad>,
    index: RangeIndex,
    /// Each load's epoch and index, sorted.
    by_epoch: Vec<(u32, u32)>,
}

/// One function placed at one address, by a load or a move. Byte ranges are in the dump.
#[derive(Clone)]
struct CodeLoad {
    epoch: u32,
    time: u64,
    start: u64,
    size: u64,
    /// Where it was loaded, which is what its line table refers to.
    first_start: u64,
    name: Range<usize>,
    code: Range<usize>,
    lines: Range<usize>,
}

/// One function at one address.
#[derive(Clone, Copy, Debug)]
pub struct JitCode<'a> {
    pub start: u64,
    pub size: u64,
    pub name: &'a [u8],
    /// Its instructions.
    pub code: &'a [u8],
}

impl JitDump {
    /// The epoch of an address that held no known code at the time asked.
    pub const NO_CODE: u32 = 1 << 30;

    /// Reads every whole record. `None` if this is not a jitdump.
    pub fn parse(contents: Contents) -> Option<Self> {
        let endian = match *contents.first_chunk()? {
            magic if magic == MAGIC.to_le_bytes() => RunTimeEndian::Little,
            magic if magic == MAGIC.to_be_bytes() => RunTimeEndian::Big,
            _ => return None,
        };
        let file = Input::new(&contents, endian);
        let field = |offset: usize| Some(Input::new(contents.get(offset..)?, endian));
        let header_size = field(8)?.read_u32().ok()? as usize;
        let from_v8 = field(16)?.read_u32().ok()? == V8_PADDING;
        let flags = field(32)?.read_u64().ok()?;

        let mut parser = Parser::default();
        let mut records = field(header_size.max(HEADER_SIZE))?;
        while let Ok((kind, time, body)) = next_record(&mut records) {
            // A record that is too short for its kind is skipped like one of an unknown kind.
            let _ = parser.read(kind, time, body, file);
        }
        let mut loads = parser.loads;
        loads.sort_by_key(|load| load.time);
        for load in &mut loads {
            let what = (
                load.time,
                load.start,
                load.size,
                &contents[load.name.clone()],
            );
            load.epoch = (FxBuildHasher.hash_one(what) % u64::from(Self::NO_CODE - 1)) as u32 + 1;
        }
        let mut by_epoch: Vec<_> = loads.iter().map(|load| load.epoch).zip(0..).collect();
        radsort::sort_by_key(&mut by_epoch, |&(epoch, _)| epoch);
        let ranges = loads
            .iter()
            .map(|s| s.start..s.start.saturating_add(s.size));
        Some(Self {
            index: RangeIndex::new(ranges),
            contents,
            endian,
            monotonic: flags & FLAG_ARCH_TIMESTAMP == 0,
            from_v8,
            loads,
            by_epoch,
        })
    }

    /// Whether its times are those of `CLOCK_MONOTONIC`.
    pub fn is_monotonic(&self) -> bool {
        self.monotonic
    }

    /// Whether no time in it is later than zero.
    pub(crate) fn is_timeless(&self) -> bool {
        self.loads.last().is_none_or(|load| load.time == 0)
    }

    /// The epoch of the code that was at `address` at `time`, on the dump's clock.
    pub fn epoch(&self, address: u64, time: u64) -> u32 {
        let latest = self.index.latest(address, |n| self.loads[n].time <= time);
        latest.map_or(Self::NO_CODE, |n| self.loads[n].epoch)
    }

    /// The epochs of all code that was ever at `address`.
    pub fn epochs(&self, address: u64) -> impl Iterator<Item = u32> {
        self.index.all(address).map(|n| self.loads[n].epoch)
    }

    /// `None` also in the rare case that two functions at `address` have that epoch.
    fn load(&self, address: u64, epoch: u32) -> Option<&CodeLoad> {
        let first = self.by_epoch.partition_point(|&(each, _)| each < epoch);
        let mut loads = (self.by_epoch[first..].iter())
            .take_while(|&&(each, _)| each == epoch)
            .map(|&(_, index)| &self.loads[index as usize])
            .filter(|load| address.wrapping_sub(load.start) < load.size);
        let name = |load: &CodeLoad| &self.contents[load.name.clone()];
        let load = loads.next()?;
        loads.all(|other| name(other) == name(load)).then_some(load)
    }

    /// The code of an epoch that `address` gave.
    pub fn code(&self, address: u64, epoch: u32) -> Option<JitCode<'_>> {
        let load = self.load(address, epoch)?;
        Some(JitCode {
            start: load.start,
            size: load.size,
            name: &self.contents[load.name.clone()],
            // Padding, if there is any, follows the code.
            code: (self.contents[load.code.clone()].get(..load.size as usize)).unwrap_or_default(),
        })
    }

    /// A code's line table, sorted: from each address on, the file and the line.
    /// Empty if it has none that is sound.
    pub fn lines(&self, address: u64, epoch: u32) -> Vec<(u64, &[u8], u32)> {
        let read = |load: &CodeLoad| {
            self.read_lines(load, None).or_else(|| {
                // Node 20 writes freed memory where the script's name should be, at its length.
                let script =
                    script_of(&self.contents[load.name.clone()]).filter(|_| self.from_v8)?;
                self.read_lines(load, Some(script))
            })
        };
        let mut lines = self.load(address, epoch).and_then(read).unwrap_or_default();
        lines.sort_by_key(|&(address, ..)| address);
        lines
    }

    /// With `script`, each entry's file name is skipped, and must be the same garbage in all.
    fn read_lines<'a>(
        &'a self,
        load: &CodeLoad,
        script: Option<&'a [u8]>,
    ) -> Option<Vec<(u64, &'a [u8], u32)>> {
        let mut table = Input::new(&self.contents[load.lines.clone()], self.endian);
        let bias = if self.from_v8 { V8_LINE_BIAS } else { 0 };
        let mut previous: Option<&[u8]> = None;
        let entries = (0..table.read_u64().ok()?).map(|_| {
            let (address, line) = (table.read_u64().ok()?, table.read_u32().ok()?);
            table.skip(4).ok()?;
            let file = match script {
                Some(script) => {
                    let garbage = table.split(script.len() + 1).ok()?.slice();
                    (*previous.get_or_insert(garbage) == garbage).then_some(script)?
                }
                None => match table.read_null_terminated_slice().ok()?.slice() {
                    b"\xff" => previous?,
                    file if file.is_empty() || file.iter().any(u8::is_ascii_control) => {
                        return None;
                    }
                    file => *previous.insert(file),
                },
            };
            let offset = address.wrapping_sub(bias).wrapping_sub(load.first_start);
            (offset <= load.size).then_some((load.start.wrapping_add(offset), file, line))
        });
        let lines = entries.collect::<Option<_>>()?;
        // Only padding may be left.
        (table.len() <= 8).then_some(lines)
    }
}

/// The script in one of V8's names, such as `JS:*hot /app.js:1:13`.
fn script_of(name: &[u8]) -> Option<&[u8]> {
    let place = &name[memchr::memchr(b' ', name)? + 1..];
    place.rsplitn(3, |&byte| byte == b':').nth(2)
}

fn next_record<'a>(records: &mut Input<'a>) -> gimli::Result<(u32, u64, Input<'a>)> {
    let (kind, size, time) = (
        records.read_u32()?,
        records.read_u32()?,
        records.read_u64()?,
    );
    let body = records.split((size as usize).wrapping_sub(RECORD_HEADER_SIZE))?;
    Ok((kind, time, body))
}

#[derive(Default)]
struct Parser {
    loads: Vec<CodeLoad>,
    /// The first load of each code, by the runtime's number for it.
    by_index: FxHashMap<u64, usize>,
    /// Line tables, by address: each comes before the load of its code.
    lines: FxHashMap<u64, Range<usize>>,
}

impl Parser {
    fn read(&mut self, kind: u32, time: u64, mut body: Input, file: Input) -> gimli::Result<()> {
        let place = |part: Input| part.offset_from(file)..part.offset_from(file) + part.len();
        match kind {
            CODE_LOAD => {
                body.skip(16)?;
                let (start, size, index) = (body.read_u64()?, body.read_u64()?, body.read_u64()?);
                let name = place(body.read_null_terminated_slice()?);
                self.by_index.insert(index, self.loads.len());
                self.loads.push(CodeLoad {
                    epoch: 0,
                    time,
                    start,
                    size,
                    first_start: start,
                    name,
                    code: place(body),
                    lines: self.lines.remove(&start).unwrap_or_default(),
                });
            }
            CODE_MOVE => {
                body.skip(24)?;
                let (start, size, index) = (body.read_u64()?, body.read_u64()?, body.read_u64()?);
                if let Some(&loaded) = self.by_index.get(&index) {
                    let loaded = self.loads[loaded].clone();
                    self.loads.push(CodeLoad {
                        time,
                        start,
                        size,
                        ..loaded
                    });
                }
            }
            DEBUG_INFO => {
                let address = body.read_u64()?;
                self.lines.insert(address, place(body));
            }
            _ => {}
        }
        Ok(())
    }
}
