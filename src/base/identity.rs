use std::fmt;
use std::hash::{Hash, Hasher};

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

    /// Parses hexadecimal digits, as an id is displayed.
    pub fn from_hex(hex: &str) -> Option<Self> {
        let digit = |c: u8| char::from(c).to_digit(16);
        let bytes = hex.as_bytes().chunks(2).map(|pair| match *pair {
            [high, low] => Some((digit(high)? << 4 | digit(low)?) as u8),
            _ => None,
        });
        Self::new(&bytes.collect::<Option<Vec<u8>>>()?)
    }

    /// The id, without padding.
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

/// Two hashes of a binary, one of its code and one of the whole file, so that a stripped copy is
/// seen to have the same code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(#[doc(hidden)] pub BuildId);

impl Digest {
    const CODE_LEN: usize = 9;
    const WITHOUT_SYMBOLS: u8 = 1;
    const WITH_SYMBOLS: u8 = 2;

    /// From hashes of its code and of all of it.
    pub fn new(code: &[u8; 32], has_symbols: bool, whole: &[u8; 32]) -> Self {
        let mut bytes = [0; BuildId::MAX_LEN];
        bytes[..Self::CODE_LEN].copy_from_slice(&code[..Self::CODE_LEN]);
        bytes[Self::CODE_LEN] = match has_symbols {
            true => Self::WITH_SYMBOLS,
            false => Self::WITHOUT_SYMBOLS,
        };
        bytes[Self::CODE_LEN + 1..]
            .copy_from_slice(&whole[..BuildId::MAX_LEN - Self::CODE_LEN - 1]);
        let len = BuildId::MAX_LEN as u8;
        Self(BuildId { bytes, len })
    }

    pub(crate) fn has_symbols(self) -> bool {
        self.0.bytes[Self::CODE_LEN] == Self::WITH_SYMBOLS
    }

    pub(crate) fn has_code_of(self, other: Self) -> bool {
        self.0.bytes[..Self::CODE_LEN] == other.0.bytes[..Self::CODE_LEN]
    }

    /// Whether either file may stand for the other. Two symbol tables for one code may differ.
    pub fn agrees_with(self, other: Self) -> bool {
        self == other || self.has_code_of(other) && !(self.has_symbols() && other.has_symbols())
    }
}

/// Which of the files that have one build-id is meant. Once the digest is known, it alone counts.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Version {
    /// A hash of the file's inode number, size and times, which can be had without reading it.
    pub stamp: u64,
    /// The hash of its contents, once the recorder has read them.
    pub digest: Option<Digest>,
}

impl Version {
    /// The id by which a later note in the recording refers to this file, to give its digest.
    pub fn provisional_id(self) -> BuildId {
        let mut bytes = [0xff; BuildId::MAX_LEN];
        bytes[..8].copy_from_slice(&self.stamp.to_le_bytes());
        let len = BuildId::MAX_LEN as u8;
        BuildId { bytes, len }
    }

    fn best(self) -> Result<Digest, u64> {
        self.digest.ok_or(self.stamp)
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.best() == other.best()
    }
}

impl Hash for Version {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.best().hash(state);
    }
}

/// What shows that a file is the one that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    /// The linker's GNU build-id note alone. Tools that change a file leave it as it is.
    BuildId(BuildId),
    /// The build-id, and which file with that id.
    Versioned(BuildId, Version),
    /// The first 20 bytes of the file's SHA-256, for a file with no note that fits perf.data.
    Content(BuildId),
}

impl Identity {
    /// The bytes under which the cache files it.
    pub fn id(self) -> BuildId {
        let (Self::BuildId(id) | Self::Versioned(id, _) | Self::Content(id)) = self;
        id
    }

    /// The GNU build-id, if the file has one.
    pub fn build_id(self) -> Option<BuildId> {
        match self {
            Self::BuildId(id) | Self::Versioned(id, _) => Some(id),
            Self::Content(_) => None,
        }
    }

    /// Which of the files with that build-id it is, if that is known.
    pub fn version(self) -> Option<Version> {
        match self {
            Self::Versioned(_, version) => Some(version),
            _ => None,
        }
    }

    /// This identity with the file's real hash, in place of its [`Identity::provisional_id`].
    pub fn with_hash(self, hash: BuildId) -> Self {
        match self {
            Self::Versioned(id, version) => {
                let digest = Some(Digest(hash));
                Self::Versioned(id, Version { digest, ..version })
            }
            Self::Content(_) => Self::Content(hash),
            Self::BuildId(_) => self,
        }
    }

    /// The id that a mapping has until its file is hashed, which the recorder does only once a
    /// sample hits it.
    pub fn provisional_id(self) -> BuildId {
        self.version().map_or(self.id(), Version::provisional_id)
    }
}
