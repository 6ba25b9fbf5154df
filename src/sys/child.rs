//! A workload that waits for its events to open before it runs.
