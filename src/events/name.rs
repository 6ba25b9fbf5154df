//! The names of events that are open or recorded, and which of them a user's word stands for.

/// perf's modifiers, of which we open only some.
const MODIFIERS: &str = "ukhIGHpPSDWebRX";

/// An event's name, with the PMU of its kind of core set apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventName {
    /// As in `cpu_atom` or `armv8_cortex_a53`.
    pub core: Option<String>,
    /// The name that selects it on every kind of core: `cycles:u` for `cpu_atom/cycles/u`.
    pub on_all_cores: String,
}

/// Whether a PMU is that of one kind of core. A recording from another machine says only its name.
pub fn is_core_pmu(name: &str) -> bool {
    ["cpu_", "armv"].iter().any(|start| name.starts_with(start))
        || name.starts_with("apple_") && name.ends_with("_pmu")
}

impl EventName {
    pub fn new(name: &str) -> Self {
        match name.splitn(3, '/').collect::<Vec<_>>()[..] {
            [pmu, terms, modifiers] if is_core_pmu(pmu) => Self {
                core: Some(pmu.into()),
                on_all_cores: without_pmu(terms, modifiers),
            },
            _ => Self {
                core: None,
                on_all_cores: name.into(),
            },
        }
    }

    /// Without its core PMU and its modifiers.
    pub fn bare(&self) -> &str {
        let name = &self.on_all_cores;
        let start = name.trim_end_matches(|letter| MODIFIERS.contains(letter));
        match start.strip_suffix(':') {
            Some(bare) => bare,
            None if start.ends_with('/') => start,
            None => name,
        }
    }

    /// Without its terms too: `cycles` for `cycles/period=9/u`. A PMU's terms are the event itself.
    pub fn plain(&self) -> &str {
        match self.bare().split_once('/') {
            Some((event, terms))
                if event != "cpu" && !event.contains('_') && terms.contains('=') =>
            {
                event
            }
            _ => self.bare(),
        }
    }

    /// Whether the two do not name different kinds of core.
    pub fn shares_cores(&self, other: &Self) -> bool {
        self.core.is_none() || other.core.is_none() || self.core == other.core
    }

    /// Whether `wanted` is this name, or this name with its PMU, modifiers or terms left out.
    pub fn answers_to(&self, wanted: &Self) -> bool {
        let forms = [&self.on_all_cores, self.bare(), self.plain()];
        (wanted.core.is_none() || wanted.core == self.core)
            && forms.contains(&&*wanted.on_all_cores)
    }
}

fn without_pmu(terms: &str, modifiers: &str) -> String {
    match terms.split_once(',').unwrap_or((terms, "")) {
        (first, _) if first.contains('=') => format!("cpu/{terms}/{modifiers}"),
        // Some versions of perf put the modifiers between the slashes.
        (event, "") if modifiers.is_empty() || event.contains(':') => format!("{event}{modifiers}"),
        (event, "") => format!("{event}:{modifiers}"),
        (event, others) => format!("{event}/{others}/{modifiers}"),
    }
}

#[cfg(test)]
mod tests {
    use super::EventName;

    #[test]
    fn a_core_pmu_is_set_apart_in_each_spelling() {
        for (name, on_all_cores, plain) in [
            ("cpu_core/cycles/", "cycles", "cycles"),
            ("cpu_atom/cycles/Pu", "cycles:Pu", "cycles"),
            ("cpu_core/cycles:ppp/", "cycles:ppp", "cycles"),
            ("armv8_pmuv3_1/cycles,freq=9/u", "cycles/freq=9/u", "cycles"),
            ("apple_icestorm_pmu/r8/", "r8", "r8"),
            ("cpu_core/event=1/k", "cpu/event=1/k", "cpu/event=1/"),
        ] {
            let name = EventName::new(name);
            assert!(name.core.is_some());
            assert_eq!((&*name.on_all_cores, name.plain()), (on_all_cores, plain));
        }
        for name in ["sched:sched_switch", "arm_dsu_0/cycles/", "msr/tsc/"] {
            assert_eq!(EventName::new(name).plain(), name);
        }
    }

    #[test]
    fn a_name_answers_to_its_shorter_forms() {
        let answers =
            |wanted| EventName::new("cpu_atom/cycles/u").answers_to(&EventName::new(wanted));
        assert!(
            ["cycles", "cycles:u", "cpu_atom/cycles/"]
                .into_iter()
                .all(answers)
        );
        assert!(
            !["cycles:k", "cpu_core/cycles/", "cpu_atom"]
                .into_iter()
                .any(answers)
        );
    }
}
