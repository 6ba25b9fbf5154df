mod screens;
pub mod terminal;
mod top;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::{Event, KeyCode, KeyModifiers, MouseEvent, MouseEventKind};
use reperf::analysis::{Field, HistOptions, Metric, SortKey};
use reperf::profile::{Profile, Query, Reader, ReaderOptions};
use reperf::session::Session;
use reperf::views::browser::{Browser, Scene, Sheets};
use reperf::views::report::{EventGroup, Layout};

use crate::support::*;

/// A browser on a screen in memory.
struct Visit {
    scratch: Scratch,
    profile: Profile,
    sheets: Sheets,
    browser: Browser,
    terminal: Terminal<TestBackend>,
}

impl Visit {
    fn of(recording: &synthetic::Synthetic, keys: &[SortKey]) -> Self {
        let scratch = Scratch::new();
        scratch.write("perf.data", recording.file());
        Self::open(scratch, keys)
    }

    fn open(scratch: Scratch, keys: &[SortKey]) -> Self {
        let fields = keys.iter().copied().map(Field::Key);
        let columns: Vec<Field> = [Field::Metric(Metric::Overhead)]
            .into_iter()
            .chain(fields)
            .collect();
        let hist = HistOptions {
            keys: keys.to_vec(),
            stacks: true,
            ..HistOptions::default()
        };
        let layout = Layout {
            hist,
            order: columns.clone(),
            columns,
            ..Layout::default()
        };
        let mut query = Query::default();
        layout.hist.require(&mut query);
        query.detail.inline = true;
        let mut options = ReaderOptions::default();
        options.store.cache_dir = Some(scratch.path(".debug"));
        let mut reader = Reader::new(
            Session::open(&scratch.path("perf.data"), false).unwrap(),
            options,
        );
        let (profile, mut binaries) = (
            reader.read(query, &|_| {}).unwrap(),
            reperf::analysis::Binaries::default(),
        );
        binaries.push(Some(&reader));
        let sheets = Sheets::new(EventGroup::all(&profile, None), &layout, binaries);
        let browser = Browser::new(
            Scene {
                profile: &profile,
                sheets: &sheets,
            },
            false,
        );
        let terminal = Terminal::new(TestBackend::new(80, 24)).unwrap();
        let mut visit = Self {
            scratch,
            profile,
            sheets,
            browser,
            terminal,
        };
        visit.resize(80, 24);
        visit
    }

    fn send(&mut self, event: Event) -> &mut Self {
        let scene = Scene {
            profile: &self.profile,
            sheets: &self.sheets,
        };
        self.browser.handle(scene, &event);
        while self.browser.work(scene) {}
        self.terminal
            .draw(|frame| self.browser.draw(scene, frame))
            .unwrap();
        self
    }

    /// Arrows, tabs, newlines and escapes stand for their keys.
    fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            let code = match key {
                '↑' => KeyCode::Up,
                '↓' => KeyCode::Down,
                '←' => KeyCode::Left,
                '→' => KeyCode::Right,
                '⇞' => KeyCode::PageUp,
                '⇟' => KeyCode::PageDown,
                '⇱' => KeyCode::Home,
                '⇲' => KeyCode::End,
                '\t' => KeyCode::Tab,
                '\n' => KeyCode::Enter,
                '\x1b' => KeyCode::Esc,
                letter => KeyCode::Char(letter),
            };
            self.send(Event::Key(code.into()));
        }
        self
    }

    fn mouse(&mut self, kind: MouseEventKind, column: u16, row: u16) -> &mut Self {
        self.send(Event::Mouse(MouseEvent {
            kind,
            column,
            row,
            modifiers: KeyModifiers::NONE,
        }))
    }

    fn resize(&mut self, width: u16, height: u16) -> &mut Self {
        self.terminal.backend_mut().resize(width, height);
        self.send(Event::Resize(width, height))
    }

    /// With single spaces between words.
    fn lines(&self) -> Vec<String> {
        let screen = self.terminal.backend().buffer();
        let lines = screen.content.chunks(screen.area.width.max(1).into());
        let text = lines.map(|cells| cells.iter().map(|cell| cell.symbol()).collect::<String>());
        text.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect()
    }

    fn text(&self) -> String {
        self.lines().join("\n")
    }

    /// The lines between the column names and the status line.
    fn body(&self) -> Vec<String> {
        let lines = self.lines();
        lines[2..lines.len() - 1]
            .iter()
            .filter(|line| !line.is_empty())
            .cloned()
            .collect()
    }

    fn selected(&self) -> String {
        let screen = self.terminal.backend().buffer();
        let is_reversed = |y: &u16| {
            screen[(0, *y)]
                .modifier
                .contains(ratatui::style::Modifier::REVERSED)
        };
        self.lines()[usize::from((0..screen.area.height).find(is_reversed).unwrap())].clone()
    }

    fn saved(&mut self, name: &str) -> String {
        self.browser.save(
            Scene {
                profile: &self.profile,
                sheets: &self.sheets,
            },
            self.scratch.dir(),
        );
        String::from_utf8(self.scratch.read(name)).unwrap()
    }
}
