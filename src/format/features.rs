//! The optional sections that describe the machine and the run.

use super::attr::Attr;
use super::build_ids::BuildIdEntry;
use super::bytes::{Endian, Malformed, Reader, Writer, until_nul};
use super::event_table::EventDescription;
use crate::base::Name;

macro_rules! feature_numbers {
    ($($name:ident = $number:literal,)*) => {
        /// The numbers of the features.
        pub mod feature {
            $(pub const $name: u8 = $number;)*

            pub const NAMED: &[(u8, &str)] = &[$(($number, stringify!($name)),)*];
        }
    };
}

feature_numbers! {
    TRACING_DATA = 1, BUILD_ID = 2, HOSTNAME = 3, OSRELEASE = 4, VERSION = 5, ARCH = 6, NRCPUS = 7,
    CPUDESC = 8, CPUID = 9, TOTAL_MEM = 10, CMDLINE = 11, EVENT_DESC = 12, CPU_TOPOLOGY = 13,
    NUMA_TOPOLOGY = 14, BRANCH_STACK = 15, PMU_MAPPINGS = 16, GROUP_DESC = 17, AUXTRACE = 18,
    STAT = 19, CACHE = 20, SAMPLE_TIME = 21, MEM_TOPOLOGY = 22, CLOCKID = 23, DIR_FORMAT = 24,
    BPF_PROG_INFO = 25, BPF_BTF = 26, COMPRESSED = 27, CPU_PMU_CAPS = 28, CLOCK_DATA = 29,
    HYBRID_TOPOLOGY = 30, PMU_CAPS = 31,
}

/// A feature that is `None`, empty or false is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub tracing_data: Option<Vec<u8>>,
    pub build_ids: Vec<BuildIdEntry>,
    pub hostname: Option<Name>,
    pub os_release: Option<Name>,
    pub version: Option<Name>,
    pub arch: Option<Name>,
    pub cpu_counts: Option<CpuCounts>,
    pub cpu_description: Option<Name>,
    pub cpu_id: Option<Name>,
    pub total_memory_kb: Option<u64>,
    pub command_line: Vec<Name>,
    pub events: Vec<EventDescription>,
    pub topology: Option<Topology>,
    pub numa_nodes: Vec<NumaNode>,
    pub branch_stack: bool,
    /// Each PMU's type and name.
    pub pmus: Vec<(u32, Name)>,
    pub groups: Vec<Group>,
    /// The times of the first and last samples.
    pub sample_times: Option<(u64, u64)>,
    pub clock_resolution_ns: Option<u64>,
    /// The version of a `--threads` directory.
    pub directory: Option<u64>,
    pub compression: Option<Compression>,
    pub clock: Option<ClockReference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuCounts {
    pub available: u32,
    pub online: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// One CPU list for each socket.
    pub sockets: Vec<Name>,
    /// One CPU list for each core.
    pub cores: Vec<Name>,
    /// The core and socket ids of each available CPU. Old files have none.
    pub cpus: Vec<(u32, u32)>,
    /// One CPU list for each die, and the die id of each available CPU. Old files have neither.
    pub dies: Vec<Name>,
    pub die_ids: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NumaNode {
    pub number: u32,
    pub total_kb: u64,
    pub free_kb: u64,
    pub cpus: Name,
}

/// `members` consecutive events, starting with the one at index `leader`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// `{anon_group}` if it has none.
    pub name: Name,
    pub leader: u32,
    pub members: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    pub level: u32,
    pub ratio: u32,
    /// The most that one record expands to: a multiple of 4096.
    pub mmap_len: u32,
}

/// One instant on both the wall clock and the samples' clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockReference {
    pub clockid: u32,
    pub wall_ns: u64,
    pub clock_ns: u64,
}

impl Group {
    /// The name that the user gave it.
    pub fn title(&self) -> Option<&Name> {
        (self.name.as_bytes() != b"{anon_group}").then_some(&self.name)
    }
}

const ZSTD: u32 = 1;

fn string(r: &mut Reader) -> Result<Name, Malformed> {
    let len = r.u32()?;
    Ok(until_nul(r.take(len as usize)?).into())
}

/// Grows as items are read, so a false count costs nothing.
fn repeat<T>(
    count: u32,
    mut item: impl FnMut() -> Result<T, Malformed>,
) -> Result<Vec<T>, Malformed> {
    (0..count).map(|_| item()).collect()
}

fn list<T>(
    r: &mut Reader,
    item: fn(&mut Reader) -> Result<T, Malformed>,
) -> Result<Vec<T>, Malformed> {
    repeat(r.u32()?, || item(r))
}

