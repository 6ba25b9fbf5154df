//! Finds the *blob* of the code cache that holds an address: a compiled method, a stub, or the
//! interpreter.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Reader;
use super::compiled::Compiled;
use super::interpreter::Codelet;
use super::known::Known;
use crate::base::StopReason;
use crate::unwind::{Exit, Frame, Source};

const FREE_SEGMENT: u8 = 0xff;
/// Each hop passes up to 254 segments.
const MAX_HOPS: usize = 4096;

/// What tells a blob from another that has had its address.
#[derive(Clone, PartialEq)]
pub(super) struct Header {
    pub address: u64,
    name: u64,
    pub code: Range<u64>,
    pub frame_bytes: i64,
}

pub(super) struct Blob {
    pub header: Header,
    pub name: Vec<u8>,
    pub kind: BlobKind,
    /// Its instructions, once they have been needed.
    pub code: Vec<u8>,
    /// The numbers of its frames' locations, and the ways out of them.
    pub numbers: FxHashMap<Frame, u32>,
    pub exits: FxHashMap<Frame, Result<Option<Way>, StopReason>>,
}

pub(super) enum BlobKind {
    Compiled(Compiled),
    Interpreter(Vec<Codelet>),
    Stub,
}

/// The way out of a frame.
#[derive(Clone, Copy)]
pub(super) struct Way {
    pub exit: Exit,
    /// Where an interpreted frame has its method, and whether its slot for the bytecode is current.
    pub method: Option<(Source, bool)>,
}

impl Reader {
    /// Takes the blob that held `address` at `time` out of the cache. [`Reader::put_blob`] returns it.
    pub(super) fn take_blob(&mut self, address: u64, time: u64) -> Option<Box<Known<Blob>>> {
        let quiet_since = self.collections.quiet_since(&*self.memory, time)?;
        // Code that later samples are the first to hit needs a count from before them.
        if let Some(sweeps) = self.sweeps.as_mut().filter(|it| it.has_begun()) {
            sweeps.quiet_since(&*self.memory, time);
        }
        let has_sweeper = self.sweeps.is_some();
        if let Some((&at, slot)) = self.blobs.range_mut(..=address).next_back()
            && let Some(mut known) = slot.take_if(|it| it.value.header.code.contains(&address))
        {
            let is_collected = !has_sweeper && matches!(known.value.kind, BlobKind::Compiled(_));
            if !known.is_stale(time, is_collected.then_some(quiet_since))
                || self.is_unchanged(&mut known)
            {
                return Some(known);
            }
            self.blobs.remove(&at);
        }
        let checked_at = self.memory.now();
        let start = self.start_of_blob(address)?;
        // One that it has replaced may have hidden it.
        if let Some(mut known) = self.blobs.remove(&start).flatten()
            && self.is_unchanged(&mut known)
            && known.value.header.code.contains(&address)
        {
            return Some(known);
        }
        let blob = self
            .read_blob(start)
            .filter(|it| it.header.code.contains(&address))?;
        let hidden = start..blob.header.code.end;
        self.blobs.extract_if(hidden, |_, _| true).for_each(drop);
        let mut known = self.known(blob, checked_at)?;
        if let Some(sweeps) = &mut self.sweeps {
            known.since = (known.since).max(sweeps.quiet_since(&*self.memory, u64::MAX)?);
        }
        Some(Box::new(known))
    }

    pub(super) fn put_blob(&mut self, known: Box<Known<Blob>>) {
        self.blobs.insert(known.value.header.address, Some(known));
    }

    fn is_unchanged(&self, known: &mut Known<Blob>) -> bool {
        known.checked_at = self.memory.now();
        self.is_still_there(&known.value)
    }

    pub(super) fn is_still_there(&self, blob: &Blob) -> bool {
        self.read_header(blob.header.address)
            .is_some_and(|(header, bytes)| {
                let id = self.structs.blob.compile_id.of(&bytes);
                header == blob.header
                    && !matches!(&blob.kind, BlobKind::Compiled(it) if Some(it.id) != id)
            })
    }

    fn start_of_blob(&self, address: u64) -> Option<u64> {
        let heaps = self
            .structs
            .heaps
            .iter()
            .filter(|heap| heap.start <= address);
        let heap = heaps.max_by_key(|heap| heap.start)?;
        let mut segment = (address - heap.start) >> heap.segment_bits;
        for _ in 0..MAX_HOPS {
            match self.memory.bytes(heap.map.checked_add(segment)?, 1)?[0] {
                0 => {
                    return (heap.start + (segment << heap.segment_bits))
                        .checked_add(self.structs.blob.block_bytes);
                }
                FREE_SEGMENT => return None,
                hop => segment = segment.checked_sub(hop.into())?,
            }
        }
        None
    }

    /// With a copy of as much as a compiled method's header takes.
    fn read_header(&self, address: u64) -> Option<(Header, Vec<u8>)> {
        let fields = &self.structs.blob;
        let mut block = self.memory.bytes(
            address - fields.block_bytes,
            fields.block_bytes + fields.header_bytes,
        )?;
        fields.is_used.of(&block).filter(|&is_used| is_used == 1)?;
        let bytes = block.split_off(fields.block_bytes as usize);
        let header = Header {
            address,
            name: fields.name.of(&bytes)?,
            code: fields.code_start.of(&bytes, address)?..fields.code_end.of(&bytes, address)?,
            frame_bytes: 8 * i64::from(fields.frame_words.of(&bytes)? as i32),
        };
        (address < header.code.start && header.code.start < header.code.end)
            .then_some((header, bytes))
    }

    fn read_blob(&mut self, address: u64) -> Option<Blob> {
        let (header, bytes) = self.read_header(address)?;
        let name = self.memory.name(header.name)?;
        let kind = match &name[..] {
            b"nmethod" | b"native nmethod" => {
                BlobKind::Compiled(self.read_compiled(&header, &bytes)?)
            }
            b"Interpreter" => BlobKind::Interpreter(self.read_codelets()?),
            _ => BlobKind::Stub,
        };
        self.cached_bytes += bytes.len();
        Some(Blob {
            header,
            name,
            kind,
            code: Vec::new(),
            numbers: FxHashMap::default(),
            exits: FxHashMap::default(),
        })
    }

    /// Stubs are added to a blob after it is made, so only a compiled method's code is read once.
    pub(super) fn load_code(&mut self, blob: &mut Blob) -> Option<()> {
        let Range { start, end } = blob.header.code;
        if blob.code.is_empty() || matches!(blob.kind, BlobKind::Stub) {
            self.cached_bytes += (end - start) as usize * usize::from(blob.code.is_empty());
            blob.code = self.memory.bytes(start, end - start)?;
        }
        Some(())
    }
}
