//! Takes over the terminal, feeds its events to a browser, and gives it back on any exit.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Stdout};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, DisableMouseCapture, EnableMouseCapture};
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};

use super::{Browser, Request, Scene};
use crate::sys::signals::{Signal, Signals, wait_readable};

/// A resize is seen no later than this, since the library keeps its signal to itself.
const WAKE: Duration = Duration::from_millis(50);
/// A flood of keys holds up drawing for no longer than this.
const BATCH: Duration = Duration::from_millis(20);
/// A whole screen goes out in one write, so that it does not flicker.
const BUFFER: usize = 256 << 10;

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Quit,
    Signal(Signal),
}

pub struct Screen {
    /// Dropping it would report, with a panic, that a closed terminal cannot show its cursor.
    terminal: std::mem::ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    keyboard: File,
    signals: Signals,
    is_stale: bool,
}

/// Whether output goes to a terminal that can be drawn on, and keys can be read.
pub fn is_available() -> bool {
    io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
        && keyboard().is_ok()
}

/// Standard input may be the recording.
fn keyboard() -> io::Result<File> {
    match io::stdin().is_terminal() {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open("/dev/tty"),
    }
}

fn take() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, Ordering::SeqCst);
    execute!(
        io::stdout(),
        EnterAlternateScreen,
        EnableMouseCapture,
        cursor::Hide
    )
}

fn give_back() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        let _ = execute!(
            io::stdout(),
            DisableMouseCapture,
            LeaveAlternateScreen,
            cursor::Show
        );
        let _ = terminal::disable_raw_mode();
    }
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let backend = CrosstermBackend::new(BufWriter::with_capacity(BUFFER, io::stdout()));
        let screen = Self {
            signals: Signals::catch(&Signal::STOPPING)?,
            keyboard: keyboard()?,
            terminal: std::mem::ManuallyDrop::new(Terminal::new(backend)?),
            is_stale: true,
        };
        // A panic's message must come after the terminal is given back, or it vanishes with the screen.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
        }));
        crate::sys::address_space::before_exit(give_back);
        take()?;
        Ok(screen)
    }

    pub fn draw(&mut self, browser: &mut Browser, scene: Scene) -> io::Result<()> {
        if !IS_TAKEN.load(Ordering::SeqCst) {
            return Err(io::Error::other("another thread has failed"));
        }
        self.is_stale = false;
        self.terminal
            .draw(|frame| browser.draw(scene, frame))
            .map(drop)
    }

    /// Waits a moment for keys or for `other` to be readable, acts on the keys, and draws.
    pub fn turn(
        &mut self,
        browser: &mut Browser,
        scene: Scene,
        other: Option<BorrowedFd>,
    ) -> io::Result<Option<Exit>> {
        let is_busy = browser.work(scene);
        self.is_stale |= is_busy || !IS_TAKEN.load(Ordering::SeqCst);
        let has_keys = self.keyboard.is_terminal() && event::poll(Duration::ZERO)?;
        let wait = if is_busy || has_keys {
            Duration::ZERO
        } else {
            WAKE
        };
        let [has_bytes, ..] = wait_readable(
            [
                Some(self.keyboard.as_fd()),
                Some(self.signals.as_fd()),
                other,
            ],
            Some(wait),
        )?;
        if let Some(&signal) = self.signals.take().first() {
            return Ok(Some(Exit::Signal(signal)));
        }
        // The library would read a closed terminal for ever.
        if !self.keyboard.is_terminal() {
            return Ok(Some(Exit::Signal(Signal::Hangup)));
        }
        if has_bytes && !event::poll(Duration::ZERO)? {
            // The library is told of input once, and forgets it if a resize comes along or its
            // buffer fills. Setting the terminal's modes makes the kernel tell it again.
            let modes = tcgetattr(&self.keyboard)?;
            tcsetattr(&self.keyboard, OptionalActions::Now, &modes)?;
        }
        let started = Instant::now();
        while started.elapsed() < BATCH && event::poll(Duration::ZERO)? {
            self.is_stale |= browser.handle(scene, &event::read()?);
            match browser.take_request() {
                Some(Request::Quit) => return Ok(Some(Exit::Quit)),
                Some(Request::Suspend) => self.suspend()?,
                Some(Request::Redraw) => self.forget_contents()?,
                Some(Request::Save) => {
                    self.draw(browser, scene)?;
                    browser.save(scene, Path::new(""));
                    self.is_stale = true;
                }
                None => {}
            }
        }
        if self.is_stale {
            self.draw(browser, scene)?;
        }
        Ok(None)
    }

    fn suspend(&mut self) -> io::Result<()> {
        give_back();
        rustix::process::kill_current_process_group(rustix::process::Signal::TSTP)?;
        take()?;
        self.forget_contents()
    }

    fn forget_contents(&mut self) -> io::Result<()> {
        let size = self.terminal.size()?;
        self.terminal.resize(size.into())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}
