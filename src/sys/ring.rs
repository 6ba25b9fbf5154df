//! An event's mmap ring.
