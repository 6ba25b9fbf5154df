//! The options that choose which event a view shows, and how its samples are weighed.

use super::status::Usage;
use crate::base::CpuSet;
use crate::model::{TIME_EVENTS, Unit};
use crate::profile::{Measure, Query};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Events")]
pub struct WeighingArgs {
    /// Show this event; with switch records also wall-clock, on-cpu, blocked or preempted
    #[arg(short, long, value_name = "NAME")]
    pub event: Option<String>,

    /// Show waiting and wall-clock time (the default after record --off-cpu)
    #[arg(long)]
    off_cpu: bool,

    /// Divide each sample by the number of threads that were running (needs record --latency)
    #[arg(long)]
    pub latency: bool,

    /// Only samples taken while this many threads ran, as in 1,64-128
    #[arg(long, value_name = "LIST")]
    parallelism: Vec<CpuSet>,

    #[command(flatten)]
    pub cost: CostArgs,
}

#[derive(clap::Args, Clone, Default)]
pub struct CostArgs {
    /// Make a tracepoint's field, or a pprof sample type, the cost; :bytes or :ns after it gives its unit
    #[arg(long, value_name = "FIELD", value_parser = field)]
    pub weigh: Option<Measure>,
}

/// A tracepoint's format has no units, so only the user or the field's own name can give one.
fn field(text: &str) -> Result<Measure, &'static str> {
    let unit_named = |word| match word {
        "bytes" => Some(Unit::Bytes),
        "ns" => Some(Unit::Nanoseconds),
        "count" => Some(Unit::Count),
        _ => None,
    };
    let (name, unit) = match text.rsplit_once(':') {
        Some((name, word)) if let Some(unit) = unit_named(word) => (name, unit),
        Some((_, rest)) if !rest.contains('.') => {
            return Err("write FIELD or EVENT.FIELD, and then :bytes, :ns, :count or nothing");
        }
        _ if text
            .rsplit('.')
            .take(1)
            .flat_map(|it| it.split('_'))
            .any(|it| it == "bytes") =>
        {
            (text, Unit::Bytes)
        }
        _ => (text, Unit::Count),
    };
    Ok(Measure::Field(name.into(), unit))
}

impl WeighingArgs {
    /// Completes a query, but for `--latency`, which each view shows in its own way.
    pub fn require(&self, query: &mut Query) -> Result<(), Usage> {
        let names_time = |name: &str| TIME_EVENTS.contains(&name);
        query.waits = self.off_cpu || self.event.as_deref().is_some_and(names_time);
        self.event.iter().for_each(|name| query.keep_event(name));
        query.parallelism = self.parallelism.iter().flat_map(CpuSet::iter).collect();
        if let Some(field) = &self.cost.weigh
            && (std::mem::replace(&mut query.cost, field.clone()) != Measure::Period
                || query.branches)
        {
            return Err(Usage(
                "a sample has one cost; leave out --weigh, or --latency, --mem-mode and -b".into(),
            ));
        }
        Ok(())
    }
}
