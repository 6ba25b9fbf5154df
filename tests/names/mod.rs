//! Finding the binary that ran, and naming addresses in it.

mod cache;
pub mod damage;
mod debug_files;
mod debuginfod;
mod kernel;
pub mod lookup;
mod mapped_often;
mod missing_dwarf;
pub mod recorded;
mod scopes;
mod spans;
mod tables;
mod versions;
