//! Windows over the body: help, information, whole names, and the menu.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Position, Rect};
use ratatui::widgets::{Block, BorderType, Clear, Padding, Widget};
use unicode_width::UnicodeWidthChar;

use super::paint::{FAINT, KEY, PLAIN, Pen, SELECTED, STRONG, line_of};
use crate::views::text::display_width;

/// The border and the padding, on both sides together.
const FRAME: usize = 4;
const WIDEST: usize = 140;

pub struct Popup {
    title: &'static str,
    /// A key or a heading, which may be empty, and its text.
    items: Vec<(String, String)>,
    /// In a menu, the item that Enter chooses.
    choice: Option<usize>,
    top: usize,
    /// Where the items were last drawn.
    inner: Rect,
}

impl Popup {
    pub fn text(title: &'static str, items: Vec<(String, String)>) -> Self {
        Self {
            title,
            items,
            choice: None,
            top: 0,
            inner: Rect::default(),
        }
    }

    /// Each item's key is one letter, which choosing it presses.
    pub fn menu(items: Vec<(char, String)>) -> Self {
        let items = items
            .into_iter()
            .map(|(key, text)| (key.into(), text))
            .collect();
        Self {
            choice: Some(0),
            ..Self::text("Menu", items)
        }
    }

    pub fn is_menu(&self) -> bool {
        self.choice.is_some()
    }

    pub fn chosen(&self) -> Option<char> {
        self.items.get(self.choice?)?.0.chars().next()
    }

    pub fn item_at(&self, at: Position) -> Option<char> {
        let index = (self.is_menu() && self.inner.contains(at))
            .then(|| self.top + usize::from(at.y - self.inner.y))?;
        self.items.get(index)?.0.chars().next()
    }

    pub fn step(&mut self, lines: isize) {
        match &mut self.choice {
            Some(choice) => {
                *choice = choice
                    .saturating_add_signed(lines)
                    .min(self.items.len().saturating_sub(1))
            }
            None => self.top = self.top.saturating_add_signed(lines),
        }
    }

    pub fn draw(&mut self, area: Rect, screen: &mut Buffer) {
        let key_width = self
            .items
            .iter()
            .map(|(key, _)| display_width(key))
            .max()
            .filter(|width| *width > 0)
            .map_or(0, |width| width + 2);
        let longest = self
            .items
            .iter()
            .map(|(_, text)| display_width(text))
            .max()
            .unwrap_or(0);
        let width = (key_width + longest.max(24) + FRAME)
            .min(WIDEST)
            .min(area.width.into());
        let room = if self.is_menu() {
            usize::MAX
        } else {
            width.saturating_sub(key_width + FRAME)
        };
        let mut lines: Vec<(&str, &str)> = Vec::new();
        for (key, text) in &self.items {
            lines.extend(
                [key.as_str()]
                    .into_iter()
                    .chain(std::iter::repeat(""))
                    .zip(wrap(text, room)),
            );
        }
        let height = (lines.len() + 2).min(area.height.into());
        let window = area.centered(
            Constraint::Length(width as u16),
            Constraint::Length(height as u16),
        );
        let shown = height.saturating_sub(2);
        let wanted = self
            .choice
            .map_or(self.top, |choice| (choice + 1).saturating_sub(shown));
        self.top = wanted.min(lines.len().saturating_sub(shown));
        let mut block = Block::bordered()
            .border_type(BorderType::Rounded)
            .border_style(FAINT)
            .padding(Padding::horizontal(1));
        block = block
            .title(format!(" {} ", self.title))
            .title_style(STRONG.not_dim());
        if self.top + shown < lines.len() {
            block = block.title_bottom(" ↓ more ");
        }
        self.inner = block.inner(window);
        Clear.render(window, screen);
        block.render(window, screen);
        for (index, (key, text)) in lines.into_iter().enumerate().skip(self.top).take(shown) {
            let line = line_of(self.inner, index - self.top);
            Pen::new(screen, line)
                .cell(key, key_width, KEY)
                .name(text, PLAIN);
            if self.choice == Some(index) {
                screen.set_style(line, SELECTED);
            }
        }
    }
}

/// Breaks after a space where there is one, since names can be longer than any line.
fn wrap(mut text: &str, width: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    loop {
        let mut used = 0;
        let overflows = |&(at, letter): &(usize, char)| {
            used += letter.width().unwrap_or(0);
            used > width && at > 0
        };
        let Some((end, _)) = text.char_indices().find(overflows) else {
            lines.push(text);
            return lines;
        };
        let line;
        (line, text) = text.split_at(text[..end].rfind(' ').map_or(end, |space| space + 1));
        lines.push(line);
    }
}
