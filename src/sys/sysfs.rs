//! CPUs, PMUs and tracepoints, as the kernel describes them under `/sys`.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use super::private_mount;
use crate::base::CpuSet;

const DEVICES: &str = "bus/event_source/devices";

/// A sysfs tree.
#[derive(Clone, Debug)]
pub struct Sysfs(PathBuf);

/// Where a CPU sits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topology {
    pub socket: u32,
    pub die: u32,
    pub core: u32,
}

impl Sysfs {
    /// `/sys`, or what `SYSFS_PATH` names, as in perf.
    pub fn system() -> Self {
        Self::at(std::env::var_os("SYSFS_PATH").unwrap_or("/sys".into()))
    }

    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self(root.into())
    }

    pub fn online_cpus(&self) -> io::Result<CpuSet> {
        self.cpu_list("online")
    }

    pub fn present_cpus(&self) -> io::Result<CpuSet> {
        self.cpu_list("present")
    }

    fn cpu_list(&self, name: &str) -> io::Result<CpuSet> {
        let path = self.0.join("devices/system/cpu").join(name);
        let list = fs::read_to_string(&path).map_err(|cause| {
            let message = format!("cannot read {}: {cause}; is sysfs mounted?", path.display());
            io::Error::new(cause.kind(), message)
        })?;
        list.parse().map_err(io::Error::other)
    }

    /// Levels that the kernel does not describe are zero.
    pub fn topology(&self, cpu: u32) -> Topology {
        let dir = self.0.join(format!("devices/system/cpu/cpu{cpu}/topology"));
        let level = |name| parsed(&dir.join(name)).unwrap_or(0);
        Topology {
            socket: level("physical_package_id"),
            die: level("die_id"),
            core: level("core_id"),
        }
    }

    /// The NUMA node of a CPU.
    pub fn node(&self, cpu: u32) -> u32 {
        let links = names_in(&self.0.join(format!("devices/system/cpu/cpu{cpu}")));
        let node = |link: &String| link.strip_prefix("node")?.parse().ok();
        links.iter().find_map(node).unwrap_or(0)
    }

    /// The CPUs that share a core with `cpu`, a cache, a die, a socket and so on, smallest set first.
    pub fn neighbours(&self, cpu: u32) -> Vec<CpuSet> {
        let dir = self.0.join(format!("devices/system/cpu/cpu{cpu}"));
        let lists = [
            "topology/thread_siblings_list",
            "topology/cluster_cpus_list",
            "cache/index2/shared_cpu_list",
            "cache/index3/shared_cpu_list",
            "topology/die_cpus_list",
            &format!("node{}/cpulist", self.node(cpu)),
            "topology/core_siblings_list",
        ];
        let mut sets = vec![CpuSet::from_iter([cpu])];
        sets.extend(lists.iter().filter_map(|list| parsed(&dir.join(list))));
        sets.sort_by_key(CpuSet::len);
        sets
    }

    /// Every PMU, by name.
    pub fn pmus(&self) -> Vec<Pmu> {
        self.pmus_where(|_| true)
    }

    /// The PMUs of the CPU cores: none in most virtual machines, several on a hybrid CPU.
    pub fn core_pmus(&self) -> Vec<Pmu> {
        self.pmus_where(is_core)
    }

    fn pmus_where(&self, wanted: fn(&Path) -> bool) -> Vec<Pmu> {
        let devices = self.0.join(DEVICES);
        let pmu = |name: String| {
            let dir = Some(devices.join(&name)).filter(|dir| wanted(dir))?;
            let kind = parsed(&dir.join("type"))?;
            Some(Pmu { name, kind, dir })
        };
        names_in(&devices).into_iter().filter_map(pmu).collect()
    }

    /// Mounts it privately if need be. Fails with `NotFound` if it is not mounted and cannot be.
    pub fn tracefs(&self) -> io::Result<Tracefs> {
        let mounted = mount_points(|kind, _| kind == "tracefs");
        let dirs = std::iter::once(self.0.join("kernel/tracing"))
            .chain(mounted.iter().cloned())
            .chain(std::iter::once_with(private_mount::tracefs).flatten())
            // Last, because a look into it makes the kernel mount tracefs there for everyone.
            .chain([self.0.join("kernel/debug/tracing")]);
        let mut failure = ErrorKind::NotFound;
        for dir in dirs {
            match fs::metadata(dir.join("events")) {
                Ok(_) => return Ok(Tracefs(dir)),
                Err(cause) if mounted.contains(&dir) => failure = cause.kind(),
                Err(_) => {}
            }
        }
        Err(failure.into())
    }
}

