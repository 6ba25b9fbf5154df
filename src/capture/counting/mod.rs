//! Reads counters: [`Counters`] and [`Sampler`] for a program's own use, and the runs behind `stat`.

pub(crate) mod checks;
mod counters;
mod defaults;
mod metrics;
mod run;
mod sampler;
mod summary;
mod table;

pub use counters::Counters;
pub use sampler::Sampler;

pub(crate) use defaults::{add_detail, default_events};
pub(crate) use metrics::{Metric, derive_metrics};
pub(crate) use run::{Outcome, Progress, Run, Schedule, Start};
pub(crate) use summary::Summary;
pub(crate) use table::{Aggregation, Count, Layout, Missing, Table};
