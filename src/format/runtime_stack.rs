//! How a runtime's own frames fit among a sample's user frames. Our recorder puts this after the
//! sample's last field, where perf does not look, so perf sees the callchain as it would without.

use super::bytes::{Endian, Malformed, Reader, Writer};

const MAGIC: u32 = u32::from_le_bytes(*b"rtfr");
/// The top bits of a word give its kind of [`StackPart`].
const KIND_SHIFT: u32 = 30;

/// What comes next in a stack, from its leaf. Native frames that no part covers are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackPart {
    /// A frame of the runtime's, by the number that a note gives its location.
    Location(u32),
    /// This many native frames.
    Native(u32),
    /// This many native frames of an interpreter, which are shown only on request.
    Interpreter(u32),
    /// This many native frames that are never shown, since locations stand for them.
    Replaced(u32),
}

/// A sample's [`StackPart`]s. Most samples have none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RuntimeStack<'a> {
    words: &'a [[u8; 4]],
    endian: Endian,
}

impl StackPart {
    pub(crate) fn location(&self) -> Option<u32> {
        match *self {
            Self::Location(number) => Some(number),
            _ => None,
        }
    }

    /// Appends it to native words, as part of the last one if it continues that.
    #[doc(hidden)]
    pub fn push_to(self, words: &mut Vec<[u8; 4]>) {
        let (kind, value) = match self {
            Self::Location(number) => return words.push(number.to_ne_bytes()),
            Self::Native(count) => (1, count),
            Self::Interpreter(count) => (2, count),
            Self::Replaced(count) => (3, count),
        };
        let last = words.pop_if(|last| u32::from_ne_bytes(*last) >> KIND_SHIFT == kind);
        words.push((last.map_or(kind << KIND_SHIFT, u32::from_ne_bytes) + value).to_ne_bytes());
    }
}

impl<'a> RuntimeStack<'a> {
    /// Of words that [`StackPart::push_to`] made.
    #[doc(hidden)]
    pub fn new(words: &'a [[u8; 4]]) -> Self {
        let endian = Endian::NATIVE;
        Self { words, endian }
    }

    /// Whether the sample's stack is just its callchain.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The parts, innermost first.
    pub fn parts(&self) -> impl Iterator<Item = StackPart> + use<'a> {
        let mut r = Reader::new(self.words.as_flattened(), self.endian);
        std::iter::from_fn(move || r.u32().ok()).map(|word| {
            let value = word % (1 << KIND_SHIFT);
            match word >> KIND_SHIFT {
                0 => StackPart::Location(value),
                1 => StackPart::Native(value),
                2 => StackPart::Interpreter(value),
                _ => StackPart::Replaced(value),
            }
        })
    }

    /// Takes one from the start of `r`, if there is one.
    #[inline]
    pub(super) fn decode(r: &mut Reader<'a>) -> Result<Self, Malformed> {
        if Reader::new(r.rest(), r.endian()).u32() != Ok(MAGIC) {
            return Ok(Self::default());
        }
        let count = (r.u32()?, r.u32()?).1 as usize;
        let words = &r.take(4 * count.next_multiple_of(2))?.as_chunks().0[..count];
        let endian = r.endian();
        Ok(Self { words, endian })
    }

    pub(super) fn encode(&self, w: &mut Writer) {
        if !self.is_empty() {
            w.u32(MAGIC).u32(self.words.len() as u32);
            let mut r = Reader::new(self.words.as_flattened(), self.endian);
            for _ in 0..self.words.len().next_multiple_of(2) {
                w.u32(r.u32().unwrap_or(0));
            }
        }
    }
}
