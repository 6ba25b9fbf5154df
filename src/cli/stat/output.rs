use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::Context;

use crate::cli::status::notice;
use crate::sys::clock::local_time;
use crate::views::stat::Style;

use super::Args;

/// Where the counts go.
pub struct Output {
    sink: Box<dyn Write>,
    name: String,
    /// False where CSV or JSON goes to stderr, which any other line would spoil.
    shows_notices: bool,
}

impl Output {
    pub fn open(args: &Args) -> anyhow::Result<Self> {
        let style = args.style();
        let file = args.output.clone().filter(|path| path != Path::new("-"));
        let descriptor = args.log_fd.filter(|&fd| fd > 2);
        let path = file
            .clone()
            .or(descriptor.map(|fd| PathBuf::from(format!("/dev/fd/{fd}"))));
        let mut output = Self {
            sink: Box::new(io::stderr()),
            name: "the counts".into(),
            shows_notices: true,
        };
        if let Some(path) = path {
            let append = args.append || file.is_none();
            let mut options = File::options();
            let options = options
                .create(true)
                .write(true)
                .append(append)
                .truncate(!append);
            let context = || format!("cannot write to {path:?}");
            output.sink = Box::new(options.open(&path).with_context(context)?);
            output.name = format!("{path:?}");
        } else if args.log_fd == Some(1) {
            output.sink = Box::new(io::stdout());
        } else if args.verbose == 0 {
            output.shows_notices = matches!(style, Style::Text { .. });
        }
        if file.is_some() && style != Style::Json {
            let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            output.write(&local_time(now, c"# started on %a %b %e %T %Y\n\n"))?;
        }
        Ok(output)
    }

    pub fn write(&mut self, text: &str) -> io::Result<()> {
        let written = self.sink.write_all(text.as_bytes());
        written.and_then(|()| self.sink.flush()).map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot write {}: {cause}", self.name))
        })
    }

    pub fn notice(&self, line: &str) {
        if self.shows_notices {
            notice(line);
        }
    }
}
