//! The `--control` channel.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use rustix::event::{PollFd, PollFlags, poll};

/// Far longer than any command.
const LINE_LIMIT: usize = 4096;

/// The argument of `--control`: where commands come from, and where acknowledgements go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ControlSpec {
    Fifo(PathBuf, Option<PathBuf>),
    Fd(RawFd, Option<RawFd>),
}

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error(
        "write fifo:CTL[,ACK] with paths made by mkfifo, or fd:CTL[,ACK] with open descriptors"
    )]
    Syntax,
    #[error("cannot open the control FIFO {0:?}: {1}; make it with mkfifo")]
    Fifo(PathBuf, io::Error),
    #[error("cannot use descriptor {0} for --control: {1}")]
    Fd(RawFd, io::Error),
}

impl FromStr for ControlSpec {
    type Err = ControlError;

    fn from_str(text: &str) -> Result<Self, ControlError> {
        let (kind, ends) = text.split_once(':').ok_or(ControlError::Syntax)?;
        let (commands, acks) = ends.split_once(',').unwrap_or((ends, ""));
        let acks = Some(acks).filter(|acks| !acks.is_empty());
        let number = |text: &str| text.parse().map_err(|_| ControlError::Syntax);
        match kind {
            "fifo" if !commands.is_empty() => Ok(Self::Fifo(commands.into(), acks.map(Into::into))),
            "fd" => Ok(Self::Fd(number(commands)?, acks.map(number).transpose()?)),
            _ => Err(ControlError::Syntax),
        }
    }
}

/// A line from the controller that `record` and `stat` each carry out in their own way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command<'a> {
    /// `enable` or `disable`, for all events or the named one.
    Switch {
        on: bool,
        event: Option<&'a str>,
    },
    Snapshot,
    Unknown(&'a str),
}

/// The notice that all events, or the named one, have been turned on or off.
pub fn switched(on: bool, event: Option<&str>) -> String {
    let state = if on { "enabled" } else { "disabled" };
    event.map_or(format!("Events {state}"), |it| {
        format!("Event {it} {state}")
    })
}

#[derive(Debug)]
pub struct Control {
    /// `None` once the controller has closed its end.
    commands: Option<File>,
    acks: Option<File>,
}

impl Control {
    /// Call it before opening anything else, so that a descriptor's number is the caller's.
    pub fn open(spec: &ControlSpec) -> Result<Self, ControlError> {
        let (commands, acks) = match spec {
            ControlSpec::Fifo(commands, acks) => {
                (open_fifo(commands), acks.as_deref().map(open_fifo))
            }
            ControlSpec::Fd(commands, acks) => (duplicate(*commands), acks.map(duplicate)),
        };
        Ok(Self {
            commands: Some(commands?),
            acks: acks.transpose()?,
        })
    }

    /// What to poll before [`Control::serve`].
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.commands.as_ref().map(File::as_fd)
    }

    /// Carries out and acknowledges each command that has arrived. Returns whether one was `stop`.
    pub fn serve(&mut self, mut run: impl FnMut(Command) -> io::Result<()>) -> io::Result<bool> {
        let mut text = [0; LINE_LIMIT];
        let len = match self.commands.as_mut().map(|file| file.read(&mut text)) {
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => 0,
            Some(Ok(0)) | None => {
                self.commands = None;
                0
            }
            Some(len) => len?,
        };
        // A write this short is atomic, so what was read ends a command with or without a newline.
        for line in String::from_utf8_lossy(&text[..len]).split(['\n', '\0']) {
            let mut words = line.split_whitespace();
            match (words.next(), words.next()) {
                (None, _) => continue,
                (Some("enable"), event) => run(Command::Switch { on: true, event })?,
                (Some("disable"), event) => run(Command::Switch { on: false, event })?,
                (Some("snapshot"), None) => run(Command::Snapshot)?,
                (Some("ping"), None) => {}
                (Some("stop"), None) => {
                    self.acknowledge();
                    return Ok(true);
                }
                _ => run(Command::Unknown(line))?,
            }
            self.acknowledge();
        }
        Ok(false)
    }

    /// Tells the controller that a command took effect. One that does not listen costs nothing.
    fn acknowledge(&mut self) {
        let Some(acks) = &mut self.acks else { return };
        let mut writable = [PollFd::new(acks, PollFlags::OUT)];
        if poll(&mut writable, Some(&Default::default())) == Ok(1) {
            // Clients read five bytes: perf sends the NUL too.
            let _ = acks.write_all(b"ack\n\0");
        }
    }
}

fn open_fifo(path: &Path) -> Result<File, ControlError> {
    let open = || {
        if !path.metadata()?.file_type().is_fifo() {
            return Err(io::Error::other("not a FIFO"));
        }
        // Holding both ends, we neither wait for a controller nor see each one leave.
        let file = File::options().read(true).write(true).open(path)?;
        rustix::io::ioctl_fionbio(&file, true)?;
        Ok(file)
    };
    open().map_err(|cause| ControlError::Fifo(path.to_owned(), cause))
}

fn duplicate(fd: RawFd) -> Result<File, ControlError> {
    // SAFETY: duplicating leaves `fd` alone, and fails if it is not open.
    match unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) } {
        ..0 => Err(ControlError::Fd(fd, io::Error::last_os_error())),
        // SAFETY: the new descriptor is open, and nothing else owns it.
        copy => Ok(unsafe { File::from_raw_fd(copy) }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsRawFd;

    #[test]
    fn commands_are_read_and_acknowledged() {
        let (commands, mut controller) = io::pipe().unwrap();
        let (mut acks, ack_writer) = io::pipe().unwrap();
        let spec = format!("fd:{},{}", commands.as_raw_fd(), ack_writer.as_raw_fd());
        let mut control = Control::open(&spec.parse().unwrap()).unwrap();
        controller.write_all(b"enable cs\n\0\nstop").unwrap();
        let (on, event, mut seen) = (true, Some("cs"), Vec::new());
        let is_stopped = control.serve(|command| {
            seen.push(command == Command::Switch { on, event });
            Ok(())
        });
        assert!(is_stopped.unwrap() && seen == [true]);
        let mut ack = [0; 10];
        acks.read_exact(&mut ack).unwrap();
        assert_eq!(&ack, b"ack\n\0ack\n\0");
    }
}
