//! What lets an ordinary user past `perf_event_paranoid` on this kernel.

use crate::sys::procfs::kernel_setting;

/// Its number. Linux 5.8 added it, and some older kernels have it too.
const CAP_PERFMON: u32 = 38;

pub struct Policy {
    pub paranoia: i32,
    has_perfmon: bool,
}

impl Policy {
    pub fn current() -> Self {
        Self {
            paranoia: kernel_setting("perf_event_paranoid").unwrap_or(2),
            has_perfmon: kernel_setting("cap_last_cap").is_none_or(|last: u32| last >= CAP_PERFMON),
        }
    }

    /// The least capability that works. The levels above 2 are a patch of Debian and Ubuntu, which
    /// knows only `CAP_SYS_ADMIN`.
    pub fn capability(&self) -> &'static str {
        match self.has_perfmon && self.paranoia <= 2 {
            true => "CAP_PERFMON",
            false => "CAP_SYS_ADMIN",
        }
    }

    /// The same for watching a process of another user.
    pub fn capability_for_others(&self) -> &'static str {
        match self.has_perfmon {
            true => self.capability(),
            false => "CAP_SYS_PTRACE",
        }
    }

    /// How to get what the setting allows at `level`.
    pub fn remedy(&self, level: i32) -> String {
        let capability = self.capability();
        format!(
            "run as root or with {capability}, or set `sysctl kernel.perf_event_paranoid={level}`"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Policy;

    #[test]
    fn cap_perfmon_is_advised_only_where_it_helps() {
        for (paranoia, has_perfmon, own, others) in [
            (2, true, "CAP_PERFMON", "CAP_PERFMON"),
            (3, true, "CAP_SYS_ADMIN", "CAP_SYS_ADMIN"),
            (4, true, "CAP_SYS_ADMIN", "CAP_SYS_ADMIN"),
            (2, false, "CAP_SYS_ADMIN", "CAP_SYS_PTRACE"),
        ] {
            let policy = Policy {
                paranoia,
                has_perfmon,
            };
            assert!(policy.remedy(1).contains(&format!("with {own}, or")));
            assert_eq!(policy.capability_for_others(), others);
        }
    }
}
