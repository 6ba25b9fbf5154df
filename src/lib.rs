//! A Linux profiler that reads and writes `perf.data`.
//!
//! The modules are layers: each imports only from those listed before it.

#![deny(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

pub mod base;

pub mod format;

#[allow(unsafe_code)]
pub mod sys;

pub mod events;

pub mod binary;

pub mod session;

pub mod unwind;

pub mod symbols;

pub mod profile;

pub mod analysis;

pub mod capture;

pub mod views;

pub mod cli;
