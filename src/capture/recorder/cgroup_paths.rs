//! Gives each file the paths of the cgroups that its samples are in.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::state::{SYNTHESIZED, State};
use crate::base::Name;
use crate::format::Record;
use crate::sys::cgroups;

/// The kernel does not say when a cgroup is removed, so all are listed anew after this many more.
const GROWTH: usize = 16_384;
/// The least time between listings for the sake of a cgroup that is not known.
const LISTING_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct CgroupPaths {
    paths: FxHashMap<u64, Name>,
    listed: usize,
    last_search: Option<Instant>,
    /// Those that this file has, and those that no listing will find.
    written: FxHashSet<u64>,
}

impl CgroupPaths {
    /// Learns of the cgroups that exist now.
    pub fn list(&mut self) {
        if self.paths.len().max(self.written.len()) > self.listed + GROWTH {
            (self.paths, self.written) = Default::default();
        }
        let found = cgroups::tree("/");
        self.listed = found.len();
        for cgroup in found {
            self.paths.entry(cgroup.id).or_insert(cgroup.path);
        }
    }

    /// Learns of a new cgroup from the kernel, which tells only of those that our tasks make.
    pub fn add(&mut self, id: u64, path: &[u8]) {
        if self.paths.len() > self.listed + GROWTH {
            self.list();
        }
        self.paths.insert(id, path.into());
    }

    /// Appends the record of a sample's cgroup, unless this file has it.
    pub fn put_path(&mut self, id: u64, state: &State, out: &mut Vec<u8>) {
        if self.written.contains(&id) {
            return;
        }
        if !self.paths.contains_key(&id) {
            if self
                .last_search
                .is_some_and(|at| at.elapsed() < LISTING_INTERVAL)
            {
                return;
            }
            self.list();
            self.last_search = Some(Instant::now());
        }
        self.written.insert(id);
        if let Some(path) = self.paths.get(&id) {
            state.encode(&Record::Cgroup { id, path }, &SYNTHESIZED, out);
        }
    }

    /// Makes every cgroup's next sample a first one.
    pub fn forget_written(&mut self) {
        self.written.clear();
    }
}
