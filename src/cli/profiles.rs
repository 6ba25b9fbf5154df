//! Reads the files of a command that shows a profile: recordings, pprof files and folded stacks.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::input::{InputArgs, leave};
use super::progress;
use super::status::{Status, Usage, notice};
use crate::analysis::Binaries;
use crate::model::{Matching, Merger, Notice, Profile};
use crate::profile::{Input, Query, ReaderOptions};
use crate::views::notices;

/// Work that ends sooner shows no progress bar.
const PROGRESS_DELAY: Duration = Duration::from_millis(400);

#[derive(clap::Args, Clone, Default)]
pub struct FileArgs {
    /// Recordings, --threads directories, pprof or folded files, or - for standard input; several are added up [default: perf.data]
    #[arg(short, long, value_name = "FILE", num_args = 1.., action = clap::ArgAction::Append)]
    pub input: Vec<PathBuf>,

    /// Read recordings that belong to another user
    #[arg(short, long)]
    pub force: bool,
}

/// Files, and how to open them.
pub struct Files {
    pub paths: Vec<PathBuf>,
    force: bool,
    options: ReaderOptions,
}

impl FileArgs {
    pub fn paths(&self) -> Vec<PathBuf> {
        match self.input.is_empty() {
            true => vec![InputArgs::default().path().into()],
            false => self.input.clone(),
        }
    }
}

impl Files {
    pub fn new(paths: Vec<PathBuf>, force: bool, options: ReaderOptions) -> Result<Self, Usage> {
        match paths.iter().filter(|path| *path == Path::new("-")).count() {
            ..=1 => Ok(Self {
                paths,
                force,
                options,
            }),
            _ => Err(Usage(
                "only one file can come from standard input; give - once".into(),
            )),
        }
    }

    pub fn open(&self, index: usize) -> anyhow::Result<Input> {
        Ok(Input::open(
            &self.paths[index],
            self.force,
            self.options.clone(),
        )?)
    }

    /// Reads the files one after another, so that only one need be in memory. `first` is open.
    pub fn read_each(
        &self,
        first: Input,
        query: &Query,
        mut take: impl FnMut(Profile, &mut Input) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (mut first, count) = (Some(first), self.paths.len());
        for index in 0..count {
            let mut input = first.take().map_or_else(|| self.open(index), Ok)?;
            let mut profile = read(&mut input, query)?;
            if count > 1 && query.stacks && !input.has_stacks() {
                let file = profile.name();
                profile.sources[0].notices.push(Notice::NoStacks { file });
            }
            take(profile, &mut input)?;
            if index + 1 == count {
                leave(input);
            }
        }
        Ok(())
    }

    /// The sum of the files, event by event. With `binaries`, keeps what annotation needs of each.
    pub fn read_all(
        &self,
        first: Input,
        query: &Query,
        mut binaries: Option<&mut Binaries>,
    ) -> anyhow::Result<Profile> {
        let (mut only, mut merger) = (None, Merger::new(Matching::Address));
        self.read_each(first, query, |profile, input| {
            if let Some(binaries) = &mut binaries {
                binaries.push(input.reader().as_deref());
            }
            match self.paths.len() {
                1 => only = Some(profile),
                _ => merger.add(&profile),
            }
            Ok(())
        })?;
        Ok(only.unwrap_or_else(|| merger.finish()))
    }
}

/// Reads a profile, with a progress bar if that takes long.
fn read(input: &mut Input, query: &Query) -> anyhow::Result<Profile> {
    input.check(query)?;
    if !std::io::stderr().is_terminal() {
        return Ok(input.read(query.clone(), &|_| {})?);
    }
    let recording = input.recording();
    let size = recording
        .file_header
        .as_ref()
        .map(|header| header.data.size);
    let size = size.filter(|_| recording.features.compression.is_none());
    let template = size.map_or("Reading {bytes}", |_| "Reading {wide_bar} {percent:>3}%");
    let bar = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden())
        .with_style(ProgressStyle::with_template(template)?);
    let (running, ended) = crossbeam_channel::bounded::<()>(0);
    let profile = std::thread::scope(|scope| {
        scope.spawn(|| {
            if ended.recv_timeout(PROGRESS_DELAY) == Err(RecvTimeoutError::Timeout) {
                progress::bars().add(bar.clone()).tick();
            }
        });
        let _running = running;
        input.read(query.clone(), &|bytes| bar.inc(bytes as u64))
    });
    bar.finish_and_clear();
    Ok(profile?)
}

/// Prints a profile's notices, and gives the status that the command ends with.
pub fn conclude(profile: &Profile) -> Status {
    let lines = notices::of_sources(&profile.sources, profile.sources.len() > 1);
    lines.into_iter().for_each(notice);
    Status::of_damage(profile.is_damaged())
}
