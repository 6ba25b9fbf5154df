//! Hist trees, call trees, diff and annotation.
