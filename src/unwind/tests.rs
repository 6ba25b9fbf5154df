//! Synthetic stacks.