fn put_string(w: &mut Writer, text: &Name) {
    w.u32((text.len() + 1).next_multiple_of(64) as u32)
        .padded_string(text, 64);
}

fn put_list<T>(w: &mut Writer, items: &[T], mut put: impl FnMut(&mut Writer, &T)) {
    w.u32(items.len() as u32);
    items.iter().for_each(|item| put(w, item));
}

impl Features {
    /// Takes in one feature. Unknown and empty ones are skipped.
    pub fn decode(&mut self, number: u8, payload: &[u8], endian: Endian) -> Result<(), Malformed> {
        let r = &mut Reader::new(payload, endian);
        match number {
            feature::BRANCH_STACK => self.branch_stack = true,
            _ if payload.is_empty() => {}
            feature::TRACING_DATA => self.tracing_data = Some(payload.to_vec()),
            feature::BUILD_ID => BuildIdEntry::decode_table(r, &mut self.build_ids)?,
            feature::HOSTNAME => self.hostname = Some(string(r)?),
            feature::OSRELEASE => self.os_release = Some(string(r)?),
            feature::VERSION => self.version = Some(string(r)?),
            feature::ARCH => self.arch = Some(string(r)?),
            feature::NRCPUS => {
                self.cpu_counts = Some(CpuCounts {
                    available: r.u32()?,
                    online: r.u32()?,
                })
            }
            feature::CPUDESC => self.cpu_description = Some(string(r)?),
            feature::CPUID => self.cpu_id = Some(string(r)?),
            feature::TOTAL_MEM => self.total_memory_kb = Some(r.u64()?),
            feature::CMDLINE => self.command_line = list(r, string)?,
            feature::EVENT_DESC => self.events = decode_events(r)?,
            feature::CPU_TOPOLOGY => {
                let (sockets, cores) = (list(r, string)?, list(r, string)?);
                let count = self.cpu_counts.map_or(0, |counts| counts.available);
                let cpus = repeat(count, || Ok((r.u32()?, r.u32()?))).unwrap_or_default();
                let dies = list(r, string).unwrap_or_default();
                let die_ids = repeat(count, || r.u32()).unwrap_or_default();
                self.topology = Some(Topology {
                    sockets,
                    cores,
                    cpus,
                    dies,
                    die_ids,
                });
            }
            feature::NUMA_TOPOLOGY => {
                self.numa_nodes = list(r, |r| {
                    let (number, total_kb, free_kb) = (r.u32()?, r.u64()?, r.u64()?);
                    Ok(NumaNode {
                        number,
                        total_kb,
                        free_kb,
                        cpus: string(r)?,
                    })
                })?;
            }
            feature::PMU_MAPPINGS => self.pmus = list(r, |r| Ok((r.u32()?, string(r)?)))?,
            feature::GROUP_DESC => self.groups = decode_groups(r)?,
            feature::SAMPLE_TIME => self.sample_times = Some((r.u64()?, r.u64()?)),
            feature::CLOCKID => self.clock_resolution_ns = Some(r.u64()?),
            feature::DIR_FORMAT => self.directory = Some(r.u64()?),
            feature::COMPRESSED => {
                let (_version, _method) = (r.u32()?, r.u32()?);
                self.compression = Some(Compression {
                    level: r.u32()?,
                    ratio: r.u32()?,
                    mmap_len: r.u32()?,
                });
            }
            feature::CLOCK_DATA => {
                let (_version, clockid) = (r.u32()?, r.u32()?);
                self.clock = Some(ClockReference {
                    clockid,
                    wall_ns: r.u64()?,
                    clock_ns: r.u64()?,
                });
            }
            _ => {}
        }
        Ok(())
    }

    /// The number and payload of each feature that is present, ascending.
    pub fn encode(&self, endian: Endian) -> Vec<(u8, Vec<u8>)> {
        let section = |&(number, _): &(u8, &str)| {
            let mut payload = Vec::new();
            self.encode_one(number, &mut Writer::new(&mut payload, endian))?;
            Some((number, payload))
        };
        feature::NAMED.iter().filter_map(section).collect()
    }

