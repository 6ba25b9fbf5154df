//! The terminal browser of `report`, `profile` and `top`.
//!
//! A [`Browser`] holds only what the user has done: the cursor, folds, zooms and open windows. It
//! looks at a [`Scene`], whose tables are built on first use and whose profile it never changes.

mod actions;
mod bars;
mod filter;
mod flame;
mod keys;
mod list;
mod listing;
mod outline;
mod paint;
mod popup;
mod rows;
mod save;
mod scene;
mod terminal;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout as Split, Rect};

pub use scene::{Scene, Sheets};
pub use terminal::{Exit, Screen, is_available};

use crate::model::{Origin, Profile};
use flame::FlameView;
use list::List;
use listing::Listing;
use popup::Popup;

pub struct Browser {
    list: List,
    /// Each of these, if open, covers those before it.
    flame: Option<FlameView>,
    listing: Option<Listing>,
    popup: Option<Popup>,
    /// The search being typed.
    prompt: Option<String>,
    /// Shown in place of the key hints until the next key.
    message: Option<String>,
    /// Between the title and the status line, as last drawn.
    body: Rect,
    request: Option<Request>,
    /// Set when the profile is live.
    pub controls: Option<Controls>,
}

/// What the user has asked of a live profile, and what it has to say.
#[derive(Clone, Debug, Default)]
pub struct Controls {
    pub is_frozen: bool,
    /// Each refresh forgets the samples before it.
    pub zeroes: bool,
    /// For the title.
    pub status: String,
    pub notices: Vec<String>,
}

/// What takes the terminal, or takes long enough that the screen should say so first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Quit,
    Suspend,
    Redraw,
    Save,
}

/// Where the user was, by names, which mean the same in the next profile.
pub struct Bookmark {
    list: list::Bookmark,
    flame: Option<flame::Bookmark>,
}

impl Browser {
    /// Opens on the busiest event; ordered by self cost, unless `children`.
    pub fn new(scene: Scene, children: bool) -> Self {
        let damage = scene.profile.is_damaged();
        let damage = damage
            .then(|| "The recording is damaged, and this is its intact part; i says more.".into());
        Self {
            list: List::new(scene, scene.busiest_group(), children),
            flame: None,
            listing: None,
            popup: None,
            prompt: None,
            message: damage.or_else(|| opening_message(scene)),
            body: Rect::default(),
            request: None,
            controls: None,
        }
    }

    /// Turns on the keys of a live profile.
    pub fn start_live(&mut self, zeroes: bool) {
        self.controls = Some(Controls {
            zeroes,
            ..Controls::default()
        });
        self.say("Sampling…".into());
    }

    /// For a live profile, once it has its first samples.
    pub fn go_to_busiest(&mut self, scene: Scene) {
        self.list
            .switch(scene, scene.busiest_group(), self.list.children);
        self.message = opening_message(scene);
    }

    pub fn draw(&mut self, scene: Scene, frame: &mut Frame) {
        let heights = [
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(1),
        ];
        let [title, body, status] = Split::vertical(heights).areas(frame.area());
        self.body = body;
        let screen = frame.buffer_mut();
        match (&mut self.listing, &mut self.flame) {
            (Some(listing), _) => listing.draw(body, screen),
            (_, Some(flame)) => flame.draw(scene, self.list.filter.pattern.as_ref(), body, screen),
            _ => self.list.draw(scene, body, screen),
        }
        self.draw_title(scene, title, screen);
        self.draw_status(scene, status, screen);
        if let Some(popup) = &mut self.popup {
            popup.draw(body, screen);
        }
    }

    /// Goes on with a search for a few milliseconds. Returns whether there was any to do.
    pub fn work(&mut self, scene: Scene) -> bool {
        self.list.scan(scene)
    }

    pub fn take_request(&mut self) -> Option<Request> {
        self.request.take()
    }

    pub fn say(&mut self, message: String) {
        self.message = Some(message);
    }

    pub fn bookmark(&self, scene: Scene) -> Bookmark {
        Bookmark {
            list: self.list.bookmark(scene),
            flame: self.flame.as_ref().map(|flame| flame.bookmark(scene)),
        }
    }

    /// Moves over to a newer profile.
    pub fn restore(&mut self, scene: Scene, bookmark: Bookmark) {
        self.list.restore(scene, bookmark.list);
        self.flame = bookmark
            .flame
            .map(|mark| FlameView::restore(scene, self.list.group, mark));
    }
}

fn opening_message(scene: Scene) -> Option<String> {
    let count = scene.sheets.groups.len();
    let opened = scene.sheets.groups[scene.busiest_group()].events[0];
    let which = match scene.profile.events[opened].origin {
        Origin::Time => "running and waiting together, one",
        _ => "the busiest",
    };
    (count > 1).then(|| format!("Opened on {which} of {count} events; Tab shows the next."))
}

/// Browses a finished profile until the user leaves.
pub fn browse(profile: &Profile, sheets: Sheets, children: bool) -> io::Result<Exit> {
    let scene = Scene {
        profile,
        sheets: &sheets,
    };
    let mut browser = Browser::new(scene, children);
    let (first, has_ended) = (browser.list.group, AtomicBool::new(false));
    let exit = std::thread::scope(|scope| {
        let mut run = || {
            let mut screen = Screen::open()?;
            screen.draw(&mut browser, scene)?;
            scope.spawn(|| scene.prepare(first, || has_ended.load(Ordering::Relaxed)));
            loop {
                if let Some(exit) = screen.turn(&mut browser, scene, None)? {
                    return Ok(exit);
                }
            }
        };
        let exit = run();
        has_ended.store(true, Ordering::Relaxed);
        exit
    });
    // The process is about to end, and the kernel frees its memory faster than we can.
    std::mem::forget(sheets);
    exit
}
