//! What to keep of each sample.

use super::filter::SampleFilter;
use super::granularity::Granularity;
use crate::base::{CpuSet, Name};
use crate::events::is_core_pmu;
use crate::model::{Dimension, Label, Unit, ValueType};
use crate::symbols::Detail;

/// Which samples a profile holds, and what it keeps of them. The less it keeps, the more samples
/// share an entry, and the sooner it is read.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Keep callers, not just the sampled address.
    pub stacks: bool,
    /// Keep no more than this many frames, innermost first.
    pub max_stack: Option<usize>,
    /// What to look up for each address.
    pub detail: Detail,
    /// Which addresses need not be told apart.
    pub granularity: Granularity,
    /// What tells samples apart besides their stacks; 255 at most.
    pub labels: Vec<Label>,
    /// The first value of each sample, which views take shares of.
    pub cost: Measure,
    /// Its other values.
    pub further_values: Vec<Measure>,
    /// Which samples count.
    pub filter: SampleFilter,
    /// Count each taken branch, at its target, in place of each sample.
    pub branches: bool,
    /// Totals count only what the filter lets through.
    pub relative: bool,
    /// Also list each sample with its time. Memory then follows the number of samples.
    pub timed: bool,
    /// Derive waiting and wall-clock time, even if the recording was not made for that.
    pub waits: bool,
    /// Only samples taken while this many threads ran; empty for all. Others stay in the totals.
    pub parallelism: CpuSet,
    /// Do not add up a hybrid CPU's events that differ only in their core PMU.
    pub cores_apart: bool,
}

/// Where a value of a sample comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Measure {
    /// What its event counted since the previous sample.
    #[default]
    Period,
    /// Its weight field, such as a load's latency, in place of its period.
    Weight,
    /// Its period, divided by the number of threads that were running.
    Latency,
    /// A tracepoint's field with the unit that it is in, or one of a pprof file's sample types.
    Field(Name, Unit),
}

impl Measure {
    /// `of_period` is the unit of the event's periods.
    pub(super) fn value_type(&self, of_period: Unit) -> ValueType {
        let (name, unit) = match self {
            Self::Period => (ValueType::PERIOD.into(), of_period),
            Self::Weight => (ValueType::PERIOD.into(), Unit::Count),
            Self::Latency => (ValueType::LATENCY.into(), of_period),
            Self::Field(name, unit) => (name.clone(), unit.clone()),
        };
        ValueType { name, unit }
    }
}

impl Query {
    /// The cost, then the further values.
    pub fn measures(&self) -> impl Iterator<Item = &Measure> {
        std::iter::once(&self.cost).chain(&self.further_values)
    }

    /// Whether it depends on how many threads were running.
    pub fn needs_parallelism(&self) -> bool {
        self.measures().any(|measure| *measure == Measure::Latency)
            || !self.parallelism.is_empty()
            || self.labels.contains(&Dimension::Parallelism.into())
    }

    /// Makes sure that the profile can show the event of this name.
    pub fn keep_event(&mut self, name: &str) {
        self.cores_apart |= name.split('/').next().is_some_and(is_core_pmu);
    }

    /// Adds a label, unless it is already kept.
    pub fn keep(&mut self, label: impl Into<Label>) {
        let label = label.into();
        if !self.labels.contains(&label) {
            self.labels.push(label);
        }
    }
}
