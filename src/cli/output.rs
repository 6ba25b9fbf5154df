//! Standard output: buffered, usable from any thread, and paged on a terminal.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, Stdio};

use anyhow::Context;

/// Fewer and larger writes than the default pipe allows.
const PIPE_SIZE: usize = 1 << 20;

/// Runs `write` on standard output, through a pager if `paged` and the output is a terminal.
pub fn with_stdout<T>(
    paged: bool,
    write: impl FnOnce(&mut (dyn Write + Send)) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mut pager = if paged && io::stdout().is_terminal() {
        start_pager()
    } else {
        None
    };
    let fd = match pager.as_mut().and_then(|pager| pager.stdin.take()) {
        Some(stdin) => OwnedFd::from(stdin),
        None => io::stdout()
            .as_fd()
            .try_clone_to_owned()
            .context("standard output is closed")?,
    };
    // It fails on anything but a pipe, and then nothing is lost.
    let _ = rustix::pipe::fcntl_setpipe_size(&fd, PIPE_SIZE);
    let mut out = BufWriter::with_capacity(64 << 10, File::from(fd));
    let outcome = write(&mut out).and_then(|value| Ok(out.flush().map(|()| value)?));
    drop(out);
    if let Some(mut pager) = pager {
        pager.wait()?;
    }
    outcome.map_err(|error| {
        if error.is::<io::Error>() {
            error.context("cannot write the output")
        } else {
            error
        }
    })
}

/// `None` when the user has turned paging off, or there is no pager.
fn start_pager() -> Option<Child> {
    let mut command = match std::env::var_os("PERF_PAGER").or_else(|| std::env::var_os("PAGER")) {
        Some(line) if line.is_empty() => return None,
        Some(line) => {
            let mut shell = Command::new("sh");
            shell.arg("-c").arg(line);
            shell
        }
        None => Command::new("less"),
    };
    if std::env::var_os("LESS").is_none() {
        command.env("LESS", "FRSX");
    }
    command.stdin(Stdio::piped()).spawn().ok()
}

pub fn wants_colour() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
