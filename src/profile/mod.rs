//! Reads a recording into a [`Profile`], or record by record in time order.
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
//!
//! An [`Input`] also reads pprof and folded files.

mod collector;
mod cpu_time;
mod derived;
mod driver;
mod fields;
mod filter;
mod granularity;
mod hits;
mod hybrid;
mod import;
mod input;
mod locations;
mod marks;
mod missing_dwarf;
mod naming;
mod notices;
mod ordered;
mod pending;
mod query;
mod reader;
mod sample_pass;
mod schedule;
mod walker;

pub(crate) use collector::Collector;
pub(crate) use driver::{Consumer, consume};
pub use filter::{SampleFilter, TimeRangeError, TimeRanges};
pub use granularity::Granularity;
pub use import::ImportError;
pub(crate) use import::proto;
pub use input::{Input, InputError, QueryError};
pub(crate) use missing_dwarf::MissingDwarf;
pub use ordered::{Cursor, CursorOptions, SampleStep, Step, Steps};
pub use query::{Measure, Query};
pub use reader::{Reader, ReaderOptions};
pub use walker::{Walk, has_stacks};

#[doc(inline)]
pub use crate::binary::{Debuginfod, StoreOptions};
#[doc(no_inline)]
pub use crate::model::Profile;
#[doc(inline)]
pub use crate::symbols::Detail;

impl Profile {
    /// Reads a whole recording, as [`Reader::read`] does, and closes it.
    pub fn load(
        mut reader: Reader,
        query: Query,
        progress: &(dyn Fn(usize) + Sync),
    ) -> Result<Self, crate::session::Error> {
        reader.read(query, progress)
    }
}
