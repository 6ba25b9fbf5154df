//! The event grammar, PMU discovery, and opening events with fallbacks.
