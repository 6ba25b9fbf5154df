//! What keys do beyond moving.

use super::filter::{Pattern, Zoom};
use super::flame::FlameView;
use super::keys::{HELP, LIVE_HELP};
use super::listing::Listing;
use super::popup::Popup;
use super::{Browser, Scene};
use crate::analysis::Direction;
use crate::model::FunctionId;
use crate::views::header::write_header;

impl Browser {
    fn selected_function(&mut self, scene: Scene) -> Option<FunctionId> {
        match &self.flame {
            Some(flame) => flame.selected_function(scene),
            None => self.list.selected_function(scene),
        }
    }

    pub(super) fn toggle(&mut self, scene: Scene) {
        self.list.toggle(scene);
        self.explain_empty_tree(scene);
    }

    fn explain_empty_tree(&mut self, scene: Scene) {
        if self.list.is_open(scene) == Some(true)
            && self.list.branches(scene, self.list.cursor.row).is_empty()
        {
            self.say(match self.list.direction {
                Direction::Callees => {
                    "No sample was taken in anything that it calls; r shows its callers.".into()
                }
                _ => "Its stacks hold no caller.".into(),
            });
        }
    }

    /// Each order comes with the trees that explain it.
    pub(super) fn switch_order(&mut self, scene: Scene) {
        let children = !self.list.children;
        self.list.direction = if children {
            Direction::Callees
        } else {
            Direction::Callers
        };
        self.list.switch(scene, self.list.group, children);
    }

    /// Self cost has no callees, so showing them brings in the children.
    pub(super) fn switch_direction(&mut self, scene: Scene) {
        let wants_callees = self.list.direction == Direction::Callers;
        self.list.direction = if wants_callees {
            Direction::Callees
        } else {
            Direction::Callers
        };
        self.list.regrow();
        self.list.open(scene);
        if wants_callees && !self.list.children {
            self.list.switch(scene, self.list.group, true);
        }
        self.explain_empty_tree(scene);
    }

    pub(super) fn switch_event(&mut self, scene: Scene, by: isize) {
        let count = scene.sheets.groups.len() as isize;
        if count == 1 {
            return self.say("There is no other event.".into());
        }
        let (group, bookmark) = (
            (self.list.group as isize + by).rem_euclid(count),
            self.bookmark(scene),
        );
        self.list.switch(scene, group as usize, self.list.children);
        self.flame = bookmark
            .flame
            .map(|mark| FlameView::restore(scene, self.list.group, mark));
    }

    /// `zoom` is `None` with no row, and `Some(None)` if rows lack what `key` would tell.
    pub(super) fn zoom(&mut self, scene: Scene, zoom: Option<Option<Zoom>>, key: &str) {
        let filter = &mut self.list.filter;
        match zoom {
            None => return self.zoom_out(scene),
            Some(None) => {
                return self.say(format!(
                    "These rows do not tell them apart; add {key} to --sort."
                ));
            }
            Some(Some(zoom)) => match filter.like(&zoom) {
                Some(index) => _ = filter.zooms.remove(index),
                None => filter.zooms.push(zoom),
            },
        }
        self.list.refilter(scene);
    }

    pub(super) fn zoom_out(&mut self, scene: Scene) {
        let filter = &mut self.list.filter;
        if filter.pattern.take().is_some() || filter.zooms.pop().is_some() {
            self.list.refilter(scene);
        }
    }

    /// Lists what matches while it is being typed.
    pub(super) fn search(&mut self, scene: Scene, typed: Option<String>) {
        self.list.filter.pattern = typed.as_deref().and_then(Pattern::new);
        match self.list.filter.pattern {
            Some(_) => self.list.relist(scene, None),
            None => self.list.refilter(scene),
        }
        self.prompt = typed;
    }

    pub(super) fn steer(&mut self, key: char) {
        let Some(controls) = &mut self.controls else {
            return;
        };
        if key == 'f' {
            controls.is_frozen ^= true;
            return;
        }
        controls.zeroes ^= true;
        self.message = Some(match controls.zeroes {
            true => "Each refresh now shows only its own interval.".into(),
            false => "Older samples now fade out.".into(),
        });
    }

