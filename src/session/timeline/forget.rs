//! Lets the timeline of an endless stream take bounded memory.

use rustc_hash::FxHashSet;

use super::Timeline;
use crate::base::ObjectId;
use crate::session::moment::{Moment, Versions};

impl Timeline {
    /// Drops what only earlier moments need. Takes time in proportion to the live tasks.
    pub fn forget_before(&mut self, moment: Moment) {
        self.threads.retain(|_, history| {
            history.forget_before(moment);
            let exited = history.latest().and_then(|thread| thread.exited);
            exited.is_none_or(|exited| exited >= moment)
        });
        let threads = self.threads.values().filter_map(Versions::latest);
        let alive: FxHashSet<u32> = threads.map(|thread| thread.pid).collect();
        self.processes.retain(|pid, history| {
            history.forget_before(moment);
            alive.contains(pid)
        });
        self.living.retain(|pid, _| alive.contains(pid));
        self.earlier_starts.retain(|pid, _| alive.contains(pid));
        self.command_lines.retain(|pid, _| alive.contains(pid));
        self.kernel.forget_before(moment);
    }

    /// Frees the objects that nothing maps, and that no record has named since the last call.
    /// Returns their ids, which later objects will get.
    pub fn forget_objects(&mut self) -> Vec<ObjectId> {
        let processes = || self.processes.values().flat_map(Versions::values);
        let before_exec = processes().filter_map(|it| Some(&it.before_exec.as_ref()?.0));
        let spaces = (processes().map(|it| &it.space).chain(before_exec))
            .chain(self.kernel.values().map(|it| &it.extras));
        let mappings = (spaces.flat_map(|space| space.mappings()))
            .chain(self.kernel.values().filter_map(|it| it.image));
        let programs = processes().filter_map(|it| it.program);
        let named = self.runtime_locations.values().map(|(object, _)| *object);
        let mapped = mappings
            .map(|it| it.object)
            .chain(programs)
            .chain(named)
            .collect();
        self.objects.forget_all_but(mapped)
    }
}