    fn encode_one(&self, number: u8, w: &mut Writer) -> Option<()> {
        fn any<T>(items: &[T]) -> Option<&[T]> {
            (!items.is_empty()).then_some(items)
        }
        let mut text = |text: &Option<Name>| {
            text.as_ref()
                .filter(|text| !text.is_empty())
                .map(|text| put_string(w, text))
        };
        match number {
            feature::HOSTNAME => text(&self.hostname)?,
            feature::OSRELEASE => text(&self.os_release)?,
            feature::VERSION => text(&self.version)?,
            feature::ARCH => text(&self.arch)?,
            feature::CPUDESC => text(&self.cpu_description)?,
            feature::CPUID => text(&self.cpu_id)?,
            feature::TRACING_DATA => _ = w.bytes(self.tracing_data.as_ref()?),
            feature::BUILD_ID => BuildIdEntry::encode_table(any(&self.build_ids)?, w),
            feature::NRCPUS => {
                _ = w
                    .u32(self.cpu_counts?.available)
                    .u32(self.cpu_counts?.online)
            }
            feature::TOTAL_MEM => _ = w.u64(self.total_memory_kb?),
            feature::CMDLINE => put_list(w, any(&self.command_line)?, put_string),
            feature::EVENT_DESC => encode_events(any(&self.events)?, w),
            feature::CPU_TOPOLOGY => {
                let topology = self.topology.as_ref()?;
                put_list(w, &topology.sockets, put_string);
                put_list(w, &topology.cores, put_string);
                topology
                    .cpus
                    .iter()
                    .fold(&mut *w, |w, &(core, socket)| w.u32(core).u32(socket));
                // In a pipe these are not optional: perf would take the record's padding for them.
                if !topology.die_ids.is_empty() {
                    put_list(w, &topology.dies, put_string);
                    topology.die_ids.iter().fold(w, |w, &die| w.u32(die));
                }
            }
            feature::NUMA_TOPOLOGY => put_list(w, any(&self.numa_nodes)?, |w, node| {
                put_string(
                    w.u32(node.number).u64(node.total_kb).u64(node.free_kb),
                    &node.cpus,
                );
            }),
            feature::BRANCH_STACK => self.branch_stack.then_some(())?,
            feature::PMU_MAPPINGS => {
                put_list(w, any(&self.pmus)?, |w, (kind, name)| {
                    put_string(w.u32(*kind), name)
                });
            }
            feature::GROUP_DESC => put_list(w, any(&self.groups)?, |w, group| {
                put_string(w, &group.name);
                w.u32(group.leader).u32(group.members);
            }),
            feature::SAMPLE_TIME => _ = w.u64(self.sample_times?.0).u64(self.sample_times?.1),
            feature::CLOCKID => _ = w.u64(self.clock_resolution_ns?),
            feature::DIR_FORMAT => _ = w.u64(self.directory?),
            feature::COMPRESSED => {
                let Compression {
                    level,
                    ratio,
                    mmap_len,
                } = self.compression?;
                w.u32(0).u32(ZSTD).u32(level).u32(ratio).u32(mmap_len);
            }
            feature::CLOCK_DATA => {
                let ClockReference {
                    clockid,
                    wall_ns,
                    clock_ns,
                } = self.clock?;
                w.u32(1).u32(clockid).u64(wall_ns).u64(clock_ns);
            }
            _ => return None,
        }
        Some(())
    }
}

fn decode_groups(r: &mut Reader) -> Result<Vec<Group>, Malformed> {
    let groups = list(r, |r| {
        Ok(Group {
            name: string(r)?,
            leader: r.u32()?,
            members: r.u32()?,
        })
    })?;
    // Groups that overlapped could each list all the events.
    let precedes = |a: &Group, b: &Group| a.leader.saturating_add(a.members.max(1)) <= b.leader;
    groups
        .is_sorted_by(precedes)
        .then_some(groups)
        .ok_or(Malformed)
}

fn decode_events(r: &mut Reader) -> Result<Vec<EventDescription>, Malformed> {
    let (count, attr_size) = (r.u32()?, r.u32()? as usize);
    if attr_size < Attr::OLDEST_SIZE {
        return Err(Malformed);
    }
    repeat(count, || {
        let attr = Attr::decode(r.take(attr_size)?, r.endian());
        let (id_count, name) = (r.u32()?, string(r)?);
        let ids = r.words(id_count.into())?.iter().collect();
        Ok(EventDescription {
            attr,
            ids,
            name: (!name.is_empty()).then_some(name),
        })
    })
}

fn encode_events(events: &[EventDescription], w: &mut Writer) {
    let size = Attr::size_for(events.iter().map(|event| &event.attr));
    w.u32(events.len() as u32).u32(size as u32);
    for event in events {
        event.attr.encode(size, w);
        put_string(
            w.u32(event.ids.len() as u32),
            &event.name.clone().unwrap_or_default(),
        );
        event.ids.iter().fold(&mut *w, |w, &id| w.u64(id));
    }
}
