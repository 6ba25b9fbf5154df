//! Text, the browser, flame graphs and exports. Resolves nothing.

pub mod annotate;
pub mod attr;
pub mod browser;
pub mod diff;
pub mod dump;
pub mod export;
pub mod flamegraph;
pub mod header;
pub(crate) mod list;
mod record_text;
pub mod report;
pub mod script;
pub(crate) mod stat;
pub mod text;
pub mod top;
