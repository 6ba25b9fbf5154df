//! Hists and call trees, and what is worked out from them.

pub(crate) mod annotate;
mod call_tree;
pub(crate) mod diff;
mod events;
mod hist;
mod plan;
mod prefix_tree;
mod ranking;
mod sort_key;
mod steps;
mod table;
mod trie;

#[doc(hidden)]
pub use annotate::Binaries;
pub use call_tree::{CallTree, Direction, Node, Threshold, TreeBuilder};
pub(crate) use events::{EventChoice, require_events};
pub use hist::{Hist, HistOptions, Row};
pub(crate) use plan::TableRequest;
pub(crate) use prefix_tree::PrefixTree;
pub use sort_key::{SortKey, UnknownKey};
pub use table::{Field, Line, Metric, Table};
