use std::fmt;

/// Up to 20 bytes that name the contents of a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BuildId {
    bytes: [u8; Self::MAX_LEN],
    len: u8,
}

impl BuildId {
    /// The most that perf.data has room for.
    pub const MAX_LEN: usize = 20;

    /// `None` for an id that is empty, all zero or too long for perf.data.
    pub fn new(id: &[u8]) -> Option<Self> {
        let mut bytes = [0; Self::MAX_LEN];
        bytes.get_mut(..id.len())?.copy_from_slice(id);
        let len = id.len() as u8;
        (bytes != [0; Self::MAX_LEN]).then_some(Self { bytes, len })
    }

    pub fn from_hex(hex: &str) -> Option<Self> {
        let digit = |c: u8| char::from(c).to_digit(16);
        let bytes = hex.as_bytes().chunks(2).map(|pair| match *pair {
            [high, low] => Some((digit(high)? << 4 | digit(low)?) as u8),
            _ => None,
        });
        Self::new(&bytes.collect::<Option<Vec<u8>>>()?)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }

    /// The id followed by zeros, as perf.data stores it.
    pub fn padded(&self) -> [u8; Self::MAX_LEN] {
        self.bytes
    }

    /// Equality that ignores the zero padding which old recordings add to short ids.
    pub fn matches(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes()
            .iter()
            .try_for_each(|b| write!(f, "{b:02x}"))
    }
}

impl fmt::Debug for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What proves that a file is the one that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Identity {
    /// The linker's GNU build-id note.
    BuildId(BuildId),
    /// The first 20 bytes of the file's SHA-256, for a file with no note that fits perf.data.
    Content(BuildId),
}

impl Identity {
    /// The bytes under which the cache files it.
    pub fn id(self) -> BuildId {
        let (Self::BuildId(id) | Self::Content(id)) = self;
        id
    }

    pub fn build_id(self) -> Option<BuildId> {
        match self {
            Self::BuildId(id) => Some(id),
            Self::Content(_) => None,
        }
    }
}
