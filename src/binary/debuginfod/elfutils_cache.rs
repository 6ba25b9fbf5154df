//! Reads what gdb, perf and elfutils' other users have downloaded. It is theirs, so we never write to it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Request;
use super::ima::SIGNATURE_HEADER;
use crate::binary::open_regular;

#[derive(Debug)]
pub(super) struct ElfutilsCache(PathBuf);

impl ElfutilsCache {
    pub fn locate(variable: impl Fn(&str) -> Option<OsString>) -> Option<Self> {
        let path = |name| variable(name).map(PathBuf::from);
        let old = || Some(path("HOME")?.join(".debuginfod_client_cache")).filter(|it| it.exists());
        let usual = || {
            let caches = path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
            Some(caches?.join("debuginfod_client"))
        };
        let folder = path("DEBUGINFOD_CACHE_PATH").or_else(old).or_else(usual);
        folder.map(Self)
    }

    /// Its contents are not checked. An empty file is elfutils' note of a failure.
    pub fn open(&self, request: Request) -> Option<File> {
        open_regular(&self.folder(request).join(request.what.name())).ok()
    }

    /// The file's IMA signature, from the response headers that are saved beside it.
    pub fn signature(&self, request: Request) -> Option<String> {
        let name = format!("hdr-{}", request.what.name());
        let headers = read_text(&self.folder(request).join(name))?;
        let mut headers = headers.lines().filter_map(|line| line.split_once(':'));
        let (_, value) = headers.find(|(name, _)| name.eq_ignore_ascii_case(SIGNATURE_HEADER))?;
        Some(value.trim().to_owned())
    }

    pub fn miss_lifetime(&self) -> Option<Duration> {
        let seconds = read_text(&self.0.join("cache_miss_s"))?.trim().parse();
        seconds.ok().map(Duration::from_secs)
    }

    fn folder(&self, request: Request) -> PathBuf {
        self.0.join(request.id.to_string())
    }
}

fn read_text(path: &Path) -> Option<String> {
    io::read_to_string(open_regular(path).ok()?.take(1 << 20)).ok()
}
