//! Code that runtimes generate.

mod files;
mod runtimes;
