use crate::base::CpuSet;
use crate::format::{Attr, Flag, event_kind};

use super::generic::{self, software};
use super::leaders::Helper;

/// One event to open, as resolved for this machine.
///
/// It holds the attr that goes to the kernel, and what an attr cannot say: its name, its group, the
/// CPUs on which it exists and the unit of its count. A [`Selection`](super::Selection) makes these
/// from perf's event syntax, and a caller may change them before they are opened.
#[derive(Clone, Debug)]
pub struct Event {
    /// As perf would print it.
    pub name: String,
    /// What the kernel is given.
    pub attr: Attr,
    #[doc(hidden)]
    pub terms: Terms,
    /// Its place in a group.
    pub role: Role,
    pub(crate) source: Source,
    /// The CPUs on which it exists.
    pub cpus: Cpus,
    pub(crate) tracepoint: Option<Tracepoint>,
    /// An expression over a tracepoint's fields, which the kernel applies.
    pub filter: Option<String>,
    /// A path from the cgroup root.
    pub cgroup: Option<String>,
    /// Multiplies a count to give it in `unit`.
    pub scale: f64,
    /// As in `msec`; empty for a plain count.
    pub unit: String,
    /// The value is a level, not a running total.
    pub snapshot: bool,
    /// The PMU that defined the event, if sysfs or a vendor's table did.
    pub pmu: Option<String>,
    /// `P`: take the highest precision that opens.
    pub(super) best_precision: bool,
    /// `u`, `k` or `h` was given, so no fallback may change them.
    pub(super) fixed_privilege: bool,
    /// Its place among the events as the user wrote them. Its copies on other PMUs share it.
    pub(super) ordinal: usize,
    /// What must come before it in its group.
    pub(super) needs: Option<Helper>,
    /// It takes the samples of a group whose leader cannot.
    pub(super) samples_for_leader: bool,
    /// Only a CPU selects its PMU, so even a thread's counter is opened on each of `cpus`.
    pub(super) by_cpu: bool,
    /// The CPUs that an uncore PMU serves, if it says so.
    pub(super) associated_cpus: Option<CpuSet>,
}

/// What `event/term=value/` asks of a sampler, in place of the command's own options.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[doc(hidden)]
pub struct Terms {
    pub rate: Option<Rate>,
    /// `fp`, `dwarf`, `lbr` or `no`.
    pub call_graph: Option<String>,
    pub stack_size: Option<u32>,
    pub max_stack: Option<u16>,
    pub time: Option<bool>,
    pub overwrite: Option<bool>,
    pub inherit: Option<bool>,
    pub branch_type: Option<String>,
}

/// How often to sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// One sample in this many events.
    Period(u64),
    /// This many samples a second.
    Frequency(u64),
}

/// An event's place in a group. Members follow their leader in a selection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It is in no group.
    #[default]
    Alone,
    /// The first of a group, whose events are counted together.
    Leader {
        /// What the user called the group.
        name: Option<String>,
        /// If the group does not work, its events are opened singly.
        weak: bool,
    },
    /// It belongs to the nearest leader before it.
    Member,
}

/// Where counts come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Source {
    #[default]
    Kernel,
    /// `stat` measures it by itself.
    Tool(Clock),
    /// A vendor's name that this CPU lacks.
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clock {
    Elapsed,
    User,
    System,
}

/// The CPUs on which an event exists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Cpus {
    /// Every CPU.
    #[default]
    All,
    /// One kind of core in a hybrid CPU.
    Only(CpuSet),
    /// An uncore PMU counts for all tasks, and is read through these CPUs.
    Shared(CpuSet),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tracepoint {
    pub system: String,
    pub name: String,
}

impl Event {
    pub(super) fn new(name: impl Into<String>, kind: u32, config: u64) -> Self {
        let mut event = Self {
            name: name.into(),
            attr: Attr::default(),
            terms: Terms::default(),
            role: Role::Alone,
            source: Source::Kernel,
            cpus: Cpus::All,
            tracepoint: None,
            filter: None,
            cgroup: None,
            scale: 1.0,
            unit: String::new(),
            snapshot: false,
            pmu: None,
            best_precision: false,
            fixed_privilege: false,
            ordinal: 0,
            needs: None,
            samples_for_leader: false,
            by_cpu: false,
            associated_cpus: None,
        };
        (event.attr.kind, event.attr.config) = (kind, config);
        if event.is_cpu_time() {
            (event.scale, event.unit) = (1e-6, "msec".into());
        }
        event
    }

    /// An event that counts nothing, and carries a recording's mmap and task records.
    pub fn dummy() -> Self {
        let mut event = Self::new("dummy:u", event_kind::SOFTWARE, software::DUMMY);
        event.attr.set(Flag::ExcludeKernel, true);
        event.attr.set(Flag::ExcludeHv, true);
        event
    }

    /// Whether this is `cpu-clock` or `task-clock`, which count nanoseconds.
    pub fn is_cpu_time(&self) -> bool {
        self.attr.kind == event_kind::SOFTWARE && self.attr.config <= software::TASK_CLOCK
    }

    /// perf's first name for a generic event, whatever alias, PMU or modifiers selected it.
    pub fn generic_name(&self) -> Option<String> {
        (self.source == Source::Kernel).then(|| generic::name_of(&self.attr))?
    }

    /// Whether the event happens only in the kernel, which it excludes: its count is always zero.
    pub fn is_blind(&self) -> bool {
        let only_in_kernel = match &self.tracepoint {
            // System call tracepoints fire with the user's registers, as do uprobes.
            Some(Tracepoint { system, .. }) => {
                let in_user_space = ["syscalls", "probe_", "uprobe", "sdt_"];
                !in_user_space
                    .iter()
                    .any(|prefix| system.starts_with(prefix))
            }
            None => {
                self.attr.kind == event_kind::SOFTWARE
                    && software::KERNEL_ONLY.contains(&self.attr.config)
            }
        };
        only_in_kernel && self.attr.has(Flag::ExcludeKernel)
    }

    /// Adds modifier letters to the name.
    pub(super) fn append_modifiers(&mut self, letters: &str) {
        let last = self.name.rsplit_once([':', '/']).map(|(_, last)| last);
        if !last.is_some_and(super::modifiers::are_modifiers) {
            self.name.push(':');
        }
        self.name.push_str(letters);
    }

    /// The resolved event in the form that selects it directly, as in `cpu/config=0x151/`.
    pub fn encoding(&self) -> String {
        let Attr { kind, config, .. } = self.attr;
        let pmu = self.pmu.as_deref().unwrap_or(match kind {
            event_kind::HARDWARE => "hardware",
            event_kind::SOFTWARE => "software",
            event_kind::TRACEPOINT => "tracepoint",
            event_kind::HW_CACHE => "cache",
            event_kind::BREAKPOINT => "breakpoint",
            _ => "cpu",
        });
        let mut text = format!("{pmu}/config={config:#x}");
        let extra = [self.attr.config1, self.attr.config2, self.attr.config3];
        for (number, value) in (1..).zip(extra).filter(|&(_, value)| value != 0) {
            text += &format!(",config{number}={value:#x}");
        }
        text += "/";
        if kind == event_kind::RAW && cfg!(target_arch = "x86_64") {
            let select = config & 0xff | config >> 24 & 0xf00;
            text += &format!(" (event={select:#x},umask={:#x})", config >> 8 & 0xff);
        }
        text
    }
}
