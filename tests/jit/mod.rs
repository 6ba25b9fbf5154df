//! Code that runtimes generate.

mod files;
