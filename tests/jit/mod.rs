//! Code that runtimes generate.

mod files;
mod images;
mod runtimes;
