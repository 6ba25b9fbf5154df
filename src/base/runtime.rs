//! Code that a runtime names itself, and that has no address of lasting meaning.

use super::Name;

/// A runtime whose own frames are read from its memory. The numbers are stored in recordings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Runtime {
    /// CPython.
    Python = 0,
    /// HotSpot.
    Java = 1,
}

/// A place in a runtime's code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeLocation {
    /// Whose code it is.
    pub runtime: Runtime,
    /// The path of its "Shared Object".
    pub object: Name,
    /// The functions inlined there, innermost first, and then the real one. Never empty.
    pub frames: Vec<RuntimeFrame>,
}

/// One of the functions that are active at a [`RuntimeLocation`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RuntimeFrame {
    /// The function's name.
    pub name: Name,
    /// Its source file; empty if unknown.
    pub file: Name,
    /// Where it begins in that file; zero if unknown.
    pub first_line: u32,
    /// Where it was; zero if unknown.
    pub line: u32,
}

impl RuntimeLocation {
    /// One that has a name and no source, such as a stub.
    pub(crate) fn named(runtime: Runtime, object: &str, name: &[u8]) -> Self {
        let frame = RuntimeFrame {
            name: name.into(),
            ..RuntimeFrame::default()
        };
        Self {
            runtime,
            object: object.into(),
            frames: vec![frame],
        }
    }
}
