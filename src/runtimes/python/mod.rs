//! CPython 3.8 to 3.14. Its frames are on the heap and are reused at once, so the recorder reads them
//! at the instant of each sample. This says where they are, and makes sense of what was read.

mod asleep;
mod code;
mod layout;
mod lines;
mod splice;

use std::ops::Range;
use std::sync::Arc;

use crate::base::Name;
use crate::binary::Binary;
use crate::unwind::UnwindTable;
pub use code::{Code, Object};
pub use layout::{Calls, Layout, object};
pub use splice::{NativeFrame, PythonFrame, PythonStack, Splicer};

/// One build of the interpreter. Its addresses are those in its file.
pub struct Interpreter {
    pub layout: Layout,
    /// `_PyRuntime` and `PyCode_Type`.
    pub runtime: u64,
    pub code_type: u64,
    binary: Arc<Binary>,
    /// The function that runs bytecode, in all its parts.
    eval: Vec<Range<u64>>,
    /// All code that counts as the interpreter's own. A program that has it built in has none.
    own_code: Range<u64>,
}

/// Why an interpreter's frames cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unsupported {
    #[error("only CPython 3.8 to 3.14 can be read")]
    Version,
    #[error("a free-threaded build cannot be read")]
    FreeThreaded,
    #[error("its structures are not those of a standard 64-bit build")]
    Build,
}

impl Interpreter {
    /// `None` unless the file at `path` has an interpreter.
    pub fn of(table: &UnwindTable, path: &Name) -> Option<Result<Self, Unsupported>> {
        let binary = table.binary();
        binary.exported("PyEval_EvalCodeEx")?;
        let name = path.base_name();
        let is_dedicated = name
            .strip_prefix(b"lib")
            .unwrap_or(name)
            .starts_with(b"python");
        let read = |layout| {
            let eval = binary.offset_of(binary.exported("_PyEval_EvalFrameDefault")?)?;
            let addresses = |part: Range<u64>| {
                let start = binary.address_of(part.start)?;
                Some(start..start.saturating_add(part.end - part.start))
            };
            let parts = table.parts_of_function(eval).into_iter();
            Some(Self {
                layout,
                runtime: binary.exported("_PyRuntime")?,
                code_type: binary.exported("PyCode_Type")?,
                binary: binary.clone(),
                eval: parts.filter_map(addresses).collect(),
                own_code: if is_dedicated {
                    binary.addresses()
                } else {
                    0..0
                },
            })
        };
        let has_eval = |it: &Self| !it.eval.is_empty();
        Some(Layout::of(binary).and_then(|it| read(it).filter(has_eval).ok_or(Unsupported::Build)))
    }

    /// An address, and the word that it has in any process that has loaded this interpreter.
    pub fn signature(&self) -> Option<(u64, u64)> {
        let address = self.code_type.checked_add(object::TYPE_BASIC_SIZE)?;
        Some((address, self.binary.word_at(address)?))
    }
}
