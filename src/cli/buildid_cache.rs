use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use indicatif::HumanBytes;

use super::input::{SymbolArgs, conclude};
use super::output::with_stdout;
use super::status::notice;
use super::{Global, Status};
use crate::base::{BuildId, Identity, Name};
use crate::binary::{Binary, BinaryError, Cache, EntryKind};
use crate::model::Notice;
use crate::profile::Reader;
use crate::symbols::needed_files;

#[derive(clap::Args)]
#[command(
    arg_required_else_help = true,
    after_help = "\
Examples:
  reperf buildid-cache --list                 what is kept, and how large it is
  reperf buildid-cache --add ./app.debug      give a stripped program its names
  reperf buildid-cache --missing perf.data    what a recording needs and the cache lacks
  reperf buildid-cache --purge ./app          forget every build of one program"
)]
pub struct Args {
    /// Add binaries or debug files, or all that a recording needs
    #[arg(short, long, value_name = "FILES", value_delimiter = ',')]
    add: Vec<PathBuf>,
    /// Like --add, but replace a copy that has the same id
    #[arg(short, long, value_name = "FILES", value_delimiter = ',')]
    update: Vec<PathBuf>,
    /// Remove the entries that have these files' ids, or these ids
    #[arg(short, long, value_name = "FILES", value_delimiter = ',')]
    remove: Vec<PathBuf>,
    /// Remove every build that was cached from these paths
    #[arg(short, long, value_name = "FILES", value_delimiter = ',')]
    purge: Vec<PathBuf>,
    /// Remove every entry
    #[arg(short = 'P', long)]
    purge_all: bool,
    /// List the objects that a recording sampled and the cache lacks
    #[arg(short = 'M', long, value_name = "FILE")]
    missing: Option<PathBuf>,
    /// List each entry's id, path and size
    #[arg(short, long)]
    list: bool,
    /// Read another user's recording
    #[arg(short, long)]
    force: bool,
    /// Say what is added and removed
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
}

struct Job<'a> {
    args: &'a Args,
    global: &'a Global,
    cache: Cache,
    status: Status,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<Status> {
    let mut job = Job {
        args: &args,
        global,
        cache: Cache::new(global.buildid_dir.clone()),
        status: Status::Success,
    };
    job.for_each("add", &args.add, |job, path| job.add(path, false));
    job.for_each("remove", &args.remove, Job::remove);
    job.for_each("purge", &args.purge, Job::purge);
    if args.purge_all {
        job.cache
            .entries()
            .iter()
            .try_for_each(|entry| job.remove_entry(entry.id))?;
    }
    job.for_each("update", &args.update, |job, path| job.add(path, true));
    if let Some(recording) = &args.missing {
        with_stdout(false, |out| job.list_missing(recording, out))?;
    }
    if args.list {
        with_stdout(false, |out| Ok(job.list(out)?))?;
    }
    Ok(job.status)
}

impl Job<'_> {
    /// One bad file does not keep the others from their turn.
    fn for_each(
        &mut self,
        verb: &str,
        paths: &[PathBuf],
        act: impl Fn(&mut Self, &Path) -> anyhow::Result<()>,
    ) {
        for path in paths {
            if let Err(error) = act(self, path) {
                let path = Name::from(path.as_path());
                notice(format_args!("reperf: cannot {verb} {path}: {error:#}"));
                self.status = Status::Failure;
            }
        }
    }

    fn tell(&self, message: std::fmt::Arguments) {
        if self.args.verbose > 0 {
            notice(message);
        }
    }

    fn add(&mut self, path: &Path, replace: bool) -> anyhow::Result<()> {
        let binary = match Binary::open(path) {
            Err(BinaryError::NotElf) => return self.add_recording(path),
            Err(_) if path.is_dir() => return self.add_recording(path),
            binary => binary?,
        };
        let name = path.canonicalize()?;
        let id = self.cache.add_binary(&name, &binary, replace)?.id();
        self.tell(format_args!("Added {id} {}", Name::from(name.as_path())));
        Ok(())
    }

    fn add_recording(&mut self, path: &Path) -> anyhow::Result<()> {
        let mut reader = self.open(path).context("it is not an ELF file")?;
        for key in reader.hit_objects()? {
            let files = needed_files(reader.store(), &key);
            let files =
                files.inspect_err(|why| notice(format_args!("Left out {}: {why}", key.path)));
            for file in files.unwrap_or_default() {
                self.cache.add_bytes(
                    &file.name,
                    Identity::BuildId(file.id),
                    file.kind,
                    file.data(),
                )?;
                self.tell(format_args!("Added {} {}", file.id, key.path));
            }
        }
        self.note_damage(&reader);
        Ok(())
    }

    fn open(&self, recording: &Path) -> anyhow::Result<Reader> {
        SymbolArgs::default().open(recording, self.args.force, self.global)
    }

    fn note_damage(&mut self, reader: &Reader) {
        let status = conclude(reader.recording(), Notice::of_damage(reader.recording()));
        if self.status == Status::Success {
            self.status = status;
        }
    }

    fn remove(&mut self, path: &Path) -> anyhow::Result<()> {
        self.remove_entry(
            match (
                Binary::open(path),
                path.to_str().and_then(BuildId::from_hex),
            ) {
                (Err(_), Some(id)) => id,
                (binary, _) => binary?.identity().id(),
            },
        )
    }

    fn remove_entry(&self, id: BuildId) -> anyhow::Result<()> {
        if !self.cache.remove(id)? {
            bail!("{id} is not in the cache; --list shows what is");
        }
        self.tell(format_args!("Removed {id}"));
        Ok(())
    }

    fn purge(&mut self, path: &Path) -> anyhow::Result<()> {
        let full = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let mut entries = self.cache.entries();
        entries.retain(|entry| entry.name == full || entry.name == path);
        if entries.is_empty() {
            bail!("it is not in the cache; --list shows what is");
        }
        entries
            .iter()
            .try_for_each(|entry| self.remove_entry(entry.id))
    }

    fn list_missing(&mut self, recording: &Path, out: &mut dyn Write) -> anyhow::Result<()> {
        let mut reader = self.open(recording)?;
        let kinds = [EntryKind::Elf, EntryKind::Vdso, EntryKind::Kallsyms];
        let objects = reader.hit_objects()?.into_iter();
        let mut missing: Vec<_> = objects
            .filter_map(|key| Some((key.path, key.identity?)))
            .collect();
        missing
            .retain(|&(_, identity)| !kinds.iter().any(|&kind| self.cache.serves(identity, kind)));
        missing.sort_by_key(|(path, identity)| (path.clone(), identity.id()));
        missing.dedup_by_key(|(path, identity)| (path.clone(), identity.id()));
        for (path, identity) in missing {
            writeln!(out, "{} {path}", identity.id())?;
        }
        self.note_damage(&reader);
        Ok(())
    }

    fn list(&self, out: &mut dyn Write) -> io::Result<()> {
        let entries = self.cache.entries();
        for entry in &entries {
            let name = Name::from(entry.name.as_path());
            writeln!(out, "{} {name} ({})", entry.id, HumanBytes(entry.bytes))?;
        }
        out.flush()?;
        let total = HumanBytes(entries.iter().map(|entry| entry.bytes).sum());
        let dir = Name::from(self.cache.dir());
        notice(format_args!(
            "{total} in {} entries of {dir}",
            entries.len()
        ));
        Ok(())
    }
}
