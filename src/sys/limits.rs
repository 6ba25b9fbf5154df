//! Resource limits that we raise for ourselves, and not for the workload.

use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// What this process started with.
#[derive(Clone, Copy)]
pub struct Inherited {
    files: Rlimit,
    locked_memory: Rlimit,
}

static INHERITED: LazyLock<Inherited> = LazyLock::new(|| Inherited {
    files: getrlimit(Resource::Nofile),
    locked_memory: getrlimit(Resource::Memlock),
});

impl Inherited {
    pub fn get() -> Self {
        *INHERITED
    }

    /// Allocates nothing, so a forked process may call it.
    pub fn restore(self) {
        let _ = setrlimit(Resource::Nofile, self.files);
        let _ = setrlimit(Resource::Memlock, self.locked_memory);
    }
}

/// Raises the soft limit on open files to the hard one, and returns it.
pub fn raise_open_file_limit() -> u64 {
    let inherited = INHERITED.files;
    let raised = Rlimit {
        current: inherited.maximum,
        ..inherited
    };
    let limit = setrlimit(Resource::Nofile, raised).map_or(inherited, |()| raised);
    limit.current.unwrap_or(u64::MAX)
}

/// Lifts the limit on locked memory, if we have the right. Returns whether that changed it.
pub fn lift_locked_memory_limit() -> bool {
    LazyLock::force(&INHERITED);
    let none = Rlimit {
        current: None,
        maximum: None,
    };
    getrlimit(Resource::Memlock) != none && setrlimit(Resource::Memlock, none).is_ok()
}
