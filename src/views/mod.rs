//! Text, the browser, flame graphs and exports. Resolves nothing.

pub mod annotate;
pub mod attr;
pub mod dump;
pub mod header;
mod record_text;
pub mod report;
pub mod script;
pub mod text;
