//! The progress bars on standard error.

use std::sync::LazyLock;

use indicatif::MultiProgress;

/// Bars that are drawn apart overwrite each other, so all join this set.
pub fn bars() -> &'static MultiProgress {
    static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
    &BARS
}
