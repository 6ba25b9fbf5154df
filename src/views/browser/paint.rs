//! The browser's colours, and writing along a line of the screen.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};

use crate::views::shorten::shorten;
use crate::views::text::display_width;

pub const PLAIN: Style = Style::new();
pub const FAINT: Style = Style::new().dim();
pub const STRONG: Style = Style::new().bold();
pub const KEY: Style = Style::new().fg(Color::Cyan).bold();
pub const KERNEL: Style = Style::new().fg(Color::Magenta);
pub const NOTICE: Style = Style::new().fg(Color::Yellow).bold();
/// Reversed rather than coloured, so that it shows on any background and without colour.
pub const SELECTED: Style = Style::new().fg(Color::Reset).not_dim().reversed();

/// perf's colours: red from 5%, green from 0.5%.
pub fn heat(percent: f64) -> Style {
    match percent {
        5.0.. => PLAIN.fg(Color::Red),
        0.5.. => PLAIN.fg(Color::Green),
        _ => PLAIN,
    }
}

/// Line `index` of an area; empty past its end.
pub fn line_of(area: Rect, index: usize) -> Rect {
    let y = area.y.saturating_add(index.try_into().unwrap_or(u16::MAX));
    Rect {
        y,
        height: (y < area.bottom()).into(),
        ..area
    }
}

/// Writes from left to right, and drops what does not fit.
pub struct Pen<'a> {
    screen: &'a mut Buffer,
    line: Rect,
    x: u16,
}

impl<'a> Pen<'a> {
    pub fn new(screen: &'a mut Buffer, line: Rect) -> Self {
        Self {
            screen,
            line,
            x: line.x,
        }
    }

    pub fn room(&self) -> usize {
        if self.line.is_empty() {
            0
        } else {
            (self.line.right() - self.x).into()
        }
    }

    pub fn put(&mut self, text: &str, style: Style) -> &mut Self {
        if let room @ 1.. = self.room() {
            self.x = self
                .screen
                .set_stringn(self.x, self.line.y, text, room, style)
                .0;
        }
        self
    }

    pub fn skip(&mut self, columns: usize) -> &mut Self {
        self.x += columns.min(self.room()) as u16;
        self
    }

    /// A name, shortened to the room that is left.
    pub fn name(&mut self, name: &str, style: Style) -> &mut Self {
        self.put(&shorten(name, self.room()), style)
    }

    /// A name in exactly `width` columns.
    pub fn cell(&mut self, name: &str, width: usize, style: Style) -> &mut Self {
        let text = shorten(name, width.min(self.room()));
        self.put(&text, style)
            .skip(width.saturating_sub(display_width(&text)))
    }

    /// At the right edge, if there is room for all of it.
    pub fn right(&mut self, text: &str, style: Style) {
        if let Some(gap @ 2..) = self.room().checked_sub(display_width(text)) {
            self.skip(gap).put(text, style);
        }
    }

    /// A bar that fills `percent` of `width` columns.
    pub fn bar(&mut self, percent: f64, width: usize, style: Style) -> &mut Self {
        const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
        let eighths = (percent.min(100.0) * 0.08 * width as f64).round() as usize;
        let bar = "█".repeat(eighths / 8) + EIGHTHS[eighths % 8];
        self.cell(&bar, width, style)
    }
}
