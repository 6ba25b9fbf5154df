//! The listed rows with their open trees, and the cursor among them.
//!
//! A place is a row and a line under it, never a count of lines from the start. So only the trees
//! that the cursor or the screen reaches are ever built.

use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Scene;
use super::filter::Filter;
use super::outline::{Branch, Fold, Folds, Grower, identity};
use super::scene::Sheet;
use crate::analysis::{Direction, Line};
use crate::model::FunctionId;

/// How long a search runs before keys and the screen get their turn.
const SCAN_TIME: Duration = Duration::from_millis(8);
const SCAN_STEP: usize = 256;
/// The cursor follows its row only this far down a table, since looking further takes too long.
const FOLLOWED_LINES: usize = 40_000;
const KEPT_TREES: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowLine {
    /// Counts the listed rows.
    pub row: usize,
    /// Zero is the row itself.
    pub line: usize,
}

pub struct List {
    pub group: usize,
    pub children: bool,
    pub direction: Direction,
    pub filter: Filter,
    pub folds: Folds,
    pub cursor: RowLine,
    /// The places on the screen, as last drawn.
    pub visible: Vec<RowLine>,
    /// The first place on the screen.
    top: RowLine,
    /// The next drawing brings as much as it can of the cursor's tree on the screen.
    reveals: bool,
    /// The lines of the table that pass the filter, among the first `scanned`.
    pub rows: Vec<u32>,
    scanned: usize,
    trees: FxHashMap<usize, Rc<[Branch]>>,
}

pub struct Bookmark {
    /// `None` at the top, where the cursor stays while rows change places.
    row: Option<u64>,
    cursor: RowLine,
    top: RowLine,
}

impl List {
    pub fn new(scene: Scene, group: usize, children: bool) -> Self {
        let children = children && scene.has_stacks();
        let direction = match scene.sheets.layout.graph.map(|style| style.direction) {
            Some(Direction::FromRoots) if children => Direction::Callees,
            direction => direction.unwrap_or(Direction::Callers),
        };
        let (filter, folds, cursor, visible, top, rows, trees) = Default::default();
        let mut list = Self {
            group,
            children,
            direction,
            filter,
            folds,
            cursor,
            visible,
            top,
            reveals: false,
            rows,
            scanned: 0,
            trees,
        };
        list.relist(scene, None);
        list
    }

