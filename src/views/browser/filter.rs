//! Which rows are listed: zooms and the search.

use regex::{Regex, RegexBuilder};

use super::Scene;
use crate::analysis::{Line, SortKey};
use crate::base::Name;
use crate::model::{DsoId, FunctionId};

/// Zooms go by names, so they hold in any event and in the next profile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Zoom {
    Dso(Name),
    /// The label of the scene's task key.
    Task(String),
}

#[derive(Clone, Debug)]
pub struct Pattern {
    pub text: String,
    regex: Regex,
}

#[derive(Default)]
pub struct Filter {
    /// In the order in which they were made.
    pub zooms: Vec<Zoom>,
    pub pattern: Option<Pattern>,
}

impl Zoom {
    /// `None` if no key says which object a row is in.
    pub fn dso_of(scene: Scene, line: Line) -> Option<Self> {
        dso_of(scene, line).cloned().map(Self::Dso)
    }

    pub fn task_of(scene: Scene, line: Line) -> Option<Self> {
        let index = scene.task_key()?;
        Some(Self::Task(
            scene.keys()[index]
                .label(scene.profile, line.value(index))
                .into(),
        ))
    }

    pub fn name(&self) -> String {
        match self {
            Self::Dso(name) => name.to_string(),
            Self::Task(label) => label.trim_start().into(),
        }
    }
}

pub fn dso_of<'a>(scene: Scene<'a>, line: Line) -> Option<&'a Name> {
    let code = scene.profile.code();
    let id = match scene.keys().iter().position(|key| *key == SortKey::DSO) {
        Some(index) => DsoId(line.value(index) as u32),
        None => {
            code.function(FunctionId(line.value(scene.function_key()?) as u32))
                .dso
        }
    };
    Some(code.dso(id))
}

impl Pattern {
    /// Text that is no regular expression, such as `operator(`, is looked for as it is.
    /// Case matters only if the text has a capital.
    pub fn new(text: &str) -> Option<Self> {
        let any_case = !text.chars().any(char::is_uppercase);
        let build = |source: &str| RegexBuilder::new(source).case_insensitive(any_case).build();
        let regex = build(text).or_else(|_| build(&regex::escape(text))).ok()?;
        (!text.is_empty()).then(|| Self {
            text: text.into(),
            regex,
        })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.regex.is_match(name)
    }
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.zooms.is_empty() && self.pattern.is_none()
    }

    pub fn accepts(&self, scene: Scene, line: Line) -> bool {
        let label = |index: usize| scene.keys()[index].label(scene.profile, line.value(index));
        let is_inside = |zoom: &Zoom| match zoom {
            Zoom::Dso(name) => dso_of(scene, line) == Some(name),
            Zoom::Task(task) => scene.task_key().is_some_and(|index| label(index) == *task),
        };
        let is_found = |pattern: &Pattern| match scene.function_key() {
            Some(index) => {
                let function = scene
                    .profile
                    .code()
                    .function(FunctionId(line.value(index) as u32));
                pattern.matches(&function.text())
            }
            None => (0..scene.keys().len()).any(|index| pattern.matches(label(index).trim_start())),
        };
        self.zooms.iter().all(is_inside) && self.pattern.iter().all(is_found)
    }

    /// The zoom of the same kind, if one is on.
    pub fn like(&self, zoom: &Zoom) -> Option<usize> {
        let kind = std::mem::discriminant(zoom);
        self.zooms
            .iter()
            .position(|known| std::mem::discriminant(known) == kind)
    }
}
