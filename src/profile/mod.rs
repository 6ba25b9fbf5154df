//! Per event: distinct stacks with their weights, and the dimensions that a query keeps.
//!
//! ```no_run
//! use reperf::profile::{Profile, Query, Reader, ReaderOptions};
//! use reperf::session::Session;
//!
//! let reader = Reader::new(Session::open("perf.data".as_ref(), false)?, ReaderOptions::default());
//! let profile = Profile::load(reader, Query::default(), &|_| {})?;
//! for entry in profile.events[0].entries() {
//!     println!("{} {}", entry.weight.period, profile.code().function_at(entry.leaf()).text());
//! }
//! # Ok::<(), reperf::session::Error>(())
//! ```

mod choice;
mod code;
mod collector;
mod cpu_time;
mod derived;
mod entries;
mod filter;
mod functions;
mod grain;
mod history;
mod hits;
mod hybrid;
mod locations;
mod losses;
mod marks;
mod missing_dwarf;
mod notices;
mod ordered;
mod overloads;
mod pending;
mod preload;
mod query;
mod reader;
mod rename;
mod schedule;
mod walker;

pub use code::{
    Code, DsoId, Frame, FrameId, Function, FunctionId, FunctionKind, Location, LocationId, Object,
};
pub(crate) use collector::Collector;
pub use derived::{Origin, TIME_EVENTS};
pub use entries::{Entry, EventProfile, Tick, Weight};
pub use filter::{SampleFilter, TimeRangeError, TimeRanges};
pub use grain::Grain;
pub(crate) use history::History;
pub(crate) use missing_dwarf::{MissingDwarf, explain_missing};
pub use ordered::{Cursor, CursorOptions, SampleStep, Step, Steps};
pub use query::{Dimension, Query};
pub use reader::{Reader, ReaderOptions};
pub use walker::{Walk, has_stacks};

#[doc(inline)]
pub use crate::binary::StoreOptions;
#[doc(inline)]
pub use crate::symbols::{Detail, Signature, SourceLine};

use crate::base::Name;
use crate::session::{self, Recording};

pub struct Profile {
    /// One for each of the recording's events, in its order, then the derived ones. Of events that
    /// differ only in their core PMU, the first holds the samples of all: see [`Query::cores_apart`].
    pub events: Vec<EventProfile>,
    pub query: Query,
    /// What the values of text dimensions index. The numbering must never order any output.
    pub texts: Vec<Name>,
    pub reader: Reader,
}

impl Profile {
    /// Reads the whole recording and names its code. `progress` is told of each run of bytes done.
    pub fn load(
        mut reader: Reader,
        query: Query,
        progress: &(dyn Fn(usize) + Sync),
    ) -> Result<Self, session::Error> {
        reader.preload(&query.filter, query.grain, query.detail);
        let has_switches = reader.recording().has_switches();
        if query.filter.times.are_relative() || has_switches {
            reader.session_mut().hold_all();
        }
        let mut collector = Collector::new(query.clone());
        while let Some(window) = reader.next_window()? {
            let failed = |error| reader.session().error(error);
            if has_switches {
                collector.derive(&reader, &window.chunks).map_err(failed)?;
            }
            collector
                .add(&reader, &window.chunks, progress)
                .map_err(failed)?;
        }
        let (events, texts) = collector.take(&mut reader);
        Ok(Self {
            events,
            query,
            texts,
            reader,
        })
    }

    #[inline]
    pub fn code(&self) -> &Code {
        self.reader.code()
    }

    pub fn recording(&self) -> &Recording {
        self.reader.recording()
    }

    /// The index to give [`Entry::value`], if the query kept this dimension.
    pub fn dimension(&self, dimension: Dimension) -> Option<usize> {
        self.query
            .dimensions
            .iter()
            .position(|&kept| kept == dimension)
    }

    /// The text that a value of a text dimension stands for.
    pub fn text(&self, value: u64) -> &Name {
        &self.texts[value as usize]
    }
}
