//! The flags with which `report` and `script` print a recording's header.

use std::io::{self, Write};

use crate::session::Recording;
use crate::views::header::write_header;

#[derive(clap::Args)]
pub struct HeaderArgs {
    /// Start with what the recording says of its machine and events
    #[arg(long)]
    pub header: bool,

    /// Print only that header
    #[arg(long)]
    pub header_only: bool,

    /// Add the CPU and memory topology to the header
    #[arg(short = 'I', long)]
    show_info: bool,
}

impl HeaderArgs {
    pub fn is_wanted(&self) -> bool {
        self.header || self.header_only || self.show_info
    }

    /// Writes nothing unless a flag asks for it.
    pub fn write(&self, out: &mut (dyn Write + Send), recording: &Recording) -> io::Result<()> {
        match self.is_wanted() {
            true => write_header(out, recording, self.show_info),
            false => Ok(()),
        }
    }
}
