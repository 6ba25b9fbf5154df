//! What one thread sees at one moment.

use super::{Kernel, Process, VirtualMachine};
use crate::base::{CpuMode, Name};
use crate::session::moment::Span;
use crate::session::{AddressSpace, Mapping, Moment, Objects};

/// More than the data that lies between a kernel's text and its boot code.
const BOOT_CODE_REACH: u64 = 64 << 20;

/// One thread's name and mappings, and the span of time in which they do not change.
#[derive(Clone, Debug)]
pub struct View<'a> {
    /// The process, as it was asked for.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    pub(super) span: Span,
    pub(super) comm: Option<&'a Name>,
    pub(super) process: Option<&'a Process>,
    pub(super) kernel: Option<&'a Kernel>,
}

impl<'a> View<'a> {
    /// Whether this view is also the one for that thread and moment.
    #[inline]
    pub fn covers(&self, pid: u32, tid: u32, moment: Moment) -> bool {
        self.tid == tid && self.pid == pid && self.span.contains(&moment)
    }

    /// The thread's name, or `:TID` if the recording gives none.
    pub fn comm(&self) -> Name {
        comm_or_default(self.comm, self.tid)
    }

    /// [`View::comm`] if it has one. Copying a name writes to a count that all cores share.
    pub(crate) fn own_comm(&self) -> Option<&'a Name> {
        self.comm
    }

    #[inline]
    pub(crate) fn virtual_machine(&self) -> Option<VirtualMachine> {
        self.process?.virtual_machine
    }

    /// When its process's program started. Zero if that was before the recording.
    pub(crate) fn started(&self) -> u64 {
        self.process.map_or(0, |process| process.started)
    }

    /// The maps that hold the user frames of a sample taken in `mode`.
    #[inline]
    pub fn user_space(&self, mode: CpuMode) -> Option<&'a AddressSpace> {
        let process = self.process?;
        Some(match &process.before_exec {
            // Until an exec has loaded, the user registers are still those of its caller.
            Some((caller, _)) if mode == CpuMode::Kernel => caller,
            _ => &process.space,
        })
    }

    /// Like [`View::kernel_mapping`], for a return address. Boot code lies past the mapped text and
    /// never runs again, but stays at the root of the idle thread's stacks.
    #[inline]
    pub fn kernel_caller_mapping(&self, address: u64) -> Option<Mapping> {
        let in_boot_code = |image: &Mapping| {
            address
                .checked_sub(image.end)
                .is_some_and(|past| past < BOOT_CODE_REACH)
        };
        self.kernel_mapping(address)
            .or_else(|| self.kernel?.image.filter(in_boot_code))
    }

    /// The kernel, module or generated code at `address`.
    #[inline]
    pub fn kernel_mapping(&self, address: u64) -> Option<Mapping> {
        let kernel = self.kernel?;
        let extra = kernel
            .extras
            .find(address)
            .filter(|extra| extra.object != Objects::UNKNOWN);
        extra.or(kernel.image.filter(|image| image.contains(address)))
    }
}

pub(super) fn comm_or_default(comm: Option<&Name>, tid: u32) -> Name {
    match (comm, tid) {
        (Some(comm), _) => comm.clone(),
        (None, 0) => "swapper".into(),
        (None, tid) => format!(":{}", tid as i32).into(),
    }
}
