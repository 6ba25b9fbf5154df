//! Tasks, maps and kernel facts from procfs.
