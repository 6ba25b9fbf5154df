//! The progress bars on standard error.

use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::binary::{DownloadDisplay, DownloadStage};

/// Bars that are drawn apart overwrite each other, so all join this set.
pub fn bars() -> &'static MultiProgress {
    static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
    &BARS
}

/// Shows debuginfod's work as a bar on a terminal, and as one line elsewhere.
pub struct Downloads;

impl DownloadDisplay for Downloads {
    fn notice(&self, text: &str) {
        let _ = bars().suspend(|| writeln!(io::stderr(), "{text}"));
    }

    fn show(&self, text: String, stage: DownloadStage) -> Box<dyn Fn(u64)> {
        let (template, size) = match stage {
            DownloadStage::Waiting => ("{msg} {elapsed}", None),
            DownloadStage::Receiving(None) => ("{msg} {bytes}", None),
            DownloadStage::Receiving(size) => ("{msg} {bytes}/{total_bytes}", size),
        };
        let bar = bars().add(ProgressBar::no_length().with_finish(ProgressFinish::AndClear));
        if bar.is_hidden() {
            self.notice(&text);
        } else if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style);
            bar.set_message(text);
            size.into_iter().for_each(|size| bar.set_length(size));
        }
        Box::new(move |bytes| bar.update(|state| state.set_pos(bytes)))
    }
}
