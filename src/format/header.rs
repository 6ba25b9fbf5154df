//! The start of a file or pipe, and the sections that a file's header points to.

use super::attr::Attr;
use super::bytes::{Endian, Malformed, Reader, Words, Writer};
use super::event_table::EventDescription;
use super::features::{Features, feature};
use super::frame::TooLarge;
use super::record::Record;

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const OLD_MAGIC: &[u8] = b"PERFFILE";
const LOCATOR_SIZE: usize = 16;
/// The size of a header from before the feature bitmap.
const FEATURELESS_SIZE: u64 = 72;
/// How far from the end of a file a lost table of features is looked for.
const FEATURES_REACH: usize = 32 << 20;

/// A range of the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(hidden)]
pub struct Section {
    pub offset: u64,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Header {
    File(FileHeader),
    Pipe(Endian),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[doc(hidden)]
pub struct FileHeader {
    pub endian: Endian,
    /// The stride of the attr section: an attr and the locator of its ids.
    pub attr_size: u64,
    pub attrs: Section,
    pub data: Section,
    /// The numbers of the features that are present, ascending.
    pub features: Vec<u8>,
}

/// Why the start of a file cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    /// It has no perf.data magic number.
    #[error("it is not a perf.data file; give -i a file that 'record' wrote")]
    NotPerfData,
    /// It ends inside the header.
    #[error("it ends inside its header, so it holds no samples; record again")]
    Cut,
    /// Its attrs or their ids are damaged.
    #[error("its list of events is damaged, so its samples cannot be decoded; record again")]
    BadEvents,
}

impl Section {
    fn decode(r: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self {
            offset: r.u64()?,
            size: r.u64()?,
        })
    }

    fn encode(self, w: &mut Writer) {
        w.u64(self.offset).u64(self.size);
    }

    pub fn end(self) -> u64 {
        self.offset.saturating_add(self.size)
    }

    fn of(self, file: &[u8]) -> Option<&[u8]> {
        file.get(usize::try_from(self.offset).ok()?..usize::try_from(self.end()).ok()?)
    }
}

impl Header {
    pub const PIPE_SIZE: usize = 16;

    /// Whether a recording could begin with these bytes, however few they are.
    pub fn may_start(bytes: &[u8]) -> bool {
        let magics = [&MAGIC.to_le_bytes(), &MAGIC.to_be_bytes(), OLD_MAGIC];
        (magics.iter()).any(|magic| magic.iter().zip(bytes).all(|(a, b)| a == b))
    }

    /// Needs [`Header::PIPE_SIZE`] bytes of a pipe, and [`FileHeader::SIZE`] of a file.
    pub fn decode(bytes: &[u8]) -> Result<Self, HeaderError> {
        let word = |endian, at: usize| Words::new(bytes, endian).get(at).ok_or(HeaderError::Cut);
        let endian = match word(Endian::Little, 0)? {
            MAGIC => Endian::Little,
            magic if magic == MAGIC.swap_bytes() => Endian::Big,
            // The old magic reads the same either way, but the header's size is small.
            _ if bytes.starts_with(OLD_MAGIC) && word(Endian::Little, 1)? >> 32 == 0 => {
                Endian::Little
            }
            _ if bytes.starts_with(OLD_MAGIC) => Endian::Big,
            _ => return Err(HeaderError::NotPerfData),
        };
        match word(endian, 1)? {
            size if size == Self::PIPE_SIZE as u64 => Ok(Self::Pipe(endian)),
            size => FileHeader::decode(&mut Reader::new(&bytes[Self::PIPE_SIZE..], endian), size)
                .map(Self::File)
                .map_err(|_| HeaderError::Cut),
        }
    }

