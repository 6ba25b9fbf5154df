//! What each key and mouse button does. The topmost window gets it.

use ratatui::crossterm::event::{
    Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::layout::Position;

use super::filter::Zoom;
use super::list::RowLine;
use super::{Browser, Request, Scene};

const WHEEL_LINES: isize = 3;

#[rustfmt::skip]
pub(super) const HELP: [(&str, &str); 17] = [
    ("↑ ↓", "Move; also j, k, PgUp, PgDn, Space, Home, End and the mouse"),
    ("→ ←", "Open or close a level of the call tree; + does either"),
    ("e", "Open or close this row's whole tree"),
    ("E C", "Open or close all rows"),
    ("Enter", "The menu of a row (also m); in a tree, open or close"),
    ("s", "Order by self cost, or with children"),
    ("r", "Show callers, or callees"),
    ("g", "Flame graph: arrows move, Enter zooms in, Esc zooms out"),
    ("a", "Annotate: source and instructions with their costs"),
    ("d t", "Zoom into or out of this row's object (DSO), or its thread"),
    ("/", "Search by regular expression; a capital makes case matter"),
    ("Esc", "End the search, or the last zoom"),
    ("Tab", "The next event; Shift-Tab the one before"),
    ("n", "The full name"),
    ("i", "Warnings, and what the recording says of its machine"),
    ("P", "Write the rows, as they are folded, to perf.hist.N"),
    ("q", "Go back, or quit"),
];
pub(super) const LIVE_HELP: [(&str, &str); 2] = [
    ("f", "Freeze the screen, or go on"),
    ("z", "Show only the last interval, or let older ones fade"),
];

impl Browser {
    /// Returns whether the screen may have changed.
    pub fn handle(&mut self, scene: Scene, event: &Event) -> bool {
        match *event {
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                self.message = None;
                self.press(scene, key);
            }
            Event::Mouse(mouse) => return self.point(scene, mouse),
            Event::Resize(..) => {}
            _ => return false,
        }
        true
    }

    fn press(
        &mut self,
        scene: Scene,
        KeyEvent {
            code, modifiers, ..
        }: KeyEvent,
    ) {
        use KeyCode::*;
        let page = self.body.height.saturating_sub(2).max(1) as isize;
        match (code, modifiers.contains(KeyModifiers::CONTROL)) {
            (Char('c'), true) => self.request = Some(Request::Quit),
            (Char('z'), true) => self.request = Some(Request::Suspend),
            (Char('l'), true) => self.request = Some(Request::Redraw),
            (Char('u'), true) if self.prompt.is_some() => self.search(scene, Some(String::new())),
            (Char('h'), true) => self.press(scene, Backspace.into()),
            (Char('j'), true) => self.press(scene, Enter.into()),
            (Char(_), true) => {}
            (Char(_) | Backspace | Enter | Esc, _) if self.prompt.is_some() => {
                self.type_search(scene, code)
            }
            (Up | Char('k'), _) => self.step(scene, -1, false),
            (Down | Char('j'), _) => self.step(scene, 1, false),
            (PageUp, _) => self.step(scene, -page, true),
            (PageDown | Char(' '), _) => self.step(scene, page, true),
            _ if self.popup.is_some() => self.press_in_popup(scene, code),
            (Char('?' | 'h') | F(1), _) => self.show_help(),
            (Char('i'), _) => self.show_information(scene),
            (Char('n'), _) => self.show_name(scene),
            _ if self.listing.is_some() => self.press_in_listing(code),
            (Char('a'), _) => self.annotate(scene),
            (Char('/'), _) => self.search(scene, Some(String::new())),
            (Tab, _) => self.switch_event(scene, 1),
            (BackTab, _) => self.switch_event(scene, -1),
            (Char(letter @ ('f' | 'z')), _) if self.controls.is_some() => self.steer(letter),
            _ if self.flame.is_some() => self.press_in_flame(scene, code),
            _ => self.press_in_list(scene, code),
        }
    }

    fn step(&mut self, scene: Scene, lines: isize, scrolls: bool) {
        match (&mut self.popup, &mut self.listing, &mut self.flame) {
            (Some(popup), ..) => popup.step(lines),
            (_, Some(listing), _) if scrolls => listing.scroll(lines),
            (_, Some(listing), _) => listing.step(lines),
            (.., Some(flame)) if lines < 0 => (lines..0).for_each(|_| flame.up(scene)),
            (.., Some(flame)) => (0..lines).for_each(|_| flame.down(scene)),
            _ if scrolls => self.list.scroll(scene, lines),
            _ => self.list.step(scene, lines),
        }
    }

    fn type_search(&mut self, scene: Scene, code: KeyCode) {
        let mut typed = self.prompt.take().unwrap_or_default();
        match code {
            KeyCode::Char(letter) if !letter.is_control() => typed.push(letter),
            KeyCode::Backspace => _ = typed.pop(),
            KeyCode::Esc => return self.search(scene, None),
            _ => return,
        }
        self.search(scene, Some(typed));
    }

    fn press_in_popup(&mut self, scene: Scene, code: KeyCode) {
        let Some(popup) = self.popup.take() else {
            return;
        };
        let key = match code {
            KeyCode::Enter | KeyCode::Right => popup.chosen(),
            KeyCode::Char(letter) if popup.is_menu() && letter != 'q' => Some(letter),
            _ => None,
        };
        if let Some(key) = key {
            self.press(scene, KeyCode::Char(key).into());
        }
    }

    fn press_in_listing(&mut self, code: KeyCode) {
        use KeyCode::*;
        let Some(listing) = &mut self.listing else {
            return;
        };
        match code {
            Char('q' | 'a') | Esc | Left => self.listing = None,
            Tab => listing.cycle(1),
            BackTab => listing.cycle(-1),
            Char('H') => listing.cycle(0),
            Home => listing.step(isize::MIN),
            End => listing.step(isize::MAX),
            _ => {}
        }
    }

    fn press_in_flame(&mut self, scene: Scene, code: KeyCode) {
        use KeyCode::*;
        let Some(flame) = &mut self.flame else { return };
        match code {
            Left | Right => flame.sideways(scene, code == Right),
            Enter => flame.zoom_in(),
            Home => flame.go_to_root(),
            Esc | Backspace if flame.zoom_out() => {}
            Char('q' | 'g') | Esc => self.flame = None,
            _ => {}
        }
    }

    fn press_in_list(&mut self, scene: Scene, code: KeyCode) {
        use KeyCode::*;
        let (is_open, in_tree) = (self.list.is_open(scene), self.list.cursor.line > 0);
        let selected = self.list.selected(scene);
        match code {
            Char('q') => self.request = Some(Request::Quit),
            Home => self.list.cursor = RowLine::default(),
            End => self.list.go_to_end(scene),
            Char('+' | 'e' | 'E' | 'c' | 'C' | 's' | 'r' | 'g') if !scene.has_stacks() => {
                self.say("There are no stacks here; record with -g.".into())
            }
            Right if is_open == Some(false) => self.toggle(scene),
            Right if is_open.is_some() || in_tree => self.list.step(scene, 1),
            Left if is_open == Some(true) => self.toggle(scene),
            Left if in_tree => self.list.go_to_parent(scene),
            Enter if in_tree => self.toggle(scene),
            Enter | Right | Char('m') => self.show_menu(scene),
            Left | Esc => self.zoom_out(scene),
            Char('+') => self.toggle(scene),
            Char('e') => self.list.toggle_whole(scene),
            Char('c') if self.list.cursor.line > 0 || is_open == Some(true) => {
                self.list.cursor.line = 0;
                self.list.toggle(scene);
            }
            Char('E' | 'C') => self.list.fold_all(code == Char('E')),
            Char('s') => self.switch_order(scene),
            Char('r') => self.switch_direction(scene),
            Char('g') => self.show_flame(scene),
            Char('d') => self.zoom(scene, selected.map(|line| Zoom::dso_of(scene, line)), "dso"),
            Char('t') => self.zoom(
                scene,
                selected.map(|line| Zoom::task_of(scene, line)),
                "pid",
            ),
            Char('P') => {
                self.say("Writing…".into());
                self.request = Some(Request::Save);
            }
            _ => {}
        }
    }

    fn point(&mut self, scene: Scene, mouse: MouseEvent) -> bool {
        match mouse.kind {
            MouseEventKind::ScrollUp => self.step(scene, -WHEEL_LINES, true),
            MouseEventKind::ScrollDown => self.step(scene, WHEEL_LINES, true),
            MouseEventKind::Down(MouseButton::Left) => {
                self.click(scene, Position::new(mouse.column, mouse.row))
            }
            _ => return false,
        }
        true
    }

    /// In the list, a click selects a line, and one on the selected line or on its sign folds it.
    fn click(&mut self, scene: Scene, at: Position) {
        (self.message, self.prompt) = (None, None);
        match (self.popup.take(), &mut self.listing, &mut self.flame) {
            (Some(popup), ..) => {
                if let Some(key) = popup.item_at(at) {
                    self.press(scene, KeyCode::Char(key).into());
                }
            }
            (_, Some(listing), _) => listing.click(at.y),
            (.., Some(flame)) => flame.click(scene, at),
            _ => {
                let line = at.y.checked_sub(self.body.y + 1);
                let Some(&place) = line.and_then(|line| self.list.visible.get(usize::from(line)))
                else {
                    return;
                };
                let was_selected = std::mem::replace(&mut self.list.cursor, place) == place;
                if (was_selected || at.x < 2) && self.list.is_open(scene).is_some() {
                    self.toggle(scene);
                }
            }
        }
    }
}
