//! The header's description of this machine and this run.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;

use super::sources::Sources;
use crate::base::{CpuSet, Name};
use crate::events::{OpenEvent, Role};
use crate::format::{ClockReference, CpuCounts, Features, Group, NumaNode, Topology, sample_bit};
use crate::sys::sysfs::Sysfs;
use crate::sys::{clock, procfs};

pub fn features(sources: &Sources, tracing_data: Option<Vec<u8>>) -> Features {
    let (uname, sysfs) = (rustix::system::uname(), Sysfs::system());
    let online = sysfs.online_cpus().unwrap_or_default();
    let present = sysfs.present_cpus().unwrap_or_default();
    let available = present
        .iter()
        .chain(online.iter())
        .max()
        .map_or(0, |last| last + 1);
    let keys = ["model name", "vendor_id", "cpu family", "model", "stepping"];
    let [cpu_description, cpu_id @ ..] = procfs::facts("/proc/cpuinfo", keys);
    let cpu_id: Option<Vec<String>> = cpu_id.into_iter().collect();
    let [memory] = procfs::facts("/proc/meminfo", ["MemTotal"]);
    Features {
        tracing_data,
        hostname: Some(uname.nodename().to_bytes().into()),
        os_release: Some(uname.release().to_bytes().into()),
        version: Some(concat!("reperf ", env!("CARGO_PKG_VERSION")).into()),
        arch: Some(uname.machine().to_bytes().into()),
        cpu_counts: Some(CpuCounts {
            available,
            online: online.len() as u32,
        }),
        cpu_description: cpu_description.map(Name::from),
        cpu_id: cpu_id.map(|parts| parts.join(",").into()),
        total_memory_kb: kilobytes(memory),
        command_line: std::env::args_os()
            .map(|word| word.as_bytes().into())
            .collect(),
        events: sources.recorded.to_vec(),
        topology: Some(topology(&sysfs, &online, available)),
        numa_nodes: numa_nodes(&sysfs, &online),
        branch_stack: sources
            .recorded
            .iter()
            .any(|event| event.attr.samples(sample_bit::BRANCH_STACK)),
        pmus: sysfs
            .pmus()
            .into_iter()
            .map(|pmu| (pmu.kind, pmu.name.into()))
            .collect(),
        groups: groups(&sources.sampled.events),
        clock_resolution_ns: sources.clock().and_then(clock::resolution),
        clock: sources.clock().and_then(|id| {
            Some(ClockReference {
                clockid: id as u32,
                wall_ns: clock::since_epoch().as_nanos() as u64,
                clock_ns: clock::now(id)?,
            })
        }),
        ..Features::default()
    }
}

fn kilobytes(text: Option<String>) -> Option<u64> {
    text?.strip_suffix(" kB")?.parse().ok()
}

/// The CPUs that share each value of `key`, as lists.
fn lists_by<K: Ord>(cpus: &CpuSet, key: impl Fn(u32) -> K) -> impl Iterator<Item = (K, Name)> {
    let mut sharing = BTreeMap::<K, Vec<u32>>::new();
    cpus.iter()
        .for_each(|cpu| sharing.entry(key(cpu)).or_default().push(cpu));
    sharing
        .into_iter()
        .map(|(key, cpus)| (key, CpuSet::from_iter(cpus).to_string().into()))
}

fn topology(sysfs: &Sysfs, online: &CpuSet, available: u32) -> Topology {
    let cpus: Vec<_> = (0..available).map(|cpu| sysfs.topology(cpu)).collect();
    let cpu_at = |cpu: u32| &cpus[cpu as usize];
    let core_of = |cpu| (cpu_at(cpu).socket, cpu_at(cpu).die, cpu_at(cpu).core);
    Topology {
        sockets: lists_by(online, |cpu| cpu_at(cpu).socket)
            .map(|(_, cpus)| cpus)
            .collect(),
        dies: lists_by(online, |cpu| (cpu_at(cpu).socket, cpu_at(cpu).die))
            .map(|(_, cpus)| cpus)
            .collect(),
        die_ids: cpus.iter().map(|cpu| cpu.die).collect(),
        cores: lists_by(online, core_of).map(|(_, cpus)| cpus).collect(),
        cpus: cpus.iter().map(|cpu| (cpu.core, cpu.socket)).collect(),
    }
}

fn numa_nodes(sysfs: &Sysfs, online: &CpuSet) -> Vec<NumaNode> {
    let node = |(number, cpus)| {
        let keys = ["MemTotal", "MemFree"].map(|key| format!("Node {number} {key}"));
        let path = format!("/sys/devices/system/node/node{number}/meminfo");
        let [total, free] = procfs::facts(&path, [&keys[0], &keys[1]]);
        Some(NumaNode {
            number,
            total_kb: kilobytes(total)?,
            free_kb: kilobytes(free)?,
            cpus,
        })
    };
    lists_by(online, |cpu| sysfs.node(cpu))
        .filter_map(node)
        .collect()
}

fn groups(events: &[OpenEvent]) -> Vec<Group> {
    let mut groups = Vec::new();
    let mut leader = 0;
    for members in events.chunk_by(|_, next| next.event.role == Role::Member) {
        if let (Role::Leader { name, .. }, 2..) = (&members[0].event.role, members.len()) {
            let name = name.as_deref().unwrap_or("{anon_group}").into();
            groups.push(Group {
                name,
                leader,
                members: members.len() as u32,
            });
        }
        leader += members.len() as u32;
    }
    groups
}
