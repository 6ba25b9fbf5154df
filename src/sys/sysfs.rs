//! CPUs, PMUs and tracefs.