    /// Appends the start of a pipe: its header, events and features.
    /// Build-ids and tracing data go in records of their own. No empty feature ends the list:
    /// each perf wants another number for that, and none needs it.
    pub fn encode_pipe(
        events: &[EventDescription],
        features: &Features,
        w: &mut Writer,
    ) -> Result<(), TooLarge> {
        w.u64(MAGIC).u64(Self::PIPE_SIZE as u64);
        for event in events {
            let ids: Vec<u8> = event.ids.iter().flat_map(|id| id.to_ne_bytes()).collect();
            let (attr, ids) = (event.attr.clone(), Words::new(&ids, Endian::NATIVE));
            Record::Attr { attr, ids }.encode_bare(w)?;
        }
        for (number, payload) in features.encode(w.endian()) {
            if !matches!(number, feature::TRACING_DATA | feature::BUILD_ID) {
                Record::Feature {
                    number: number.into(),
                    payload: &payload,
                }
                .encode_bare(w)?;
            }
        }

        for event in events {
            if let (Some(&id), Some(name)) = (event.ids.first(), &event.name) {
                Record::EventName { id, name }.encode_bare(w)?;
            }
        }
        if let Some(tracing) = &features.tracing_data {
            let len = tracing.len().next_multiple_of(8);
            Record::TracingData {
                len: u32::try_from(len).map_err(|_| TooLarge)?,
            }
            .encode_bare(w)?;
            let end = w.len() + len;
            w.bytes(tracing).resize(end);
        }
        Ok(())
    }
}

impl FileHeader {
    pub const SIZE: usize = 104;
    /// Where the header says where the events are, and where the records are.
    pub const ATTRS_FIELD: u64 = 16;
    pub const DATA_FIELD: u64 = 40;

    fn decode(r: &mut Reader, size: u64) -> Result<Self, Malformed> {
        let (attr_size, attrs, data) = (r.u64()?, Section::decode(r)?, Section::decode(r)?);
        let _event_types = Section::decode(r)?;
        let mut bitmap: Vec<u64> = match size {
            FEATURELESS_SIZE => vec![0; 4],
            _ => r.words(4)?.iter().collect(),
        };
        // The bitmap is made of the writer's longs. Every writer has features below 32, so a
        // big-endian one whose low half is empty had 32-bit longs.
        if r.endian() == Endian::Big
            && bitmap[0] as u32 & 1 << feature::HOSTNAME == 0
            && bitmap[0] >> 32 != 0
        {
            bitmap
                .iter_mut()
                .for_each(|word| *word = word.rotate_left(32));
        }
        let present = |number: &u8| bitmap[usize::from(number / 64)] >> (number % 64) & 1 != 0;
        let features = (0..=u8::MAX).filter(present).collect();
        Ok(Self {
            endian: r.endian(),
            attr_size,
            attrs,
            data,
            features,
        })
    }

    /// Lays out a file up to its data: this header, then the events. The data is empty so far.
    pub fn begin(events: &[EventDescription], endian: Endian) -> (Self, Vec<u8>) {
        let mut bytes = vec![0; Self::SIZE];
        let w = &mut Writer::new(&mut bytes, endian);
        let mut id_lists = Vec::new();
        for event in events {
            id_lists.push(Section {
                offset: w.len() as u64,
                size: 8 * event.ids.len() as u64,
            });
            event.ids.iter().fold(&mut *w, |w, &id| w.u64(id));
        }
        let offset = w.len() as u64;
        let size = Attr::size_for(events.iter().map(|event| &event.attr));
        for (event, ids) in events.iter().zip(id_lists) {
            event.attr.encode(size, w);
            ids.encode(w);
        }
        let header = Self {
            endian,
            attr_size: (size + LOCATOR_SIZE) as u64,
            attrs: Section {
                offset,
                size: w.len() as u64 - offset,
            },
            data: Section {
                offset: w.len() as u64,
                size: 0,
            },
            features: Vec::new(),
        };
        bytes[..Self::SIZE].copy_from_slice(&header.encode());
        (header, bytes)
    }

