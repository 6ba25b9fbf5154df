//! Gives each process image's generated code an object of its own.

use std::ops::Range;

use super::{Process, Timeline};
use crate::base::{Name, ObjectKind};
use crate::format::Task;
use crate::session::jit_images::Image;
use crate::session::{Mapping, Moment};

impl Timeline {
    pub(super) fn end_image(&mut self, pid: u32, moment: Moment) {
        let id = (pid, self.started(pid));
        if let Some(image) = self.objects.jit.get_mut(id) {
            image.ended = Some(moment.time);
        }
    }

    pub(super) fn map_generated(
        &mut self,
        moment: Moment,
        pid: u32,
        addresses: Range<u64>,
        is_shared: bool,
    ) {
        let id = (pid, self.started(pid));
        let program = Name::from(self.program(pid).unwrap_or_default());
        self.objects.jit.mark_writer(id);
        let image = self.objects.jit.add(id);
        image.program = program;
        if is_shared && !image.shared.contains(&addresses) {
            image.shared.push(addresses.clone());
        }
        let mapping = Mapping {
            start: addresses.start,
            end: addresses.end,
            object: self.objects.generated_by(id),
            bias: 0,
        };
        self.map(moment, pid, mapping);
    }

    /// Gives a new process's generated code an object of its own, since from now on it may differ from its parent's.
    pub(super) fn inherit_generated_code(&mut self, child: &mut Process, task: Task) {
        let (id, parent) = (
            (task.pid, child.started),
            (task.ppid, self.started(task.ppid)),
        );
        let inherited = self.objects.jit.add(parent);
        *self.objects.jit.add(id) = Image {
            program: inherited.program.clone(),
            shared: inherited.shared.clone(),
            parent: Some(parent),
            ..Image::default()
        };
        let object = self.objects.generated_by(id);
        for mapping in child.space.mappings() {
            if let ObjectKind::Jit(_) = self.objects.kind(mapping.object) {
                child.space.insert(Mapping { object, ..mapping });
            }
        }
    }
}
