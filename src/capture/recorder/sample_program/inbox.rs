//! Collects the messages that come through one ring, for the sample that follows them.

use std::sync::atomic::Ordering::Relaxed;

use super::SampleProgram;
use super::builder::{state, tag};
use super::python::messages::SentCode;
use crate::format::{RawRecord, Sample, SampleId, record_kind};
use crate::runtimes::python::PythonStack;
use crate::sys::event_fd::EventFd;
use crate::unwind::{Goroutine, Pages};

/// What was read of a sampled thread's runtime.
#[derive(Clone)]
pub enum RuntimeState {
    Python(PythonStack),
    Go(Goroutine),
}

pub struct Inbox {
    cpu: usize,
    id: u64,
    /// The entries of [`Pages`] and the runtime's state that wait for their sample, and their thread.
    pages: Vec<u8>,
    runtime: Option<RuntimeState>,
    tid: u32,
    code: SentCode,
    refused: u64,
    _event: EventFd,
}

impl Inbox {
    /// For the messages that come through `event`.
    pub(super) fn new(cpu: usize, event: EventFd) -> std::io::Result<Self> {
        Ok(Self {
            cpu,
            id: event.id()?,
            pages: Vec::new(),
            runtime: None,
            tid: 0,
            code: SentCode::default(),
            refused: 0,
            _event: event,
        })
    }

    /// Whether a record of the ring came through the program's own event.
    pub fn owns(&self, raw: RawRecord) -> bool {
        let id = match raw.kind {
            record_kind::SAMPLE => raw.body().rest().first_chunk(),
            _ => raw.bytes.last_chunk(),
        };
        id == Some(&self.id.to_ne_bytes())
    }

    pub fn add(&mut self, program: &SampleProgram, raw: RawRecord) -> Option<()> {
        let Sample {
            id, raw: message, ..
        } = Sample::decode(raw, &program.attr).ok()?;
        if std::mem::replace(&mut self.tid, id.tid) != id.tid {
            self.clear();
        }
        let word = |index: usize| Some(u64::from_ne_bytes(*message.as_chunks().0.get(index)?));
        match i32::try_from(word(0)?) {
            Ok(tag::PYTHON_CODE) => self.code.add(message)?,
            Ok(tag::PYTHON_STACK) => {
                self.runtime = self
                    .code
                    .stack(message, &program.interpreters)
                    .map(RuntimeState::Python)
            }
            Ok(tag::GOROUTINE) => {
                let (sp, pc) = (word(1)?, word(2)?);
                self.runtime = Some(RuntimeState::Go(Goroutine { sp, pc }));
            }
            _ => {
                program.word(self.cpu, state::TAKEN).fetch_add(1, Relaxed);
                self.pages.extend(message.get(..Pages::ENTRY_BYTES)?);
            }
        }
        Some(())
    }

    /// The entries of the pages of the sample that has just come, and its runtime's state.
    pub fn take(&mut self, sample: &SampleId) -> (&[u8], Option<RuntimeState>) {
        match sample.tid == self.tid {
            true => (&self.pages, self.runtime.take()),
            false => (&[], None),
        }
    }

    /// Must be called after each sample and each LOST record of the ring.
    pub fn clear(&mut self) {
        self.pages.clear();
        self.runtime = None;
        self.code.end_sample();
    }

    /// How many of the `count` records that the ring has lost were not messages.
    pub fn without_messages(&mut self, program: &SampleProgram, count: u64) -> u64 {
        let refused = program.word(self.cpu, state::REFUSED).load(Relaxed);
        let messages = count.min(refused - self.refused);
        self.refused += messages;
        count - messages
    }
}
