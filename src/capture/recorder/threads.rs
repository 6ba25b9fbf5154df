//! The recorder's threads, named so that they can be told apart in a system-wide profile.

use std::io;
use std::thread::{Builder, JoinHandle};

pub fn spawn<T: Send + 'static>(
    role: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    Builder::new().name(format!("reperf-{role}")).spawn(work)
}

pub fn join<T>(thread: JoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
