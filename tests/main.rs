//! Every test that needs the built binary, the kernel or a compiler. One crate, so that it links once.

mod annotate;
mod archive;
mod browser;
mod codec;
mod diff;
mod engine;
mod events;
mod exports;
mod faults;
mod flamegraph;
mod golden;
mod jit;
mod layering;
mod names;
mod reading;
mod record;
mod report;
mod runtimes;
mod script;
mod stacks;
mod stat;
mod support;
mod tracepoints;
mod waits;
