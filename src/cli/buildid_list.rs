//! `reperf buildid-list`.

use anyhow::Context;

use super::Global;
use super::input::{self, InputArgs, SymbolArgs};
use super::output::with_stdout;
use super::status::Status;
use crate::base::{BuildId, Identity, Interner, Name, ObjectKey};
use crate::binary::{Binary, kernel};
use crate::model::Notice;
use crate::profile::Reader;

const EXAMPLES: &str = "\
Examples:
  reperf buildid-list
  reperf buildid-list -H -i old.data
  reperf buildid-list -i /usr/bin/env";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,

    /// Only objects that a sample or a callchain frame is in
    #[arg(short = 'H', long)]
    with_hits: bool,

    /// The running kernel's build-id
    #[arg(short, long)]
    kernel: bool,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<Status> {
    let elf = args
        .input
        .input
        .as_deref()
        .and_then(|path| Binary::open(path).ok());
    let single = match elf {
        _ if args.kernel => Some(
            kernel::build_id()
                .context("the running kernel has no build-id in /sys/kernel/notes")?,
        ),
        Some(elf) => Some(
            elf.build_id()
                .context("the file has no build-id of up to 20 bytes; link it with --build-id")?,
        ),
        None => None,
    };
    if let Some(id) = single {
        with_stdout(false, |out| Ok(writeln!(out, "{id}")?))?;
        return Ok(Status::Success);
    }
    let mut reader = args.input.open(&SymbolArgs::default(), global)?;
    let listed = if args.with_hits {
        hit(&mut reader)?
    } else {
        all(&mut reader)?
    };
    with_stdout(false, |out| {
        let mut lines = listed
            .iter()
            .map(|(id, path)| (id.map(|id| id.to_string()).unwrap_or_default(), path));
        Ok(lines.try_for_each(|(id, path)| writeln!(out, "{id:40} {path}"))?)
    })?;
    Ok(input::conclude(
        reader.recording(),
        Notice::of_file(reader.recording()),
    ))
}

type Listing = Interner<(Option<BuildId>, Name)>;

fn line(key: ObjectKey) -> (Option<BuildId>, Name) {
    (key.identity.and_then(Identity::build_id), key.path)
}

/// The header's table; where there is none, the ids that came with mappings.
fn all(reader: &mut Reader) -> anyhow::Result<Listing> {
    let has_table = |reader: &Reader| !reader.recording().features.build_ids.is_empty();
    if reader.recording().file_header.is_none() || !has_table(reader) {
        reader.session_mut().skim()?;
    }
    if has_table(reader) {
        let table = reader.recording().features.build_ids.iter();
        return Ok(table
            .map(|entry| (Some(entry.id), entry.path.clone()))
            .collect());
    }
    let objects = &reader.session().timeline().objects;
    Ok(objects
        .ids()
        .map(|id| line(objects.key(id)))
        .filter(|(id, _)| id.is_some())
        .collect())
}

fn hit(reader: &mut Reader) -> anyhow::Result<Listing> {
    Ok(reader.hit_objects()?.into_iter().map(line).collect())
}
