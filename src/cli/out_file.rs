//! An output that is written whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::output::with_stdout;
use super::status::Usage;
use crate::base::Name;

/// Refuses an output that is one of `inputs`, under any name, or is a part of one.
pub fn check_apart(output: &Path, inputs: &[PathBuf]) -> Result<(), Usage> {
    let identity = |path: &Path, standard: &str| {
        let found = fs::metadata(if path == Path::new("-") {
            standard.as_ref()
        } else {
            path
        });
        found
            .ok()
            .filter(|it| it.is_file())
            .map(|it| (it.dev(), it.ino()))
    };
    let Some(written) = identity(output, "/dev/stdout") else {
        return Ok(());
    };
    for input in inputs {
        let entries = fs::read_dir(input).into_iter().flatten().flatten();
        let parts =
            entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"data"));
        let mut files = parts.map(|entry| entry.path()).chain([input.clone()]);
        if files.any(|file| identity(&file, "/dev/stdin") == Some(written)) {
            let input = Name::from(input.as_path());
            return Err(Usage(format!(
                "the output would replace the recording {input}; give -o another name"
            )));
        }
    }
    Ok(())
}

/// Runs `write` on standard output for `-`, on a device or FIFO itself, and otherwise on a new
/// file that takes the place of `path` once it is complete.
pub fn with_file(
    path: &Path,
    write: impl FnOnce(&mut (dyn Write + Send)) -> std::io::Result<()>,
) -> anyhow::Result<()> {
    if path == Path::new("-") || path == Path::new("/dev/stdout") {
        return with_stdout(false, |out| Ok(write(out)?));
    }
    let fill = |file: &File| {
        let mut out = BufWriter::with_capacity(64 << 10, file);
        write(&mut out).and_then(|()| out.flush())
    };
    let target = fs::canonicalize(path).unwrap_or(path.into());
    let outcome = match fs::metadata(path).ok() {
        Some(existing) if !existing.is_file() => File::options()
            .write(true)
            .open(path)
            .and_then(|file| fill(&file)),
        existing => tempfile::Builder::new()
            .prefix(".reperf-")
            .permissions(existing.map_or(Permissions::from_mode(0o666), |it| it.permissions()))
            .tempfile_in(target.parent().unwrap_or(&target))
            .and_then(|file| {
                fill(file.as_file())?;
                Ok(file.persist(&target).map(drop)?)
            }),
    };
    outcome.with_context(|| format!("cannot write {}", Name::from(path)))
}
