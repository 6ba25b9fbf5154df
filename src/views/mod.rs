//! Text, the browser, flame graphs and exports. Resolves nothing.

pub(crate) mod annotate;
pub(crate) mod attr;
pub mod browser;
pub(crate) mod diff;
pub mod dump;
pub(crate) mod export;
mod flame_layout;
pub(crate) mod flamegraph;
pub mod header;
mod json;
pub(crate) mod list;
pub(crate) mod notices;
mod record_text;
pub mod report;
pub mod script;
mod shorten;
mod stacks;
pub(crate) mod stat;
pub(crate) mod text;
pub(crate) mod top;
mod units;
