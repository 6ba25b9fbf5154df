//! Compresses and writes blocks of records, on a thread of its own.

use std::io::{self, Write};

use crossbeam_channel::{Receiver, Sender, bounded};
use zstd::stream::write::Encoder;

use super::file::RecordingFile;
use crate::capture::recorder::threads;
use crate::format::{self, BuildIdEntry, Compression, Features, Record};
use crate::sys::priority::raise_share;

/// The bytes that go into one compressed record. They fit even if they do not compress.
const CHUNK: usize = 60 << 10;

/// What one write adds to a recording.
#[derive(Default)]
pub struct Block {
    /// Only `records` are compressed.
    pub before: Vec<u8>,
    pub records: Vec<u8>,
    pub after: Vec<u8>,
    /// For the features of a file.
    pub build_ids: Vec<BuildIdEntry>,
    pub sample_times: Option<(u64, u64)>,
    /// It ends the file.
    pub is_last: bool,
}

pub enum Sink {
    File(RecordingFile),
    /// With how much has been written.
    Stream(Box<dyn Write + Send>, u64),
}

/// One file or stream. If compressed, it is one zstd stream in the records that perf 6.1 reads.
pub struct Piece {
    pub sink: Sink,
    pub features: Features,
    encoder: Option<Encoder<'static, Vec<u8>>>,
    /// The bytes that went into the encoder, and that came out.
    totals: (u64, u64),
}

impl Piece {
    pub fn new(sink: Sink, mut features: Features, level: Option<u32>) -> io::Result<Self> {
        features.compression = level.map(|level| Compression {
            level,
            ratio: 1,
            mmap_len: 2 * CHUNK as u32,
        });
        let encoder = level.map(|level| Encoder::new(Vec::new(), level as i32));
        Ok(Self {
            sink,
            features,
            encoder: encoder.transpose()?,
            totals: (0, 0),
        })
    }

    fn append(&mut self, block: &mut Block) -> io::Result<()> {
        let (bytes, (consumed, produced)) = (&mut block.before, &mut self.totals);
        if let Some((encoder, feature)) = self
            .encoder
            .as_mut()
            .zip(self.features.compression.as_mut())
        {
            for chunk in block.records.chunks(CHUNK) {
                encoder.write_all(chunk).and_then(|()| encoder.flush())?;
                let record = Record::Compressed(encoder.get_ref());
                (record.encode_bare(&mut format::Writer::native(bytes)))
                    .map_err(io::Error::other)?;
                *consumed += chunk.len() as u64;
                *produced += encoder.get_mut().drain(..).len() as u64;
            }
            feature.ratio = consumed.checked_div(*produced).unwrap_or(1) as u32;
        } else {
            bytes.extend_from_slice(&block.records);
        }
        bytes.append(&mut block.after);
        self.features.build_ids.append(&mut block.build_ids);
        self.features.sample_times = block.sample_times;
        match &mut self.sink {
            Sink::File(file) => file.append(bytes, &mut self.features, block.is_last)?,
            Sink::Stream(stream, len) => {
                *len += bytes.len() as u64;
                stream.write_all(bytes).and_then(|()| stream.flush())?;
            }
        }
        block.before.clear();
        block.records.clear();
        Ok(())
    }
}

/// A handle to the thread. The piece goes to the thread with each block, and comes back with the
/// emptied block, so one block is filled while the other is written.
pub struct Writer {
    /// `None` while the thread has them.
    idle: Option<(Piece, Block)>,
    jobs: Sender<(Piece, Block)>,
    done: Receiver<io::Result<(Piece, Block)>>,
    /// The piece's size and compression ratio when it was last here.
    pub len: u64,
    pub ratio: u64,
    /// The bytes that are being written, before compression.
    pub in_flight: u64,
}

impl Writer {
    pub fn start(piece: Piece) -> io::Result<Self> {
        let ((jobs, queue), (results, done)) = (bounded::<(Piece, Block)>(1), bounded(1));
        threads::spawn("write", move || {
            raise_share();
            for (mut piece, mut block) in queue {
                _ = results.send(piece.append(&mut block).map(|()| (piece, block)));
            }
        })?;
        Ok(Self {
            idle: Some((piece, Block::default())),
            jobs,
            done,
            len: 0,
            ratio: 1,
            in_flight: 0,
        })
    }

    /// Whether the last block has been written. Never waits.
    pub fn is_idle(&mut self) -> io::Result<bool> {
        Ok(self.idle.is_some() || !self.done.is_empty() && self.wait().map(|_| true)?)
    }

    /// Waits until the last block has been written. After a failure, it must not be called again.
    pub fn wait(&mut self) -> io::Result<&mut Piece> {
        let idle = self.take()?;
        Ok(&mut self.idle.insert(idle).0)
    }

    fn take(&mut self) -> io::Result<(Piece, Block)> {
        let (piece, block) = match self.idle.take() {
            Some(idle) => idle,
            None => self.done.recv().map_err(io::Error::other)??,
        };
        self.len = match &piece.sink {
            Sink::File(file) => file.len(),
            Sink::Stream(_, len) => *len,
        };
        self.ratio = (piece.features.compression).map_or(1, |it| it.ratio.max(1).into());
        self.in_flight = 0;
        Ok((piece, block))
    }

    /// Begins to write `block` once the last one is written, and leaves an empty one in its place.
    pub fn write(&mut self, block: &mut Block) -> io::Result<()> {
        let (piece, mut empty) = self.take()?;
        (empty.sample_times, empty.is_last) = (block.sample_times, false);
        self.in_flight = (block.before.len() + block.records.len() + block.after.len()) as u64;
        let job = (piece, std::mem::replace(block, empty));
        (self.jobs.send(job)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
