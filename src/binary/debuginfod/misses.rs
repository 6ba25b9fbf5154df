//! Remembers which files a server lacked, so that the next command does not wait to hear it again.
//!
//! A miss is an empty file, named by a hash of its URL. elfutils' own notes are not used: they name
//! no server, so they would hide the files of one that was added since.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use crate::binary::cache::{children, make_private_dir};
use crate::binary::{Cache, content_identity};
use crate::sys::file_owner::AsOwner;

pub(super) struct Misses {
    folder: PathBuf,
    lifetime: Duration,
}

impl Misses {
    pub fn new(cache: &Cache, lifetime: Duration) -> Self {
        let folder = cache.dir().join(".debuginfod-misses");
        Self { folder, lifetime }
    }

    pub fn has(&self, url: &str) -> bool {
        self.is_fresh(&self.path(url))
    }

    /// If this fails, the server is merely asked again.
    pub fn add(&self, url: &str) {
        static PRUNED: Once = Once::new();
        let _owner = AsOwner::of_home(&self.folder);
        let _ = make_private_dir(&self.folder);
        // Nothing is removed through a link, which could lead anywhere.
        if !self.folder.is_symlink() {
            PRUNED.call_once(|| self.prune());
            let _ = fs::remove_file(self.path(url));
            let _ = File::create_new(self.path(url));
        }
    }

    fn prune(&self) {
        for stale in children(&self.folder).filter(|path| !self.is_fresh(path)) {
            let _ = fs::remove_file(stale);
        }
    }

    fn is_fresh(&self, path: &Path) -> bool {
        let noted = path.symlink_metadata().and_then(|it| it.modified());
        noted.is_ok_and(|noted| noted.elapsed().is_ok_and(|age| age < self.lifetime))
    }

    fn path(&self, url: &str) -> PathBuf {
        let hash = content_identity(url.as_bytes()).id();
        self.folder.join(hash.to_string())
    }
}
