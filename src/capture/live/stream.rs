//! One recording, made on a thread and read back through a pipe.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::JoinHandle;

use super::{Error, Plan};
use crate::capture::recorder::{self, Destination, Job, Notify, Options, Steering, Summary};
use crate::format::{Record, Writer};
use crate::session::Session;
use crate::sys::signals::Flag;

pub struct Stream {
    /// Another descriptor of the pipe that the session reads.
    pipe: PipeReader,
    stop: Flag,
    /// `None` once it has ended.
    recorder: Option<JoinHandle<Result<Summary, recorder::Error>>>,
}

/// Makes all that is written ready to be read at once.
struct Sink(PipeWriter);

impl Write for Sink {
    fn write(&mut self, records: &[u8]) -> io::Result<usize> {
        self.0.write(records)
    }

    /// A reader holds records back for two rounds, but our recorder writes them in order.
    fn flush(&mut self) -> io::Result<()> {
        let mut round = Vec::new();
        Record::FinishedRound
            .encode_bare(&mut Writer::native(&mut round))
            .map_err(io::Error::other)?;
        self.0.write_all(&round.repeat(2))
    }
}

impl Stream {
    pub fn start(plan: &Plan, notify: Notify) -> Result<(Self, Session), Error> {
        let ((pipe, sink), stop) = (io::pipe()?, Flag::new()?);
        let input = File::from(OwnedFd::from(pipe.try_clone()?));
        let job = Job {
            selection: plan.selection.clone(),
            target: plan.target.clone(),
            workload: None,
            destination: Destination::Stream(Box::new(Sink(sink)), "top".into()),
            options: Options {
                notifies_early: true,
                ..plan.options.clone()
            },
            steering: Steering {
                stop: Some(stop.clone()),
                ..Steering::default()
            },
            notify,
            verbose: false,
        };
        let recorder = Some(std::thread::Builder::new().spawn(|| recorder::record(job))?);
        let mut stream = Self {
            pipe,
            stop,
            recorder,
        };
        match Session::from_file(input, "the live stream") {
            Ok(session) => Ok((stream, session)),
            // The recorder's error says why nothing came.
            Err(error) => stream.end().and(Err(error.into())),
        }
    }

    /// Readable when reading a window will not block. `None` after the end.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.recorder.as_ref().map(|_| self.pipe.as_fd())
    }

    /// Drops what has not been read.
    pub fn end(&mut self) -> Result<(), Error> {
        let Some(recorder) = self.recorder.take() else {
            return Ok(());
        };
        self.stop.raise();
        io::copy(&mut self.pipe, &mut io::sink())?;
        recorder
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
