//! The title above the body, and the status line below it.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::paint::{FAINT, KEY, NOTICE, PLAIN, Pen, STRONG};
use super::{Browser, Scene};
use crate::analysis::Direction;
use crate::views::report::rounded;
use crate::views::text::display_width;
use crate::views::units::samples_noun;

/// Room for the position in the list.
const POSITION_WIDTH: usize = 9;

impl Browser {
    pub(super) fn draw_title(&self, scene: Scene, line: Rect, screen: &mut Buffer) {
        let (groups, list) = (&scene.sheets.groups, &self.list);
        let group = &groups[list.group];
        let pen = &mut Pen::new(screen, line);
        let samples = match &self.listing {
            Some(listing) => listing.samples(),
            None => group.total(scene.profile).samples,
        };
        let counted = samples_noun(scene.profile, ["Samples", "Stacks"]);
        pen.put(
            &format!(" {counted}: {} of ", rounded(samples).trim_end()),
            PLAIN,
        );
        pen.put(&group.name.text(), STRONG);
        if groups.len() > 1 {
            pen.put(&format!(" ({}/{})", list.group + 1, groups.len()), FAINT);
        }
        if let Some(listing) = &self.listing {
            pen.put(" in ", PLAIN).name(&listing.name, STRONG);
            return;
        }
        let trees = match list.direction {
            Direction::Callers => "callers",
            Direction::Callees => "callees",
            Direction::FromRoots => "from the roots",
        };
        if self.flame.is_none() {
            if scene.has_stacks() {
                let order = if list.children { "children" } else { "self" };
                pen.put(" · ", FAINT)
                    .put(&format!("{order}, {trees}"), PLAIN);
            }
            for zoom in &list.filter.zooms {
                pen.put(" · ", FAINT).put(&zoom.name(), NOTICE);
            }
        }
        if let Some(pattern) = &list.filter.pattern {
            pen.put(" · ", FAINT)
                .put(&format!("/{}", pattern.text), NOTICE);
        }
        match &self.controls {
            Some(controls) if controls.is_frozen => _ = pen.put(" · ", FAINT).put("frozen", NOTICE),
            Some(controls) => pen.right(&format!("{} ", controls.status), FAINT),
            None => pen.right(&format!("{} ", scene.profile.name()), FAINT),
        }
    }

    pub(super) fn draw_status(&self, scene: Scene, line: Rect, screen: &mut Buffer) {
        let pen = &mut Pen::new(screen, line);
        match (&self.prompt, &self.message) {
            (Some(typed), _) => {
                _ = pen
                    .put(" /", KEY)
                    .put(typed, PLAIN)
                    .put(" ", PLAIN.reversed())
            }
            (_, Some(message)) => _ = pen.skip(1).put(message, NOTICE),
            _ => {
                for (key, action) in self.hints(scene) {
                    if pen.room() < display_width(key) + action.len() + 3 + POSITION_WIDTH {
                        break;
                    }
                    pen.skip(1).put(key, KEY).skip(1).put(action, PLAIN).skip(1);
                }
            }
        }
        if self.listing.is_none() && self.flame.is_none() {
            let (row, rows) = (self.list.cursor.row + 1, self.list.rows.len());
            let more = if self.list.is_scanning(scene) {
                "…"
            } else {
                ""
            };
            pen.right(&format!("{}/{rows}{more} ", row.min(rows)), FAINT);
        }
    }

    /// The most useful first, since a narrow screen drops the last.
    fn hints(&self, scene: Scene) -> Vec<(&'static str, &'static str)> {
        if self.listing.is_some() {
            return vec![
                ("q", "back"),
                ("Tab", "next hottest"),
                ("H", "hottest"),
                ("n", "full name"),
            ];
        }
        if self.flame.is_some() {
            return vec![
                ("q", "back"),
                ("←↑↓→", "move"),
                ("Enter", "zoom"),
                ("Esc", "zoom out"),
                ("/", "search"),
                ("a", "annotate"),
                ("n", "full name"),
            ];
        }
        let (stacks, list) = (scene.has_stacks(), &self.list);
        let hints = [
            (true, "?", "help"),
            (!list.filter.is_empty(), "Esc", "zoom out"),
            (stacks, "→", "open"),
            (stacks, "s", if list.children { "self" } else { "children" }),
            (
                stacks,
                "r",
                if list.direction == Direction::Callers {
                    "callees"
                } else {
                    "callers"
                },
            ),
            (stacks, "g", "flame"),
            (true, "/", "search"),
            (true, "a", "annotate"),
            (scene.sheets.groups.len() > 1, "Tab", "event"),
            (self.controls.is_some(), "f", "freeze"),
            (true, "d", "object"),
            (true, "t", "thread"),
            (true, "n", "full name"),
            (true, "P", "save"),
            (true, "q", "quit"),
        ];
        hints
            .into_iter()
            .filter(|(applies, ..)| *applies)
            .map(|(_, key, action)| (key, action))
            .collect()
    }
}
