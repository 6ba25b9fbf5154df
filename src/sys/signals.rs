//! Signals as events to poll.
