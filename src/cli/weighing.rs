//! The options that choose which event a view shows, and how its samples are weighed.

use anyhow::{bail, ensure};

use super::status::Usage;
use crate::base::CpuSet;
use crate::profile::{Origin, Profile, Query, TIME_EVENTS};
use crate::session::Recording;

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
}

impl WeighingArgs {
    /// Completes a query, and refuses one that the recording cannot answer.
    pub fn require(&self, query: &mut Query, recording: &Recording) -> anyhow::Result<()> {
        let names_time = |name: &str| TIME_EVENTS.contains(&name);
        query.waits = self.off_cpu || self.event.as_deref().is_some_and(names_time);
        self.event.iter().for_each(|name| query.keep_event(name));
        query.latency |= self.latency;
        query.parallelism = self.parallelism.iter().flat_map(CpuSet::iter).collect();
        let (needs, flag) = match (query.waits, query.needs_parallelism()) {
            (false, false) => return Ok(()),
            (true, false) => ("waiting time", "--off-cpu"),
            (false, true) => ("latency or parallelism", "--latency"),
            (true, true) => bail!(Usage(
                "latency and parallelism are of running threads, not of waits; ask for one or the other".into()
            )),
        };
        ensure!(
            recording.has_switches(),
            "{} has no switch records, so it cannot show {needs}; record with {flag}",
            recording.name
        );
        if query.branches || query.by_weight {
            bail!(Usage(format!(
                "branches and memory accesses have no {needs}; add --no-branch-stack, or leave out --mem-mode"
            )));
        }
        Ok(())
    }
}

/// The events that `name` stands for, of which there is at least one.
pub fn events_named(profile: &Profile, name: &str) -> anyhow::Result<Vec<usize>> {
    let found = profile.events_named(name);
    if found.is_empty() {
        let is_offered = |&event: &usize| match profile.events[event].origin {
            Origin::Latency(_) | Origin::AddedTo(_) => false,
            Origin::Time(_) => true,
            Origin::Recorded | Origin::Superseded => !profile.attr(event).is_dummy(),
        };
        let offered = (0..profile.events.len()).filter(is_offered);
        bail!(
            "{} has no event '{}'; choose with -e from {}",
            profile.recording().name,
            crate::base::escape(name.as_bytes()),
            list(profile, offered)
        );
    }
    Ok(found)
}

/// The names of events, with commas between them.
pub fn list(profile: &Profile, events: impl IntoIterator<Item = usize>) -> String {
    let names = events
        .into_iter()
        .map(|event| profile.events[event].name.text());
    names.collect::<Vec<_>>().join(", ")
}
