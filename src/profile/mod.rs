//! Interned stacks with weights, per event.
