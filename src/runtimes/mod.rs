//! What language runtimes keep in their memory about their own frames.
//!
//! That memory is untrusted: every walk is bounded, and what does not fit together is not shown.

pub mod go;
pub mod hotspot;
mod locations;
mod memory;
pub mod python;

pub use locations::Locations;
pub use memory::Memory;
