//! An annotated function as text, in the layout of `perf annotate --stdio`.

use std::fmt;

use crate::analysis::annotate::{Annotation, Line, LineKind, Subject};
use crate::model::{EventProfile, Profile, Weight};

/// Lines below this share of their function are left out of the summary.
const SUMMARY_MIN_PERCENT: f64 = 0.5;
/// Deeper inlining is not indented any further.
const MAX_INDENT: usize = 12;

/// What the first column shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Percent {
        /// Of the event's total rather than the function's.
        global: bool,
        /// Of the number of samples rather than the period.
        hits: bool,
    },
    Samples,
    Period,
}

pub struct Page<'a> {
    pub profile: &'a Profile,
    pub event: &'a EventProfile,
    pub subject: &'a Subject,
    pub annotation: &'a Annotation,
    pub column: Column,
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let code = self.profile.code();
        let function = code.function(self.subject.function);
        let title = format!(
            "Sorted summary for {} in {}",
            function.text(),
            code.object(self.subject.object).key.path
        );
        writeln!(out, "{title}\n{}", rule(&title))?;
        let is_hot = |line: &&Line| {
            percent(line.weight.period, self.subject.weight.period) >= SUMMARY_MIN_PERCENT
        };
        for line in self.annotation.hottest.iter().filter(is_hot) {
            writeln!(out, "{}   {}", self.cost(line.weight), text(line))?;
        }

        let (heading, basis) = match self.column {
            Column::Percent { global, hits } => {
                let scope = if global { "global" } else { "local" };
                (
                    "Percent",
                    format!(
                        ", percent: {scope} {}",
                        if hits { "hits" } else { "period" }
                    ),
                )
            }
            Column::Samples => ("Samples", String::new()),
            Column::Period => ("Period", String::new()),
        };
        let (width, dso) = (self.width(), code.dso(function.dso));
        let (event, samples) = (&self.event.name, self.subject.weight.samples);
        let title = format!(
            "{heading:>width$} |\tSource code & Disassembly of {dso} for {event} ({samples} samples{basis})"
        );
        writeln!(out, "\n{title}\n{}", rule(&title))?;
        writeln!(
            out,
            "{:width$} : {:016x} <{}>:",
            "",
            self.annotation.address,
            function.text()
        )?;
        for line in &self.annotation.lines {
            match line.kind {
                LineKind::Instruction { .. } | LineKind::Statement => {
                    writeln!(out, "{} :   {}", self.cost(line.weight), text(line))?
                }
                LineKind::Source { .. } => writeln!(out, "{:width$} : {}", "", text(line))?,
            }
        }
        writeln!(out)
    }
}

impl Page<'_> {
    fn width(&self) -> usize {
        if self.column == Column::Period { 14 } else { 8 }
    }

    fn cost(&self, weight: Weight) -> String {
        let width = self.width();
        match self.column {
            Column::Percent { global, hits } => {
                let whole = if global {
                    self.event.total
                } else {
                    self.subject.weight
                };
                let amount = |weight: Weight| if hits { weight.samples } else { weight.period };
                format!("{:width$.2}", percent(amount(weight), amount(whole)))
            }
            Column::Samples => format!("{:width$}", weight.samples),
            Column::Period => format!("{:width$}", weight.period),
        }
    }
}

/// A line without its cost: an instruction after its address, or source indented by its inlining.
pub fn text(line: &Line) -> String {
    match line.kind {
        LineKind::Instruction { address } => format!("{address:x}:   {}", line.text),
        LineKind::Statement => line.text.clone(),
        LineKind::Source { depth } => format!("{:1$}{2}", "", 2 * depth.min(MAX_INDENT), line.text),
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

fn rule(title: &str) -> String {
    "-".repeat(title.chars().count().min(100))
}
