use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use indicatif::HumanBytes;

use super::input::conclude;
use super::status::notice;
use super::{Global, Status};
use crate::base::{BuildId, Name};
use crate::binary::archive::{Destination, Packer};
use crate::binary::{Cache, StoreOptions, open_regular};
use crate::model::Notice;
use crate::profile::{Reader, ReaderOptions};
use crate::session::Session;

use crate::symbols::needed_files;

const SUFFIX: &str = ".tar.zst";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  reperf archive                               perf.data becomes perf.data.tar.zst
  reperf archive --unpack perf.data.tar.zst    on the other machine; then reperf report")]
pub struct Args {
    /// The recording [default: perf.data], or the archive to unpack [default: perf.data.tar.zst]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    input: Option<PathBuf>,
    /// The archive to write [default: FILE.tar.zst]
    #[arg(short, long, value_name = "FILE", conflicts_with = "unpack")]
    output: Option<PathBuf>,
    /// Leave out the build-ids that begin the lines of this file
    #[arg(long, value_name = "FILE", conflicts_with = "unpack")]
    exclude_buildids: Option<PathBuf>,
    /// Look for the recorded machine's files under this folder
    #[arg(long, value_name = "DIR", conflicts_with = "unpack")]
    symfs: Option<PathBuf>,
    /// Include the recording, which is always done
    #[arg(long)]
    all: bool,
    /// Put an archive's recording here, and its binaries in the cache
    #[arg(long)]
    unpack: bool,
    /// Put the recording in this folder instead
    #[arg(short = 'C', long, value_name = "DIR", requires = "unpack")]
    directory: Option<PathBuf>,
    /// Pack another user's recording, or replace a recording when unpacking
    #[arg(short, long)]
    force: bool,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<Status> {
    let named = args.file.as_deref().or(args.input.as_deref());
    if args.unpack {
        let default = format!("perf.data{SUFFIX}");
        unpack(named.unwrap_or(default.as_ref()), &args, global)
    } else {
        pack(named.unwrap_or("perf.data".as_ref()), &args, global)
    }
}

fn pack(recording: &Path, args: &Args, global: &Global) -> anyhow::Result<Status> {
    if recording == Path::new("-")
        || recording
            .metadata()
            .is_ok_and(|m| !m.is_file() && !m.is_dir())
    {
        bail!("cannot archive a stream; save it to a file first");
    }
    let excluded = args
        .exclude_buildids
        .as_deref()
        .map(read_ids)
        .transpose()?
        .unwrap_or_default();
    let mut reader = {
        let store = StoreOptions {
            cache_dir: global.buildid_dir.clone(),
            symfs: args.symfs.clone(),
            ..StoreOptions::default()
        };
        Reader::new(
            Session::open(recording, args.force)?,
            ReaderOptions {
                store,
                ..ReaderOptions::default()
            },
        )
    };
    let mut objects = reader.hit_objects()?;
    objects.retain(|key| {
        key.identity
            .is_none_or(|known| !excluded.contains(&known.id()))
    });

    let output = args.output.clone().unwrap_or_else(|| {
        let mut name = recording.components().as_path().as_os_str().to_owned();
        name.push(SUFFIX);
        name.into()
    });
    let shown = Name::from(output.as_path());
    if output
        .canonicalize()
        .is_ok_and(|output| recording.canonicalize().is_ok_and(|r| r == output))
    {
        bail!("{shown} is the recording itself; give -o another name");
    }
    if output.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        bail!("{shown} is not a regular file; give -o another name");
    }
    let write = || -> std::io::Result<_> {
        let file = tempfile::NamedTempFile::new_in(output.parent().unwrap_or(&output))?;
        let mut packer = Packer::new(BufWriter::new(file.as_file()), recording)?;
        for key in &objects {
            match needed_files(reader.store(), key) {
                Ok(files) => files.iter().try_for_each(|file| packer.add(file))?,
                Err(why) => notice(format_args!("Left out {}: {why}", key.path)),
            }
        }
        Ok((packer.finish()?, file.persist(&output)?.metadata()?.len()))
    };
    let (files, size) = write().with_context(|| format!("cannot write {shown}"))?;
    notice(format_args!(
        "Wrote {shown} ({}): the recording and {files} files. On the other machine, run\n  \
         reperf archive --unpack {shown}",
        HumanBytes(size)
    ));
    Ok(conclude(
        reader.recording(),
        Notice::of_damage(reader.recording()),
    ))
}

fn read_ids(path: &Path) -> anyhow::Result<Vec<BuildId>> {
    let context = || format!("cannot read {}", Name::from(path));
    let text = std::fs::read(path).with_context(context)?;
    let text = String::from_utf8_lossy(&text);
    let words = text
        .lines()
        .filter_map(|line| line.split_whitespace().next());
    Ok(words.filter_map(BuildId::from_hex).collect())
}

fn unpack(archive: &Path, args: &Args, global: &Global) -> anyhow::Result<Status> {
    let cache = Cache::new(global.buildid_dir.clone());
    let destination = Destination {
        dir: args.directory.as_deref().unwrap_or(".".as_ref()),
        replace: args.force,
        cache: &cache,
    };
    let context = || format!("cannot unpack {}", Name::from(archive));
    let file = open_regular(archive).with_context(context)?;
    let unpacked = destination.unpack(file).with_context(context)?;
    notice(format_args!(
        "Unpacked {}, and {} files into {}",
        Name::from(unpacked.recording.as_path()),
        unpacked.cache_files,
        Name::from(cache.dir())
    ));
    Ok(Status::Success)
}
