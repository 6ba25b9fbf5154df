//! Counts events over a run.
