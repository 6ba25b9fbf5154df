//! The options of the commands that merge one event of several recordings.

use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::Global;
use super::input::{self, FilterArgs, SymbolArgs};
use super::profiles::{self, FileArgs, Files};
use super::status::{Status, notice};
use super::weighing::WeighingArgs;
use crate::analysis::{EventChoice, diff};
use crate::model::{Dimension, Matching, Merger, Profile};
use crate::profile::{Granularity, Measure, Query};

#[derive(clap::Args)]
pub struct MergeArgs {
    #[command(flatten)]
    pub files: FileArgs,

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

impl MergeArgs {
    pub fn query(&self) -> anyhow::Result<Query> {
        let mut query = Query {
            stacks: true,
            granularity: Granularity::Function,
            max_stack: self.max_stack,
            filter: self.filters.filter()?,
            labels: vec![Dimension::Source.into(), Dimension::Comm.into()],
            cost: if self.weighing.latency {
                Measure::Latency
            } else {
                Measure::Period
            },
            ..Query::default()
        };
        query.detail.inline = self.symbols.inlines(&query);
        self.weighing.require(&mut query)?;
        Ok(query)
    }

    /// One event of `baselines` and then of the inputs. With baselines, functions are matched across
    /// builds. Prints the notices, and fails if there is nothing to show, so that no file is written.
    pub fn merge(
        &self,
        baselines: &[PathBuf],
        query: &Query,
        global: &Global,
    ) -> anyhow::Result<(Profile, Status)> {
        let paths = [baselines, &self.files.paths()].concat();
        let files = Files::new(paths, self.files.force, self.symbols.options(global)?)?;
        let mut merger = Merger::new(if baselines.is_empty() {
            Matching::Symbol
        } else {
            Matching::Name
        });
        let (mut choice, mut held) = (EventChoice::new(self.weighing.event.clone()), Vec::new());
        let mut add = |profile: &mut Profile| {
            let events = choice.choose(profile)?;
            if baselines.is_empty() {
                profile.sources[0].notices.append(&mut choice.notices);
            }
            merger.add_as_one(profile, &events);
            anyhow::Ok(())
        };
        files.read_each(files.open(0)?, query, |mut profile, _| {
            // Builds can be matched only once all are known.
            if baselines.is_empty() && files.paths.len() > 1 {
                return add(&mut profile);
            }
            held.push(profile);
            Ok(())
        })?;
        let notes = if held.len() > 1 {
            diff::align(&mut held, false)
        } else {
            Vec::new()
        };
        held.iter_mut().try_for_each(add)?;
        input::leave(held);
        let merged = merger.finish();
        let status = profiles::conclude(&merged);
        notes.into_iter().for_each(notice);
        choice.notices.into_iter().for_each(notice);
        let event = choice
            .name
            .context("there are no samples, so nothing was written")?;
        ensure!(
            merged.events[0].entries().len() > 0,
            "there is no sample of {event} to show, so nothing was written"
        );
        Ok((merged, status))
    }
}
