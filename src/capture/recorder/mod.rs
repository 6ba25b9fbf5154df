//! Samples events into a recording.
