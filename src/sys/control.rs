//! The `--control` channel.
