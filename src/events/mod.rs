//! What to count or sample, on whom, and the one path that opens it.
//!
//! A [`Selection`] holds events written in perf's grammar, a [`Target`] holds CPUs and threads, and
//! [`open`] joins the two.

pub(crate) mod catalog;
mod error;
mod event;
mod extended_type;
mod fallback;
mod generic;
mod kernel;
mod leaders;
mod modifiers;
mod name;
mod open;
mod opened;
mod pmu;
#[cfg(test)]
mod pmu_tests;
mod privilege;
mod refusal;
mod resolve;
mod selection;
mod syntax;
mod target;
mod terms;
#[cfg(test)]
mod tests;
mod tracepoint;
mod trial;
mod vendor;

pub use error::{Error, SelectorError};
pub(crate) use event::{Clock, Source};
pub use event::{Cpus, Event, Rate, Role};
pub use generic::attr_name;
pub(crate) use name::{EventName, is_core_pmu};
pub use open::{Purpose, descriptors, open};
pub use opened::{Instance, OpenEvent, Opened};
pub use selection::Selection;
pub use target::{Target, Tasks, Thread};

#[doc(inline)]
pub use crate::sys::event_fd::Reading;
