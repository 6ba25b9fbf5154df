//! Lets Ctrl-C end a long wait instead of the program.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use super::signals::{self, Signal, set_handler};

static PRESSED: AtomicBool = AtomicBool::new(false);
/// Threads wait side by side: the first takes the key, and the last gives it back.
static TAKEN: Mutex<Option<Taken>> = Mutex::new(None);

struct Taken {
    holders: usize,
    previous_handler: libc::sighandler_t,
    previous_modes: Option<Termios>,
}

/// While one lives, SIGINT only sets [`SkipKey::was_pressed`].
pub struct SkipKey(());

impl SkipKey {
    /// `None` unless we are in the foreground of the terminal on standard error. Elsewhere nobody
    /// can be told of the key, and whoever sends SIGINT wants us to end.
    pub fn take() -> Option<Self> {
        (termios::tcgetpgrp(io::stderr()).ok()? == rustix::process::getpgrp()).then_some(())?;
        let mut taken = TAKEN.lock();
        let taken = taken.get_or_insert_with(|| {
            PRESSED.store(false, SeqCst);
            Taken {
                holders: 0,
                previous_handler: set_handler(libc::SIGINT, handler()),
                previous_modes: make_key_signal(),
            }
        });
        taken.holders += 1;
        Some(Self(()))
    }

    pub fn was_pressed(&self) -> bool {
        PRESSED.load(SeqCst)
    }
}

impl Drop for SkipKey {
    fn drop(&mut self) {
        let mut taken = TAKEN.lock();
        let is_last = |taken: &mut Taken| {
            taken.holders -= 1;
            taken.holders == 0
        };
        if let Some(taken) = taken.take_if(is_last) {
            if let Some(modes) = taken.previous_modes {
                let _ = termios::tcsetattr(io::stderr(), OptionalActions::Now, &modes);
            }
            set_handler(libc::SIGINT, taken.previous_handler);
        }
    }
}

fn handler() -> libc::sighandler_t {
    extern "C" fn note_press(_: libc::c_int) {
        PRESSED.store(true, SeqCst);
    }
    note_press as extern "C" fn(libc::c_int) as libc::sighandler_t
}

/// Our browser has the terminal in raw mode, and reads no keys while it waits. Returns the modes to
/// restore. A raw mode that another program of the pipeline has set is left alone.
fn make_key_signal() -> Option<Termios> {
    signals::is_caught(Signal::Interrupt).then_some(())?;
    let is_raw = |modes: &Termios| !modes.local_modes.contains(LocalModes::ISIG);
    let previous = termios::tcgetattr(io::stderr()).ok().filter(is_raw)?;
    let mut modes = previous.clone();
    modes.local_modes |= LocalModes::ISIG;
    // Only the browser can suspend itself, since it must give the screen back first.
    modes.special_codes[SpecialCodeIndex::VSUSP] = libc::_POSIX_VDISABLE;
    termios::tcsetattr(io::stderr(), OptionalActions::Now, &modes).ok()?;
    Some(previous)
}
