//! The wait for one file: its time limits, what the user sees, and the key that ends it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::settings::Settings;
use super::{Failure, Request};
use crate::sys::signals;
use crate::sys::skip_key::SkipKey;

/// Most requests are misses, which end sooner than this and are not worth showing.
const QUIET: Duration = Duration::from_secs(1);
/// How often the clock and the key are looked at.
const TICK: Duration = Duration::from_millis(50);

/// Without one, as in a program that uses the library, downloads are silent.
pub(super) static DISPLAY: OnceLock<&dyn DownloadDisplay> = OnceLock::new();

/// Tells the user what debuginfod is doing.
pub(crate) trait DownloadDisplay: Sync {
    fn notice(&self, text: &str);
    /// Shows `text` until the returned function is dropped. That is called with the bytes so far.
    fn show(&self, text: String, stage: DownloadStage) -> Box<dyn Fn(u64)>;
}

pub(crate) enum DownloadStage {
    Waiting,
    /// With the file's size, if the server gave it.
    Receiving(Option<u64>),
}

pub(super) struct Wait<'a> {
    request: Request<'a>,
    settings: &'a Settings,
    /// Set once the user wants no more downloads.
    skipped: &'a AtomicBool,
    started: Instant,
    pub received: u64,
    update: Option<Box<dyn Fn(u64)>>,
    key: Option<SkipKey>,
}

impl<'a> Wait<'a> {
    pub fn new(request: Request<'a>, settings: &'a Settings, skipped: &'a AtomicBool) -> Self {
        Self {
            request,
            settings,
            skipped,
            started: Instant::now(),
            received: 0,
            update: None,
            key: None,
        }
    }

    /// Waits for a server's next message. The timeout counts from `since`.
    pub fn next<T>(
        &mut self,
        messages: &Receiver<T>,
        since: Instant,
        should_give_up: impl Fn() -> bool,
    ) -> Result<T, Failure> {
        loop {
            self.check_skipped()?;
            self.update.iter().for_each(|update| update(self.received));
            if let Some(limit) = self.settings.max_time
                && self.started.elapsed() > limit
            {
                return Err(Failure::TooSlow(limit));
            }
            match messages.recv_timeout(TICK) {
                Ok(message) => return Ok(message),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Failure::Server("cannot start a thread".into()));
                }
                Err(RecvTimeoutError::Timeout) if should_give_up() => return Err(Failure::Skipped),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if self.update.is_none() && self.started.elapsed() > QUIET {
                self.show(DownloadStage::Waiting);
            }
            if let Some(limit) = self.settings.timeout.filter(|&it| since.elapsed() > it) {
                return Err(Failure::TimedOut(limit));
            }
        }
    }

    fn check_skipped(&self) -> Result<(), Failure> {
        if self.key.as_ref().is_some_and(SkipKey::was_pressed) && !self.skipped.swap(true, Relaxed)
        {
            notice("debuginfod: skipped for the rest of this run");
        }
        match self.skipped.load(Relaxed) || signals::is_stop_pending() {
            true => Err(Failure::Skipped),
            false => Ok(()),
        }
    }

    pub fn show(&mut self, stage: DownloadStage) {
        let Some(display) = DISPLAY.get() else { return };
        self.key = self.key.take().or_else(SkipKey::take);
        let skip = match self.key {
            Some(_) => "Ctrl-C skips",
            None => "an empty DEBUGINFOD_URLS skips",
        };
        let action = match stage {
            DownloadStage::Waiting => "waiting for",
            DownloadStage::Receiving(_) => "downloading",
        };
        let text = format!("debuginfod: {action} {} ({skip})", self.request);
        (self.received, self.update) = (0, Some(display.show(text, stage)));
    }
}

impl Drop for Wait<'_> {
    /// A key pressed just as this file arrived still counts for the next.
    fn drop(&mut self) {
        let _ = self.check_skipped();
    }
}

pub(super) fn notice(text: &str) {
    DISPLAY.get().inspect(|display| display.notice(text));
}