    /// The first [`FileHeader::SIZE`] bytes of the file.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(Self::SIZE);
        let w = &mut Writer::new(&mut bytes, self.endian);
        w.u64(MAGIC).u64(Self::SIZE as u64).u64(self.attr_size);
        for section in [self.attrs, self.data, Section::default()] {
            section.encode(w);
        }
        for word in 0..4 {
            let numbers = self.features.iter().filter(|&number| number / 64 == word);
            w.u64(numbers.fold(0, |bits, number| bits | 1 << (number % 64)));
        }
        bytes
    }

    /// Returns what must follow the data, and marks those features as present.
    pub fn attach_features(&mut self, features: &Features) -> Vec<u8> {
        let sections = features.encode(self.endian);
        self.features = sections.iter().map(|(number, _)| *number).collect();
        let mut bytes = Vec::new();
        let w = &mut Writer::new(&mut bytes, self.endian);
        let mut offset = self.data.end() + (LOCATOR_SIZE * sections.len()) as u64;
        for (_, payload) in &sections {
            Section {
                offset,
                size: payload.len() as u64,
            }
            .encode(w);
            offset += payload.len() as u64;
        }
        sections.iter().fold(w, |w, (_, payload)| w.bytes(payload));
        bytes
    }

    pub fn events(&self, file: &[u8]) -> Result<Vec<EventDescription>, HeaderError> {
        let stride = usize::try_from(self.attr_size).unwrap_or(0);
        let entries = self.attrs.of(file).ok_or(HeaderError::Cut)?;
        let is_whole = !entries.is_empty() && entries.len().is_multiple_of(stride);
        if stride < Attr::OLDEST_SIZE + LOCATOR_SIZE || !is_whole {
            return Err(HeaderError::BadEvents);
        }
        // Id lists do not overlap, so together they fit in the file.
        let mut room = file.len();
        let event = |entry: &[u8]| {
            let (attr, locator) = entry.split_at(stride - LOCATOR_SIZE);
            let ids = Section::decode(&mut Reader::new(locator, self.endian))
                .ok()?
                .of(file)?;
            room = room.checked_sub(ids.len())?;
            let ids = Words::new(ids, self.endian).iter().collect();
            Some(EventDescription {
                attr: Attr::decode(attr, self.endian),
                ids,
                name: None,
            })
        };
        entries
            .chunks_exact(stride)
            .map(event)
            .collect::<Option<_>>()
            .ok_or(HeaderError::BadEvents)
    }

    /// Whether this header's table of features starts at `at`: its payloads follow it without a gap.
    pub fn has_feature_table_at(&self, file: &[u8], at: usize) -> bool {
        let first = Words::new(&file[at..], self.endian).get(0).unwrap_or(0);
        // perf leaves room for the features that it then fails to write.
        let sizes = (LOCATOR_SIZE * self.features.len()) as u64..=(LOCATOR_SIZE * 256) as u64;
        if self.features.is_empty() || !sizes.contains(&first.wrapping_sub(at as u64)) {
            return false;
        }
        let (r, mut next) = (&mut Reader::new(&file[at..], self.endian), first);
        self.features.iter().all(|_| {
            Section::decode(r).is_ok_and(|section| {
                std::mem::replace(&mut next, section.end()) == section.offset
                    && section.of(file).is_some()
            })
        })
    }

    /// Searches the end of the file for the table of features.
    pub fn find_feature_table(&self, file: &[u8]) -> Option<usize> {
        self.features.first()?;
        let start = file.len().saturating_sub(FEATURES_REACH).max(Self::SIZE);
        (start..file.len()).find(|&at| self.has_feature_table_at(file, at))
    }

    /// Each feature's number and payload; `None` where the payload is not in the file after the data.
    pub fn feature_sections<'a>(&self, file: &'a [u8]) -> Vec<(u8, Option<&'a [u8]>)> {
        let end = self.data.end();
        let table = usize::try_from(end).ok().and_then(|end| file.get(end..));
        let r = &mut Reader::new(table.unwrap_or_default(), self.endian);
        let payload = |&number| {
            let section = Section::decode(r).ok();
            let section = section.filter(|section| section.offset > end);
            (number, section.and_then(|section| section.of(file)))
        };
        self.features.iter().map(payload).collect()
    }
}
