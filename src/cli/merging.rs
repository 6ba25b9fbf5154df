//! The options of the commands that merge one event of several recordings.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::Global;
use super::input::{self, FilterArgs, InputArgs, SymbolArgs};
use super::status::{Status, Usage, notice};
use super::weighing::{self, WeighingArgs};
use crate::analysis::diff;
use crate::analysis::merged::Merged;
use crate::events::EventName;
use crate::profile::{Dimension, Grain, Profile, Query};

#[derive(clap::Args)]
pub struct MergeArgs {
    /// Recordings to merge: files, --threads directories, or - for standard input [default: perf.data]
    #[arg(short, long, value_name = "FILE", num_args = 1.., action = clap::ArgAction::Append)]
    input: Vec<PathBuf>,

    /// Read recordings that belong to another user
    #[arg(short, long)]
    force: bool,

    /// Use only the innermost N addresses of each stack
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,

    #[command(flatten)]
    weighing: WeighingArgs,

    #[command(flatten)]
    filters: FilterArgs,

    #[command(flatten)]
    symbols: SymbolArgs,
}

/// A merged profile in the making.
pub struct Merger<'a> {
    args: &'a MergeArgs,
    merged: Merged,
    /// There is one recording, so notices need not name it.
    is_single: bool,
    /// The name by which the event is looked for, once that is known.
    event: Option<String>,
    notices: Vec<String>,
    status: Status,
}

impl MergeArgs {
    pub fn paths(&self) -> Vec<PathBuf> {
        match self.input.is_empty() {
            true => vec![InputArgs::default().path().into()],
            false => self.input.clone(),
        }
    }

    pub fn query(&self) -> anyhow::Result<Query> {
        let mut query = Query {
            stacks: true,
            grain: Grain::Function,
            max_stack: self.max_stack,
            filter: self.filters.filter()?,
            dimensions: vec![Dimension::Comm],
            ..Query::default()
        };
        query.detail.inline = self.symbols.inlines(&query);
        if self
            .input
            .iter()
            .filter(|path| *path == Path::new("-"))
            .count()
            > 1
        {
            return Err(
                Usage("standard input can be read only once; give -i - once".into()).into(),
            );
        }
        Ok(query)
    }

    fn load(&self, path: &Path, query: &Query, global: &Global) -> anyhow::Result<Profile> {
        let (reader, mut query) = (self.symbols.open(path, self.force, global)?, query.clone());
        self.weighing.require(&mut query, reader.recording())?;
        input::load(reader, query)
    }

    fn merger(&self, merged: Merged, count: usize) -> Merger<'_> {
        Merger {
            args: self,
            merged,
            is_single: count == 1,
            event: self.weighing.event.clone(),
            notices: Vec::new(),
            status: Status::Success,
        }
    }

    /// Reads the recordings one after another, so that only one is in memory at a time.
    pub fn merge(&self, query: &Query, global: &Global) -> anyhow::Result<Merger<'_>> {
        let paths = self.paths();
        let mut merger = self.merger(Merged::default(), paths.len());
        for (index, path) in paths.iter().enumerate() {
            let profile = self.load(path, query, global)?;
            merger.note(&profile);
            merger.add(&profile)?;
            if index + 1 == paths.len() {
                input::leave(profile);
            }
        }
        Ok(merger)
    }

    /// Merges `paths`, with functions matched across builds.
    pub fn merge_aligned(
        &self,
        paths: &[PathBuf],
        query: &Query,
        global: &Global,
    ) -> anyhow::Result<Merger<'_>> {
        let profiles = paths.iter().map(|path| self.load(path, query, global));
        let mut profiles = profiles.collect::<anyhow::Result<Vec<_>>>()?;
        let mut merger = self.merger(Merged::by_name(), profiles.len());
        profiles.iter().for_each(|profile| merger.note(profile));
        merger.notices.extend(diff::align(&mut profiles));
        profiles
            .iter()
            .try_for_each(|profile| merger.add(profile))?;
        Ok(merger)
    }
}

impl Merger<'_> {
    fn add(&mut self, profile: &Profile) -> anyhow::Result<()> {
        let mut events = self.choose(profile)?;
        if self.args.weighing.latency {
            events = events
                .iter()
                .filter_map(|&event| profile.latency_of(event))
                .collect();
        }
        if let (Some(&first), true) = (events.first(), self.merged.event.is_empty()) {
            self.merged.name_after(profile, first);
        }
        self.merged.add(profile, &events);
        Ok(())
    }

    /// Keeps what the user should be told about a recording.
    fn note(&mut self, profile: &Profile) {
        let name = &profile.recording().name;
        for line in profile.notices() {
            let is_clear = self.is_single || line.starts_with(' ') || line.contains(name);
            self.notices.push(if is_clear {
                line
            } else {
                format!("{name}: {line}")
            });
        }
        if profile.recording().tally.damage.is_some() {
            self.status = Status::Damaged;
        }
    }

    /// The first recording that has samples decides the event, unless `-e` did.
    fn choose(&mut self, profile: &Profile) -> anyhow::Result<Vec<usize>> {
        let recording = &profile.recording().name;
        if let Some(name) = &self.event {
            let events = weighing::events_named(profile, name)?;
            let names = weighing::list(profile, events.iter().copied());
            if events.len() > 1 {
                self.notices.push(format!(
                    "These events of {recording} are added up: {names}."
                ));
            } else if names != *name && !self.merged.sources.is_empty() {
                self.notices
                    .push(format!("{names} of {recording} is taken for {name}."));
            }
            return Ok(events);
        }
        let Some(busiest) = profile.busiest_event() else {
            return Ok(Vec::new());
        };
        let name = profile.events[busiest].name.to_string();
        let others = profile
            .shown_events()
            .into_iter()
            .filter(|&event| event != busiest);
        let others = weighing::list(profile, others);
        if !others.is_empty() {
            self.notices.push(format!(
                "Showing {name}, the busiest event of {recording}; -e chooses another: {others}."
            ));
        }
        // Another recording may have it on other kinds of core.
        self.event = Some(EventName::new(&name).on_all_cores);
        Ok(vec![busiest])
    }

    /// Prints the notices. Fails if there is nothing to show, so that no empty file is written.
    pub fn finish(self) -> anyhow::Result<(Merged, Status)> {
        self.notices.into_iter().for_each(notice);
        let event = self
            .event
            .context("there are no samples, so nothing was written")?;
        ensure!(
            self.merged.stacks().len() > 0,
            "there is no sample of {event} to show, so nothing was written"
        );
        Ok((self.merged, self.status))
    }
}
