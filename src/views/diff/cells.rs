//! The numeric columns of a comparison.

use std::str::FromStr;

use crate::analysis::diff::{Change, Comparison, Row};
use crate::views::units::amount;

const RED: &str = "\x1b[31m";
const GREEN: &str = "\x1b[32m";

/// perf's ways to compare a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compute {
    /// The difference of shares.
    Delta,
    /// The same, ordered by size.
    DeltaAbs,
    /// The ratio of periods.
    Ratio,
    /// The difference of periods, the baseline's times the first weight and the other's times the second.
    Weighted(i32, i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cell {
    Baseline,
    BasePeriod,
    Computed(Compute),
    Formula(Compute),
    Period,
    Displacement,
    Before,
    After,
    Change,
    Percent,
    Noise,
    Verdict,
}

impl FromStr for Compute {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let weighted = || {
            let (first, second) = text.strip_prefix("wdiff:")?.split_once(',')?;
            Some(Self::Weighted(
                first.trim().parse().ok()?,
                second.trim().parse().ok()?,
            ))
        };
        match text {
            "delta" => Ok(Self::Delta),
            "delta-abs" => Ok(Self::DeltaAbs),
            "ratio" => Ok(Self::Ratio),
            _ => weighted()
                .ok_or("write delta, delta-abs, ratio, or wdiff with two weights as in wdiff:1,2"),
        }
    }
}

impl Compute {
    /// `None` for a ratio to nothing.
    pub(super) fn value(self, comparison: &Comparison, row: &Row, file: usize) -> Option<f64> {
        let (before, after) = (row.costs[0].period as f64, row.costs[file].period as f64);
        match self {
            Self::Delta | Self::DeltaAbs => {
                Some(comparison.share(row, file) - comparison.share(row, 0))
            }
            Self::Ratio => (before > 0.0).then(|| after / before),
            Self::Weighted(first, second) => {
                Some(after * f64::from(second) - before * f64::from(first))
            }
        }
    }

    /// Rows with more of it come first.
    pub(super) fn interest(self, comparison: &Comparison, row: &Row, file: usize) -> (bool, f64) {
        let value = self.value(comparison, row, file);
        let size = value.map(|value| {
            if self == Self::DeltaAbs {
                value.abs()
            } else {
                value
            }
        });
        (size.is_some(), size.unwrap_or_default())
    }

    fn text(self, comparison: &Comparison, row: &Row, file: usize) -> String {
        match (self, self.value(comparison, row, file)) {
            (_, None) => "N/A".into(),
            (Self::Delta | Self::DeltaAbs, Some(delta)) => format!("{delta:+.2}%"),
            (Self::Ratio, Some(ratio)) => format!("{ratio:.6}"),
            (Self::Weighted(..), Some(difference)) => format!("{difference:.0}"),
        }
    }

    fn formula(self, comparison: &Comparison, row: &Row, file: usize) -> String {
        let (before, after) = (row.costs[0].period, row.costs[file].period);
        let (whole_before, whole_after) =
            (comparison.totals[0].period, comparison.totals[file].period);
        match self {
            Self::Delta | Self::DeltaAbs => {
                format!("({after} * 100 / {whole_after}) - ({before} * 100 / {whole_before})")
            }
            Self::Ratio => format!("{after} / {before}"),
            Self::Weighted(first, second) => format!("({after} * {second}) - ({before} * {first})"),
        }
    }
}

impl Cell {
    pub fn header(self) -> &'static str {
        match self {
            Self::Baseline => "Baseline",
            Self::BasePeriod => "Base period",
            Self::Computed(Compute::Delta) => "Delta",
            Self::Computed(Compute::DeltaAbs) => "Delta Abs",
            Self::Computed(Compute::Ratio) => "Ratio",
            Self::Computed(Compute::Weighted(..)) => "Weighted diff",
            Self::Formula(_) => "Formula",
            Self::Period => "Period",
            Self::Displacement => "Displ.",
            Self::Before => "Before",
            Self::After => "After",
            Self::Change => "Change",
            Self::Percent => "Percent",
            Self::Noise => "Noise",
            Self::Verdict => "Verdict",
        }
    }

    pub fn width(self) -> usize {
        match self {
            Self::Formula(_) => 70,
            Self::Computed(Compute::Delta | Compute::DeltaAbs)
            | Self::Displacement
            | Self::Verdict => 7,
            Self::Computed(_) | Self::BasePeriod | Self::Period => 14,
            Self::Baseline
            | Self::Before
            | Self::After
            | Self::Change
            | Self::Percent
            | Self::Noise => 8,
        }
    }

    /// `is_exact` asks for costs as plain numbers, for programs to read.
    pub fn text(self, comparison: &Comparison, row: &Row, file: usize, is_exact: bool) -> String {
        let change = comparison.change(row, file);
        let cost = |value: f64| match is_exact {
            true => format!("{value:.0}"),
            false => amount(value, &comparison.pair.unit),
        };
        match self {
            _ if !row.is_in(0) && !row.is_in(file) && self != Self::Before => String::new(),
            Self::Baseline if is_exact => format!("{:.2}", comparison.share(row, 0)),
            Self::Baseline => format!("{:.2}%", comparison.share(row, 0)),
            Self::BasePeriod | Self::Period => row.costs[file].period.to_string(),
            Self::Computed(compute) => compute.text(comparison, row, file),
            Self::Formula(compute) => compute.formula(comparison, row, file),
            Self::Displacement => match row.displacement(file) {
                None | Some(0) => String::new(),
                Some(places) => format!("{places:+}"),
            },
            Self::Before | Self::After => cost(row.costs[file].period as f64),
            Self::Change => {
                let sign = ["-", "", "+"][(change.amount().signum() + 1) as usize];
                format!("{sign}{}", cost(change.amount().abs() as f64))
            }
            Self::Percent => match change.percent() {
                None => "new".into(),
                Some(_) if !row.is_in(file) => "gone".into(),
                Some(percent @ 10_000.0..) => format!("{percent:+.0}%"),
                Some(percent) => format!("{percent:+.1}%"),
            },
            Self::Noise => cost(change.noise()),
            Self::Verdict => verdict(&change).into(),
        }
    }

    pub fn colour(self, comparison: &Comparison, row: &Row, file: usize) -> Option<&'static str> {
        let change = comparison.change(row, file);
        let is_marked =
            matches!(self, Self::Change | Self::Percent | Self::Verdict) && change.exceeds_noise();
        is_marked.then_some(if change.amount() > 0 { RED } else { GREEN })
    }
}

fn verdict(change: &Change) -> &'static str {
    match change.amount() {
        _ if !change.exceeds_noise() => "~",
        1.. => "more",
        _ => "less",
    }
}
