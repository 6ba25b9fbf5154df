//! Text, the browser, flame graphs and exports. Resolves nothing.

pub(crate) mod annotate;
pub(crate) mod attr;
pub mod browser;
pub(crate) mod diff;
pub mod dump;
pub(crate) mod export;
pub(crate) mod flamegraph;
pub mod header;
pub(crate) mod list;
mod record_text;
pub mod report;
pub mod script;
pub(crate) mod stat;
pub(crate) mod text;
pub(crate) mod top;
