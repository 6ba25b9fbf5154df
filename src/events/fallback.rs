//! What to give up when the kernel refuses an attr.

use std::io;

use crate::format::{Attr, Flag, branch_bit, read_bit, sample_bit};

use super::event::Event;

/// Something that kernels since 4.18 have gained.
struct Feature {
    name: &'static str,
    /// Whether the user loses something that was asked for.
    matters: bool,
    remove: fn(&mut Attr),
}

#[rustfmt::skip]
const FEATURES: &[Feature] = &[
    Feature { name: "inherited sample reads (Linux 6.12), so children are not followed", matters: true,
        remove: |attr| if attr.samples(sample_bit::READ) { attr.set(Flag::Inherit, false) } },
    Feature { name: "lost counts (Linux 6.0)", matters: false,
        remove: |attr| attr.read_format &= !read_bit::LOST },
    Feature { name: "build-ids in mmap records (Linux 5.12)", matters: false,
        remove: |attr| attr.set(Flag::BuildId, false) },
    Feature { name: "split weights (Linux 5.12)", matters: false,
        remove: |attr| if attr.samples(sample_bit::WEIGHT_STRUCT) {
            attr.sample_type = attr.sample_type & !sample_bit::WEIGHT_STRUCT | sample_bit::WEIGHT;
        } },
    Feature { name: "page sizes in samples (Linux 5.11)", matters: true,
        remove: |attr| attr.sample_type &= !(sample_bit::DATA_PAGE_SIZE | sample_bit::CODE_PAGE_SIZE) },
    Feature { name: "text-poke records (Linux 5.9)", matters: false,
        remove: |attr| attr.set(Flag::TextPoke, false) },
    Feature { name: "cgroups in samples (Linux 5.7)", matters: true,
        remove: |attr| { attr.set(Flag::Cgroup, false); attr.sample_type &= !sample_bit::CGROUP } },
    Feature { name: "branch stack indexes (Linux 5.7)", matters: false,
        remove: |attr| attr.branch_sample_type &= !branch_bit::HW_INDEX },
    Feature { name: "BPF and ksymbol records (Linux 5.1)", matters: false,
        remove: |attr| { attr.set(Flag::Ksymbol, false); attr.set(Flag::BpfEvent, false) } },
];

/// The form of an event to try next, with the features removed so far.
#[derive(Clone)]
pub struct Attempt {
    pub event: Event,
    /// The kernel was excluded for want of privilege.
    pub user_only: bool,
    /// Each feature that was removed, and whether it matters.
    pub removed: Vec<(&'static str, bool)>,
}

impl Attempt {
    pub fn new(mut event: Event) -> Self {
        if event.best_precision {
            event.attr.set_precise_ip(3);
        }
        hide_kernel_frames(&mut event.attr);
        Self {
            event,
            user_only: false,
            removed: Vec::new(),
        }
    }

    /// Gives up one thing that may have caused `error`. False if nothing is left to give up.
    ///
    /// `kernel_accepts` tries an attr's settings on an event that every kernel has.
    pub fn retreat(&mut self, error: &io::Error, kernel_accepts: impl Fn(&Attr) -> bool) -> bool {
        match error.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) => self.exclude_kernel(),
            Some(libc::EINVAL | libc::E2BIG) if !kernel_accepts(&self.event.attr) => {
                self.remove_feature(kernel_accepts) || self.lower_precision()
            }
            Some(libc::EINVAL | libc::EOPNOTSUPP | libc::ENOENT | libc::ENXIO) => {
                self.lower_precision() || self.exclude_guests(error)
            }
            _ => false,
        }
    }

    fn exclude_kernel(&mut self) -> bool {
        let event = &mut self.event;
        if event.fixed_privilege || event.attr.has(Flag::ExcludeKernel) {
            return false;
        }
        event.attr.set(Flag::ExcludeKernel, true);
        event.attr.set(Flag::ExcludeHv, true);
        hide_kernel_frames(&mut event.attr);
        event.append_modifiers("u");
        self.user_only = true;
        true
    }

    /// Features came in order, so drop the newest until the rest are accepted.
    fn remove_feature(&mut self, kernel_accepts: impl Fn(&Attr) -> bool) -> bool {
        let (mut attr, mut removed) = (self.event.attr.clone(), Vec::new());
        for feature in FEATURES {
            let before = attr.clone();
            (feature.remove)(&mut attr);
            if attr != before {
                removed.push((feature.name, feature.matters));
                if kernel_accepts(&attr) {
                    self.event.attr = attr;
                    self.removed.extend(removed);
                    return true;
                }
            }
        }
        false
    }

    fn lower_precision(&mut self) -> bool {
        let level = self.event.attr.precise_ip();
        let possible = self.event.best_precision && level > 0;
        if possible {
            self.event.attr.set_precise_ip(level - 1);
        }
        possible
    }

    /// Some PMUs, such as Apple's, cannot count in guests and insist on being told not to.
    fn exclude_guests(&mut self, error: &io::Error) -> bool {
        let attr = &mut self.event.attr;
        let undecided = !attr.has(Flag::ExcludeGuest) && !attr.has(Flag::ExcludeHost);
        let possible = undecided && error.raw_os_error() == Some(libc::EOPNOTSUPP);
        if possible {
            attr.set(Flag::ExcludeGuest, true);
            if self.event.best_precision {
                attr.set_precise_ip(3);
            }
        }
        possible
    }
}

/// Some kernels refuse an ordinary user's call chains unless kernel frames are excluded by name.
fn hide_kernel_frames(attr: &mut Attr) {
    if attr.has(Flag::ExcludeKernel) && attr.samples(sample_bit::CALLCHAIN) {
        attr.set(Flag::ExcludeCallchainKernel, true);
    }
}