    pub(super) fn show_flame(&mut self, scene: Scene) {
        // From the top of the list, the whole graph says more than one frame of it.
        let function = self
            .list
            .selected_function(scene)
            .filter(|_| self.list.cursor != Default::default());
        self.flame = Some(FlameView::new(scene, self.list.group, function));
    }

    pub(super) fn annotate(&mut self, scene: Scene) {
        let Some(function) = self.selected_function(scene) else {
            return self.say("Select a function to annotate.".into());
        };
        match Listing::new(
            scene,
            scene.sheets.groups[self.list.group].events[0],
            function,
        ) {
            Ok(listing) => {
                self.message = listing
                    .notices
                    .first()
                    .map(|notice| format!("Warning: {notice}."));
                self.listing = Some(listing);
            }
            Err(why) => self.popup = Some(Popup::text("Annotate", vec![(String::new(), why)])),
        }
    }

    pub(super) fn show_help(&mut self) {
        let live = LIVE_HELP.iter().filter(|_| self.controls.is_some());
        let items = HELP
            .iter()
            .chain(live)
            .map(|&(key, text)| (key.into(), text.into()));
        self.popup = Some(Popup::text("Keys", items.collect()));
    }

    pub(super) fn show_information(&mut self, scene: Scene) {
        let mut lines = match &self.controls {
            Some(controls) => controls.notices.clone(),
            None => scene.notices().to_vec(),
        };
        lines.extend(
            self.listing
                .iter()
                .flat_map(|listing| listing.notices.clone()),
        );
        lines.extend((!lines.is_empty()).then(String::new));
        let mut header = Vec::new();
        for recording in scene.profile.recordings() {
            let _ = write_header(&mut header, recording, false);
        }
        let header = String::from_utf8_lossy(&header);
        let facts = header
            .lines()
            .map(|line| line.trim_start_matches(['#', '=', ' ']));
        lines.extend(facts.filter(|fact| !fact.is_empty()).map(String::from));
        let items = lines.into_iter().map(|line| (String::new(), line));
        self.popup = Some(Popup::text("Recording", items.collect()));
    }

    pub(super) fn show_name(&mut self, scene: Scene) {
        let (code, mut items) = (scene.profile.code(), Vec::new());
        let in_list = self.flame.is_none() && self.list.cursor.line == 0;
        if let Some(listing) = &self.listing {
            items.push(("Symbol".into(), listing.name.clone()));
        } else if let Some(line) = self.list.selected(scene).filter(|_| in_list) {
            for (index, key) in scene.keys().iter().enumerate() {
                let label = key.label(scene.profile, line.value(index));
                items.push((key.header.trim_start().into(), label.trim_start().into()));
            }
        } else if let Some(function) = self.selected_function(scene).map(|id| code.function(id)) {
            items.push(("Shared Object".into(), code.dso(function.dso).to_string()));
            items.push(("Symbol".into(), function.text().into()));
        }
        self.popup = (!items.is_empty()).then(|| Popup::text("Full name", items));
    }

    pub(super) fn show_menu(&mut self, scene: Scene) {
        let Some(line) = self.list.selected(scene) else {
            return;
        };
        let function = self
            .selected_function(scene)
            .map(|id| scene.profile.code().function(id).text());
        let mut items: Vec<_> = function
            .map(|name| ('a', format!("Annotate {name}")))
            .into_iter()
            .collect();
        if let Some(is_open) = self.list.is_open(scene) {
            let other = if self.list.direction == Direction::Callers {
                "callees"
            } else {
                "callers"
            };
            items.push((
                '+',
                format!("{} its call tree", if is_open { "Close" } else { "Open" }),
            ));
            items.push(('r', format!("Show its {other}")));
            items.push(('g', "Show the flame graph".into()));
        }
        for (key, noun, zoom) in [
            ('d', "object", Zoom::dso_of(scene, line)),
            ('t', "thread", Zoom::task_of(scene, line)),
        ] {
            items.extend(zoom.map(|zoom| {
                let way = if self.list.filter.like(&zoom).is_some() {
                    "out of"
                } else {
                    "into"
                };
                (key, format!("Zoom {way} the {noun} {}", zoom.name()))
            }));
        }
        items.push(('n', "Show its full name".into()));
        self.popup = Some(Popup::menu(items));
    }
}
