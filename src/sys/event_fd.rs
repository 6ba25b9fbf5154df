//! An open kernel event.
