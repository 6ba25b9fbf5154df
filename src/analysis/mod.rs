//! Hists and call trees, and what is worked out from them.

pub(crate) mod annotate;
mod call_tree;
pub(crate) mod diff;
mod hist;
pub(crate) mod merged;
mod ranking;
mod sort_key;
mod steps;
mod table;
mod trie;

pub use call_tree::{CallTree, Direction, Node, Threshold, TreeBuilder};
pub use hist::{Hist, HistOptions, Row};
pub use sort_key::{SortKey, UnknownKey};
pub use table::{Field, Line, Metric, Table};