/// The root of the cgroup hierarchy that events follow.
pub fn cgroup_root() -> Option<PathBuf> {
    let legacy = |kind: &str, options: &str| {
        kind == "cgroup" && options.split(',').any(|option| option == "perf_event")
    };
    let unified = mount_points(|kind, _| kind == "cgroup2");
    mount_points(legacy).into_iter().chain(unified).next()
}

fn mount_points(wanted: impl Fn(&str, &str) -> bool) -> Vec<PathBuf> {
    let table = fs::read("/proc/mounts").unwrap_or_default();
    let point = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, point, kind, options, ..] if wanted(kind, options) => {
            Some(point.replace("\\040", " ").into())
        }
        _ => None,
    };
    let table = String::from_utf8_lossy(&table);
    table.lines().filter_map(point).collect()
}

/// A source of events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pmu {
    pub name: String,
    /// The attr type that selects it.
    pub kind: u32,
    dir: PathBuf,
}

/// An event that a PMU names.
#[derive(Clone, Debug, PartialEq)]
pub struct Alias {
    /// As in `event=0x3c,umask=1`.
    pub terms: String,
    pub scale: Option<f64>,
    pub unit: Option<String>,
    /// The value is a level, not a running total.
    pub snapshot: bool,
}

fn is_core(pmu_dir: &Path) -> bool {
    pmu_dir.ends_with("cpu") || pmu_dir.join("cpus").exists()
}

impl Pmu {
    pub fn is_core(&self) -> bool {
        is_core(&self.dir)
    }

    /// The CPUs that have this core PMU.
    pub fn cpus(&self) -> Option<CpuSet> {
        parsed(&self.dir.join("cpus"))
    }

    /// For a PMU that several CPUs share, the ones through which it is read.
    pub fn cpumask(&self) -> Option<CpuSet> {
        parsed(&self.dir.join("cpumask"))
    }

    /// The CPUs that share this PMU, if it says so.
    pub fn associated_cpus(&self) -> Option<CpuSet> {
        parsed(&self.dir.join("associated_cpus"))
    }

    /// Whether it writes a trace to an AUX area, in place of samples. Only its name tells.
    pub fn is_hardware_trace(&self) -> bool {
        let names = ["intel_pt", "intel_bts", "cs_etm", "arm_spe", "hisi_ptt"];
        names.iter().any(|name| self.name.starts_with(name))
    }

    /// The bits that a term sets, as in `config:0-7,32-35`.
    pub fn format(&self, term: &str) -> Option<String> {
        parsed(&self.dir.join("format").join(term))
    }

    pub fn format_names(&self) -> Vec<String> {
        names_in(&self.dir.join("format"))
    }

    /// Finds an alias in any case.
    pub fn alias(&self, name: &str) -> Option<Alias> {
        let events = self.dir.join("events");
        let name = if events.join(name).is_file() {
            name.to_owned()
        } else {
            let mut names = self.alias_names().into_iter();
            names.find(|alias| alias.eq_ignore_ascii_case(name))?
        };
        let detail = |suffix| events.join(format!("{name}.{suffix}"));
        Some(Alias {
            terms: parsed(&events.join(&name))?,
            scale: parsed(&detail("scale")).filter(|scale: &f64| scale.is_finite()),
            unit: parsed(&detail("unit")),
            snapshot: parsed(&detail("snapshot")) == Some(1),
        })
    }

    pub fn alias_names(&self) -> Vec<String> {
        let details = [".scale", ".unit", ".snapshot", ".per-pkg"];
        let mut names = names_in(&self.dir.join("events"));
        names.retain(|name| !details.iter().any(|suffix| name.ends_with(suffix)));
        names
    }
}

/// A mounted tracefs.
#[derive(Clone, Debug)]
pub struct Tracefs(PathBuf);

impl Tracefs {
    pub fn systems(&self) -> Vec<String> {
        names_in(&self.0.join("events"))
    }

    /// The tracepoints of a system that can be opened as events.
    pub fn tracepoints(&self, system: &str) -> Vec<String> {
        let dir = self.0.join("events").join(system);
        let mut names = names_in(&dir);
        names.retain(|name| dir.join(name).join("id").exists());
        names
    }

    /// The attr config that selects a tracepoint.
    pub fn id(&self, system: &str, name: &str) -> io::Result<u64> {
        let text = self.read(&format!("events/{system}/{name}/id"))?;
        let text = String::from_utf8_lossy(&text);
        text.trim().parse().map_err(io::Error::other)
    }

    pub fn read(&self, file: &str) -> io::Result<Vec<u8>> {
        // The header files end after one read, so the first must be large.
        let mut bytes = Vec::with_capacity(8 << 10);
        fs::File::open(self.0.join(file))?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

fn parsed<T: std::str::FromStr>(path: &Path) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn names_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}
