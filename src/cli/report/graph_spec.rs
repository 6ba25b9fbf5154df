//! The value of `report -g`.

use crate::analysis::Direction;
use crate::views::report::{GraphMode, GraphStyle, GraphValue};

#[derive(Clone, Copy, Debug)]
pub struct GraphSpec {
    mode: Option<GraphMode>,
    min_percent: f64,
    limit: usize,
    direction: Option<Direction>,
    value: GraphValue,
    pub by_line: bool,
}

impl Default for GraphSpec {
    fn default() -> Self {
        Self {
            mode: Some(GraphMode::Graph),
            min_percent: 0.5,
            limit: 0,
            direction: None,
            value: GraphValue::Percent,
            by_line: false,
        }
    }
}

impl GraphSpec {
    /// Unless an order was given, trees start at the roots when `from_roots`, as perf's do with children.
    pub fn style(&self, from_roots: bool) -> Option<GraphStyle> {
        let direction = self.direction.unwrap_or(if from_roots {
            Direction::FromRoots
        } else {
            Direction::Callers
        });
        Some(GraphStyle {
            mode: self.mode?,
            min_percent: self.min_percent,
            limit: self.limit,
            direction,
            value: self.value,
        })
    }

    /// Each of `values` has passed [`GraphSpec::check`], and changes only what it names.
    pub fn of(values: &[String]) -> Self {
        let apply = |spec: Self, text: &String| spec.with(text).unwrap_or(spec);
        values.iter().fold(Self::default(), apply)
    }

    pub fn check(text: &str) -> Result<String, String> {
        Self::default().with(text).map(|_| text.to_owned())
    }

    fn with(self, text: &str) -> Result<Self, String> {
        let (mut spec, mut has_threshold) = (self, false);
        for word in text
            .split(',')
            .map(str::trim)
            .filter(|word| !word.is_empty())
        {
            match (word, word.parse::<f64>()) {
                ("none", _) => spec.mode = None,
                ("graph", _) => spec.mode = Some(GraphMode::Graph),
                ("fractal", _) => spec.mode = Some(GraphMode::Fractal),
                ("flat", _) => spec.mode = Some(GraphMode::Flat),
                ("folded", _) => spec.mode = Some(GraphMode::Folded),
                ("caller", _) => spec.direction = Some(Direction::FromRoots),
                ("callee", _) => spec.direction = Some(Direction::Callers),
                ("function", _) => spec.by_line = false,
                ("address" | "srcline", _) => spec.by_line = true,
                ("percent", _) => spec.value = GraphValue::Percent,
                ("period", _) => spec.value = GraphValue::Period,
                ("count", _) => spec.value = GraphValue::Count,
                (_, Ok(limit @ 0.0..)) if has_threshold => spec.limit = limit as usize,
                (_, Ok(percent @ 0.0..=100.0)) => {
                    (spec.min_percent, has_threshold) = (percent, true)
                }
                _ => {
                    return Err(format!(
                        "'{word}' is not one of graph, flat, fractal, folded, none, a threshold in percent, \
                         caller, callee, function, address, srcline, percent, period, count"
                    ));
                }
            }
        }
        Ok(spec)
    }
}
