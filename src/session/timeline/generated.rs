//! Gives each process image's generated code an object of its own.

use std::ops::Range;

use super::{Process, Timeline};
use crate::base::{Name, ObjectKind};
use crate::format::Task;
use crate::session::jit_images::Image;
use crate::session::{Mapping, Moment};

/// A runtime that a process has loaded, whatever its program is called.
#[derive(Clone, Copy, Debug)]
pub(crate) enum VirtualMachine {
    /// With the code of its `libjvm.so`.
    HotSpot(Mapping),
    DotNet,
}

impl Timeline {
    /// Takes in what the new `mapping` says of a process's runtime.
    pub(super) fn note_virtual_machine(
        &mut self,
        pid: u32,
        process: &mut Process,
        mapping: Mapping,
    ) {
        let key = self.objects.mapped_key(mapping.object);
        let candidates = match (key.path.base_name(), process.virtual_machine) {
            (b"libjvm.so", known) if known.is_none() || key.identity.is_some() => {
                return process.virtual_machine = Some(VirtualMachine::HotSpot(mapping));
            }
            (b"libcoreclr.so", None) => process.space.mappings(),
            (_, Some(VirtualMachine::DotNet)) => vec![mapping],
            _ => return,
        };
        process.virtual_machine = Some(VirtualMachine::DotNet);
        // .NET names the precompiled code of its assemblies as it does the code that it generates.
        for mapping in candidates {
            let key = self.objects.mapped_key(mapping.object);
            if key.path.ends_with(b".dll") && key.identity.is_none() {
                let id = (pid, process.started);
                self.objects.jit.add(id).program = "dotnet".into();
                let (object, bias) = (self.objects.generated_by(id), 0);
                process.space.insert(Mapping {
                    object,
                    bias,
                    ..mapping
                });
                process.has_generated_code = true;
            }
        }
    }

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
