//! The cause and the remedy of each errno of `perf_event_open`.

use std::io;

use crate::format::{Flag, event_kind, sample_bit};
use crate::sys::procfs::kernel_setting;
use crate::sys::sysfs::Sysfs;

use super::error::Error;
use super::event::{Cpus, Event};
use super::fallback::Attempt;
use super::privilege::Policy;
use super::target::{Target, Tasks};

/// The last attempt at an event, and why it failed.
pub struct Refusal {
    pub attempt: Attempt,
    pub cause: io::Error,
}

pub fn kernel_unseen() -> String {
    let policy = Policy::current();
    let (level, remedy) = (policy.paranoia, policy.remedy(1));
    format!("kernel time is unseen, as perf_event_paranoid is {level}; to see it, {remedy}")
}

impl Refusal {
    /// Whether the machine lacks the event, as opposed to forbidding it or running out of something.
    pub fn is_unsupported(&self) -> bool {
        use libc::{EINVAL, ENODEV, ENOENT, ENXIO, EOPNOTSUPP};
        let lacking = [ENOENT, ENODEV, ENXIO, EOPNOTSUPP, EINVAL];
        let errno = self.cause.raw_os_error().unwrap_or(0);
        lacking.contains(&errno) && !self.needs_the_kernel()
    }

    /// A PMU such as `msr` cannot tell user from kernel, so excluding the kernel was no way out.
    fn needs_the_kernel(&self) -> bool {
        let is_core = self.attempt.event.attr.kind <= event_kind::BREAKPOINT;
        self.attempt.user_only && !is_core && self.cause.raw_os_error() == Some(libc::EINVAL)
    }

    pub fn reason(&self, target: &Target) -> String {
        let event = &self.attempt.event;
        let cause = &self.cause;
        match cause.raw_os_error().unwrap_or(0) {
            libc::EACCES | libc::EPERM => forbidden(event, target),
            _ if self.needs_the_kernel() => {
                let remedy = Policy::current().remedy(1);
                format!("its PMU cannot leave the kernel out; {remedy}")
            }
            libc::ENOSYS => "this kernel lacks perf events (CONFIG_PERF_EVENTS)".into(),
            libc::EBUSY => "another program holds its PMU exclusively; stop that one".into(),
            libc::ENOMEM => "the kernel is out of memory; choose fewer events or threads".into(),
            libc::ENOSPC if event.attr.kind == event_kind::BREAKPOINT => {
                "every hardware breakpoint is in use; set fewer".into()
            }
            libc::EOVERFLOW => {
                "max-stack is above the limit; lower it, or raise kernel.perf_event_max_stack"
                    .into()
            }
            libc::E2BIG => {
                "the kernel is too old for one of its terms, or the group is too large".into()
            }
            _ if self.is_unsupported() => unsupported(event, cause),
            _ => cause.to_string(),
        }
    }

    pub fn into_error(self, target: &Target) -> Error {
        Error::Refused {
            reason: self.reason(target),
            event: self.attempt.event.name,
        }
    }
}

fn forbidden(event: &Event, target: &Target) -> String {
    let policy = Policy::current();
    let (level, capability) = (policy.paranoia, policy.capability());
    let (what, needed) = if target.tasks == Tasks::All || matches!(event.cpus, Cpus::Shared(_)) {
        ("watching whole CPUs", 0)
    } else if event.tracepoint.is_some() && event.attr.samples(sample_bit::RAW) {
        ("recording tracepoints", -1)
    } else if !event.attr.has(Flag::ExcludeKernel) {
        ("watching the kernel", 1)
    } else {
        ("all use by ordinary users", 2)
    };
    if level > needed && !rustix::process::geteuid().is_root() {
        return format!(
            "perf_event_paranoid is {level}, which forbids {what}; {}",
            policy.remedy(needed)
        );
    }
    let whose = match target.tasks {
        Tasks::Processes(_) | Tasks::Threads(_) | Tasks::User(_) => {
            let capability = policy.capability_for_others();
            format!("another user's or a setuid process needs root or {capability}; ")
        }
        _ => String::new(),
    };
    format!(
        "permission denied, with perf_event_paranoid at {level}; {whose}\
         in a container, add {capability} and let seccomp allow perf_event_open"
    )
}

fn unsupported(event: &Event, cause: &io::Error) -> String {
    use event_kind::{BREAKPOINT, HARDWARE, HW_CACHE, RAW};
    let attr = &event.attr;
    let highest_rate = kernel_setting("perf_event_max_sample_rate").unwrap_or(u64::MAX);
    let in_hardware = matches!(attr.kind, HARDWARE | HW_CACHE | RAW);
    if in_hardware && Sysfs::system().core_pmus().is_empty() {
        return "this machine has no hardware counters; use a software event such as cpu-clock"
            .into();
    }
    let advice = if attr.has(Flag::Freq) && attr.sample_period > highest_rate {
        &format!(
            "lower the frequency to kernel.perf_event_max_sample_rate, which is {highest_rate}"
        )
    } else if attr.kind == BREAKPOINT {
        "align the address to the length; x86 cannot watch reads alone"
    } else if attr.samples(sample_bit::BRANCH_STACK) {
        "branch stacks need a hardware event on a CPU that records them"
    } else if attr.precise_ip() > 0 {
        "try fewer p modifiers, or P for the highest precision that works"
    } else if event.pmu.is_some() && attr.sample_period > 0 {
        "its PMU may only count; try `reperf stat`"
    } else {
        "`reperf list` shows what it supports"
    };
    format!("this machine does not support it ({cause}); {advice}")
}
