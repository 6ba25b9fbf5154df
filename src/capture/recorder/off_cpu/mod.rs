//! What `--off-cpu` adds to a recording.
//!
//! The kernel tells only of switches as they happen. What a thread was doing as sampling began, or
//! as a file begins or ends, goes into [`ThreadState`](crate::format::ThreadState) notes.

pub mod events;
mod followed;
mod kernel_frames;
mod python;
mod sleepers;
mod states;

pub use followed::FollowedThreads;
pub use sleepers::SleeperSearch;
pub use states::ThreadStates;
