//! A Linux profiler that reads and writes `perf.data`.
//!
//! - To count or sample events in your own program, see [`capture::counting`] and [`events`].
//! - To read a recording, open a [`session::Session`], load a [`model::Profile`] from it, and
//!   build an [`analysis::Hist`].
//!
//! What these pages show is the API. Hidden modules are public only for this package's binary,
//! tests and fuzz targets, and may change in any release.

#![deny(unsafe_code)]
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

// The modules are layers: each imports only from those listed before it.

pub mod base;

pub mod format;

#[doc(hidden)]
#[allow(unsafe_code)]
pub mod sys;

pub mod events;

#[doc(hidden)]
pub mod binary;

pub mod session;

#[doc(hidden)]
pub mod unwind;

#[doc(hidden)]
pub mod runtimes;

#[doc(hidden)]
pub mod symbols;

pub mod model;

pub mod profile;

pub mod analysis;

pub mod capture;

#[doc(hidden)]
pub mod views;

#[doc(hidden)]
pub mod cli;