    pub fn sheet<'a>(&self, scene: Scene<'a>) -> &'a Sheet {
        scene.sheet(self.group, self.children)
    }

    pub fn line<'a>(&self, scene: Scene<'a>, row: usize) -> Option<Line<'a>> {
        Some(self.sheet(scene).table.line(*self.rows.get(row)? as usize))
    }

    pub fn selected<'a>(&self, scene: Scene<'a>) -> Option<Line<'a>> {
        self.line(scene, self.cursor.row)
    }

    pub fn selected_branch(&mut self, scene: Scene) -> Option<Branch> {
        let index = self.cursor.line.checked_sub(1)?;
        self.branches(scene, self.cursor.row).get(index).copied()
    }

    pub fn selected_function(&mut self, scene: Scene) -> Option<FunctionId> {
        match self.selected_branch(scene) {
            Some(branch) => Some(scene.profile.code().frame(branch.frame).function),
            None => Some(FunctionId(
                self.selected(scene)?.value(scene.function_key()?) as u32,
            )),
        }
    }

    /// Lists anew after the filter has changed, and stays on the selected row if that passes.
    pub fn refilter(&mut self, scene: Scene) {
        self.relist(
            scene,
            self.rows.get(self.cursor.row).map(|&line| line as usize),
        );
    }

    /// Goes to another table, and to the selected row if it is there.
    pub fn switch(&mut self, scene: Scene, group: usize, children: bool) {
        let keys = 0..scene.keys().len();
        let values = |line: Line| {
            keys.clone()
                .map(|index| line.value(index))
                .collect::<Vec<_>>()
        };
        let wanted = self
            .selected(scene)
            .filter(|_| self.cursor.row > 0 || !self.is_at_rest(scene))
            .map(values);
        (self.group, self.children) = (group, children);
        let found = wanted.and_then(|wanted| {
            let is_it = |line: Line| {
                keys.clone()
                    .rev()
                    .all(|index| line.value(index) == wanted[index])
            };
            self.sheet(scene)
                .table
                .lines()
                .take(FOLLOWED_LINES)
                .position(is_it)
        });
        self.relist(scene, found);
    }

    /// Whether the selected row is folded, so that nothing shows an interest in it.
    fn is_at_rest(&self, scene: Scene) -> bool {
        self.selected(scene)
            .is_none_or(|line| !self.folds.of(scene, line).is_open)
    }

    /// Starts the list again, with the cursor on `wanted` of the table if that is listed.
    pub fn relist(&mut self, scene: Scene, wanted: Option<usize>) {
        let rows_above = self.cursor.row.saturating_sub(self.top.row);
        self.rows.clear();
        self.trees.clear();
        self.visible.clear();
        self.scanned = 0;
        self.scan(scene);
        // Zooms are quick to test, but a search must not hold up the keys.
        while self.filter.pattern.is_none()
            && wanted.is_some_and(|line| (self.scanned..FOLLOWED_LINES).contains(&line))
            && self.scan(scene)
        {}
        let row = wanted
            .and_then(|line| self.rows.binary_search(&(line as u32)).ok())
            .unwrap_or(0);
        self.cursor = RowLine { row, line: 0 };
        self.top = RowLine {
            row: row.saturating_sub(rows_above),
            line: 0,
        };
    }

    pub fn is_scanning(&self, scene: Scene) -> bool {
        self.scanned < self.sheet(scene).table.len()
    }

    /// Tests more rows. Returns whether there were any left.
    pub fn scan(&mut self, scene: Scene) -> bool {
        let (table, started, was_scanning) = (
            &self.sheet(scene).table,
            Instant::now(),
            self.is_scanning(scene),
        );
        let step = if self.filter.is_empty() {
            table.len()
        } else {
            SCAN_STEP
        };
        while self.scanned < table.len() && started.elapsed() < SCAN_TIME {
            let lines = self.scanned..table.len().min(self.scanned + step);
            self.scanned = lines.end;
            let passes = |line: &usize| {
                self.filter.is_empty() || self.filter.accepts(scene, table.line(*line))
            };
            self.rows
                .extend(lines.filter(passes).map(|line| line as u32));
        }
        was_scanning
    }

    pub fn bookmark(&self, scene: Scene) -> Bookmark {
        let followed = self
            .selected(scene)
            .filter(|_| self.cursor.row > 0 || !self.is_at_rest(scene));
        Bookmark {
            row: followed.map(|line| identity(scene, line)),
            cursor: self.cursor,
            top: self.top,
        }
    }

    pub fn restore(&mut self, scene: Scene, bookmark: Bookmark) {
        let mut lines = self.sheet(scene).table.lines().take(FOLLOWED_LINES);
        let found = bookmark
            .row
            .and_then(|row| lines.position(|line| identity(scene, line) == row));
        self.relist(scene, found);
        if found.is_none() {
            self.cursor.row = bookmark.cursor.row;
        }
        (self.cursor.line, self.top) = (bookmark.cursor.line, bookmark.top);
    }

    pub fn branches(&mut self, scene: Scene, row: usize) -> Rc<[Branch]> {
        if let Some(known) = self.trees.get(&row) {
            return known.clone();
        }
        let Some(line) = self.line(scene, row) else {
            return Rc::default();
        };
        let mut grower = Grower::new(scene, &self.sheet(scene).table.hists[0], self.direction);
        let branches: Rc<[Branch]> = grower.branches(line, &self.folds.of(scene, line)).into();
        if self.trees.len() >= KEPT_TREES {
            self.trees.clear();
        }
        self.trees.insert(row, branches.clone());
        branches
    }

    fn next(&mut self, scene: Scene, RowLine { row, line }: RowLine) -> Option<RowLine> {
        if line < self.branches(scene, row).len() {
            return Some(RowLine {
                row,
                line: line + 1,
            });
        }
        (row + 1 < self.rows.len()).then_some(RowLine {
            row: row + 1,
            line: 0,
        })
    }

    fn previous(&mut self, scene: Scene, RowLine { row, line }: RowLine) -> Option<RowLine> {
        Some(match line.checked_sub(1) {
            Some(line) => RowLine { row, line },
            None => self.end_of(scene, row.checked_sub(1)?),
        })
    }

    fn end_of(&mut self, scene: Scene, row: usize) -> RowLine {
        RowLine {
            row,
            line: self.branches(scene, row).len(),
        }
    }

    /// As far as the list goes.
    fn moved(&mut self, scene: Scene, mut place: RowLine, lines: isize) -> RowLine {
        for _ in 0..lines.unsigned_abs() {
            match if lines < 0 {
                self.previous(scene, place)
            } else {
                self.next(scene, place)
            } {
                Some(next) => place = next,
                None => break,
            }
        }
        place
    }

    pub fn step(&mut self, scene: Scene, lines: isize) {
        self.cursor = self.moved(scene, self.cursor, lines);
    }

    /// Moves the screen along with the cursor.
    pub fn scroll(&mut self, scene: Scene, lines: isize) {
        self.top = self.moved(scene, self.top, lines);
        self.step(scene, lines);
    }

    pub fn go_to_end(&mut self, scene: Scene) {
        self.cursor = self.end_of(scene, self.rows.len().saturating_sub(1));
    }

    /// Scrolls to the cursor, and lists what `height` lines then show.
    pub fn settle(&mut self, scene: Scene, height: usize) {
        self.visible.clear();
        let (Some(last), Some(span)) = (
            self.rows.len().checked_sub(1),
            (height as isize).checked_sub(1).filter(|span| *span >= 0),
        ) else {
            return;
        };
        self.cursor = self
            .cursor
            .min(self.end_of(scene, self.cursor.row.min(last)));
        self.top = self.top.min(self.cursor);
        self.top = self.top.min(self.end_of(scene, self.top.row));
        let wanted = match std::mem::take(&mut self.reveals) {
            true => self.end_of_run(scene),
            false => self.cursor,
        };
        if self.moved(scene, self.top, span) < wanted {
            self.top = self.moved(scene, wanted, -span).min(self.cursor);
        }
        // Near the end, the screen is filled from above.
        let bottom = self.moved(scene, self.top, span);
        let mut place = Some(self.moved(scene, bottom, -span));
        self.top = place.unwrap_or(self.top);
        while let Some(shown) = place.filter(|_| self.visible.len() < height) {
            self.visible.push(shown);
            place = self.next(scene, shown);
        }
    }

    /// The last line that folding at the cursor would hide.
    fn end_of_run(&mut self, scene: Scene) -> RowLine {
        let (branches, RowLine { row, line }) =
            (self.branches(scene, self.cursor.row), self.cursor);
        let level = self.selected_branch(scene).map(|branch| branch.level);
        let is_inside = |branch: &&Branch| branch.head.is_none() || Some(branch.level) > level;
        RowLine {
            row,
            line: line + branches[line..].iter().take_while(is_inside).count(),
        }
    }

    /// Whether the line at the cursor is open; `None` if it cannot be folded.
    pub fn is_open(&mut self, scene: Scene) -> Option<bool> {
        match self.selected_branch(scene) {
            Some(branch) => branch.head?.is_open,
            None => self.is_row_open(scene, self.selected(scene)?),
        }
    }

    pub fn is_row_open(&self, scene: Scene, line: Line) -> Option<bool> {
        (scene.has_stacks() && line.row(0).is_some()).then(|| self.folds.of(scene, line).is_open)
    }

    /// Opens or closes one level, at the cursor or at the start of its run.
    pub fn toggle(&mut self, scene: Scene) {
        if self
            .selected_branch(scene)
            .is_some_and(|branch| branch.head.is_none())
        {
            self.go_to_parent(scene);
        }
        let head = self.selected_branch(scene).and_then(|branch| branch.head);
        self.refold(scene, |fold| match head {
            Some(head) => fold.flip(head.path),
            None => fold.is_open ^= true,
        });
    }

    /// Opens the selected row's whole tree, or closes it if it is all open.
    pub fn toggle_whole(&mut self, scene: Scene) {
        let branches = self.branches(scene, self.cursor.row);
        let hides = |branch: &Branch| branch.head.is_some_and(|head| head.is_open == Some(false));
        let opens = self.is_at_rest(scene) || branches.iter().any(hides);
        self.cursor.line = 0;
        self.refold(scene, |fold| *fold = Fold::whole(opens));
    }

    fn refold(&mut self, scene: Scene, change: impl FnOnce(&mut Fold)) {
        if let Some(line) = self.selected(scene) {
            change(self.folds.of_mut(scene, line));
            self.trees.remove(&self.cursor.row);
            self.reveals = true;
        }
    }

    pub fn open(&mut self, scene: Scene) {
        self.refold(scene, |fold| fold.is_open = true);
    }

    pub fn fold_all(&mut self, open: bool) {
        self.folds.set_all(open);
        self.regrow();
        self.reveals = true;
    }

    /// Drops the trees, after something that they depend on has changed.
    pub fn regrow(&mut self) {
        self.trees.clear();
        (self.cursor.line, self.top.line) = (0, 0);
    }

    pub fn go_to_parent(&mut self, scene: Scene) {
        let Some(own) = self.selected_branch(scene) else {
            return;
        };
        let above = &self.branches(scene, self.cursor.row)[..self.cursor.line - 1];
        let encloses = |branch: &Branch| {
            branch.head.is_some() && (own.head.is_none() || branch.level < own.level)
        };
        self.cursor.line = above
            .iter()
            .rposition(encloses)
            .map_or(0, |index| index + 1);
    }
}
