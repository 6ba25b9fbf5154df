//! The loops that refresh a live profile: in the browser, or as one table after another.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use crate::analysis::Binaries;
use crate::capture::live::{self, Live};
use crate::sys::signals::{Signal, Signals, wait_readable};
use crate::views::browser::{Browser, Controls, Exit, Scene, Screen, Sheets};
use crate::views::notices::of_sources;
use crate::views::report::Layout;
use crate::views::top::{groups, status, write_tables};

/// The browser has something to show after this long, whatever the delay.
const FIRST_DELAY: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Live(#[from] live::Error),
    #[error(transparent)]
    Output(#[from] io::Error),
}

pub struct Options {
    pub layout: Layout,
    /// Between refreshes.
    pub delay: Duration,
    /// Each refresh forgets the samples before it.
    pub zeroes: bool,
    /// The browser opens ordered by children.
    pub children: bool,
    /// The most rows of a printed table.
    pub entries: usize,
    /// Printing ends after this many refreshes.
    pub iterations: Option<u64>,
}

fn new_sheets(live: &Live, options: &Options) -> Sheets {
    let mut binaries = Binaries::default();
    binaries.push(Some(live.reader()));
    Sheets::new(groups(live.profile()), &options.layout, binaries)
}

/// Shows the profile in the browser until the user leaves.
pub fn browse(live: &mut Live, options: &Options) -> Result<Exit, Error> {
    let mut sheets = new_sheets(live, options);
    let mut browser = Browser::new(
        Scene {
            profile: live.profile(),
            sheets: &sheets,
        },
        options.children,
    );
    browser.start_live(options.zeroes);
    let mut screen = Screen::open()?;
    let (mut due, mut is_first) = (Some(Instant::now() + options.delay.min(FIRST_DELAY)), true);
    let mut said = 0;
    loop {
        let scene = Scene {
            profile: live.profile(),
            sheets: &sheets,
        };
        if let Some(exit) = screen.turn(&mut browser, scene, live.fd())? {
            return Ok(exit);
        }
        let Controls {
            is_frozen, zeroes, ..
        } = browser.controls.clone().unwrap_or_default();
        if is_frozen {
            live.skip()?;
            due = due.map(|_| Instant::now() + options.delay.min(FIRST_DELAY));
            continue;
        }
        live.read()?;
        if due.is_none_or(|due| Instant::now() < due && live.fd().is_some()) {
            continue;
        }
        let bookmark = browser.bookmark(Scene {
            profile: live.profile(),
            sheets: &sheets,
        });
        live.refresh(zeroes);
        sheets = new_sheets(live, options);
        let scene = Scene {
            profile: live.profile(),
            sheets: &sheets,
        };
        browser.restore(scene, bookmark);
        due = live.fd().map(|_| Instant::now() + options.delay);
        if std::mem::take(&mut is_first) {
            browser.go_to_busiest(scene);
        }
        let warnings = live.warnings();
        if let Some(warning) = warnings.get(std::mem::replace(&mut said, warnings.len())) {
            browser.say(warning.clone());
        }
        if let Some(controls) = &mut browser.controls {
            controls.status = status(live.profile(), live.rate());
            controls.notices =
                [live.warnings(), of_sources(&live.profile().sources, false)].concat();
        }
        if due.is_none() {
            browser.say("What was being sampled has exited; q quits.".into());
        }
        screen.draw(&mut browser, scene)?;
    }
}

/// Prints a table at each refresh, until a signal comes or the targets exit.
pub fn print(live: &mut Live, options: &Options, out: &mut dyn Write) -> Result<(), Error> {
    let signals = Signals::catch(&Signal::STOPPING)?;
    for _ in 0..options.iterations.unwrap_or(u64::MAX) {
        let due = Instant::now() + options.delay;
        while let Some(left) = due
            .checked_duration_since(Instant::now())
            .filter(|_| live.fd().is_some())
        {
            wait_readable(
                [live.fd(), Some(std::os::fd::AsFd::as_fd(&signals))],
                Some(left),
            )?;
            if !signals.take().is_empty() {
                return Ok(());
            }
            live.read()?;
        }
        live.refresh(options.zeroes);
        write_tables(
            out,
            live.profile(),
            live.rate(),
            &options.layout,
            options.entries,
        )?;
        if live.fd().is_none() {
            break;
        }
    }
    Ok(())
}
