//! The cgroups that events follow, and their threads.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::sysfs::cgroup_root;
use crate::base::Name;

pub struct Cgroup {
    /// What samples carry.
    pub id: u64,
    /// From the root, as in `/system.slice`.
    pub path: Name,
    directory: PathBuf,
}

impl Cgroup {
    /// Those that are in it and not in a descendant.
    pub fn threads(&self) -> Vec<u32> {
        let read = |file| fs::read_to_string(self.directory.join(file));
        let list = read("cgroup.threads").or_else(|_| read("tasks"));
        let list = list.unwrap_or_default();
        list.lines().filter_map(|tid| tid.parse().ok()).collect()
    }
}

/// The cgroup at `path` from the root, and all its descendants.
pub fn tree(path: &str) -> Vec<Cgroup> {
    let Some(root) = cgroup_root() else {
        return Vec::new();
    };
    let (mut found, mut to_visit) = (Vec::new(), vec![root.join(path.trim_matches('/'))]);
    while let Some(directory) = to_visit.pop() {
        let (Ok(metadata), Ok(below_root)) = (directory.metadata(), directory.strip_prefix(&root))
        else {
            continue;
        };
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        to_visit.extend(children.map(|entry| entry.path()));
        found.push(Cgroup {
            id: metadata.ino(),
            path: Path::new("/")
                .join(below_root)
                .as_os_str()
                .as_bytes()
                .into(),
            directory,
        });
    }
    found
}
