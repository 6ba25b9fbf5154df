//! Registers and stack bytes to return addresses.
