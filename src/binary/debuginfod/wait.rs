//! The wait for one file: its time limits, what the user sees, and the key that ends it.

use std::fmt::Arguments;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::settings::Settings;
use super::{Failure, Request};
use crate::sys::skip_key::SkipKey;
use crate::sys::{progress, signals};

/// Most requests are misses, which end sooner than this and are not worth showing.
const QUIET: Duration = Duration::from_secs(1);
/// How often the clock and the key are looked at.
const TICK: Duration = Duration::from_millis(50);

pub(super) struct Wait<'a> {
    request: Request<'a>,
    settings: &'a Settings,
    /// Set once the user wants no more downloads.
    skipped: &'a AtomicBool,
    started: Instant,
    bar: Option<ProgressBar>,
    key: Option<SkipKey>,
}

impl<'a> Wait<'a> {
    pub fn new(request: Request<'a>, settings: &'a Settings, skipped: &'a AtomicBool) -> Self {
        Self {
            request,
            settings,
            skipped,
            started: Instant::now(),
            bar: None,
            key: None,
        }
    }

    /// The next message of a server, from which nothing has come `since` then.
    pub fn next<T>(
        &mut self,
        messages: &Receiver<T>,
        since: Instant,
        is_futile: impl Fn() -> bool,
    ) -> Result<T, Failure> {
        loop {
            self.check_skipped()?;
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
                Err(RecvTimeoutError::Timeout) if is_futile() => return Err(Failure::Skipped),
                Err(RecvTimeoutError::Timeout) => {}
            }
            match &self.bar {
                Some(bar) => bar.tick(),
                None if self.started.elapsed() > QUIET => self.show("waiting for", "{elapsed}"),
                None => {}
            }
            if let Some(limit) = self.settings.timeout.filter(|&it| since.elapsed() > it) {
                return Err(Failure::TimedOut(limit));
            }
        }
    }

    pub fn start_download(&mut self, size: Option<u64>) {
        let amount = size.map_or("{bytes}", |_| "{bytes}/{total_bytes}");
        self.show("downloading", amount);
        if let Some((bar, size)) = self.bar.as_ref().zip(size) {
            bar.set_length(size);
        }
    }

    /// `bytes` have come so far.
    pub fn advance(&self, bytes: u64) {
        self.bar.iter().for_each(|bar| bar.set_position(bytes));
    }

    fn check_skipped(&self) -> Result<(), Failure> {
        if self.key.as_ref().is_some_and(SkipKey::was_pressed) && !self.skipped.swap(true, Relaxed)
        {
            notice(format_args!("debuginfod: skipped for the rest of this run"));
        }
        match self.skipped.load(Relaxed) || signals::is_stop_pending() {
            true => Err(Failure::Skipped),
            false => Ok(()),
        }
    }

    /// A bar on a terminal, and one line elsewhere. `amount` is a piece of the bar's template.
    fn show(&mut self, action: &str, amount: &str) {
        let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
        let bar = self.bar.insert(progress::bars().add(bar));
        self.key = self.key.take().or_else(SkipKey::take);
        let skip = match self.key {
            Some(_) => "Ctrl-C skips",
            None => "an empty DEBUGINFOD_URLS skips",
        };
        let text = format!("debuginfod: {action} {} ({skip})", self.request);
        if bar.is_hidden() {
            notice(format_args!("{text}"));
        } else if let Ok(style) = ProgressStyle::with_template(&format!("{{msg}} {amount}")) {
            bar.set_style(style);
            bar.set_message(text);
        }
    }
}

impl Drop for Wait<'_> {
    /// A key pressed just as this file arrived still counts for the next.
    fn drop(&mut self) {
        let _ = self.check_skipped();
    }
}

pub(super) fn notice(text: Arguments) {
    let _ = progress::bars().suspend(|| writeln!(io::stderr(), "{text}"));
}
