//! Opening on imitations of Intel's and Arm's core PMUs, with the rules that their drivers apply.

use std::cell::RefCell;
use std::{fs, io};

use crate::format::{Attr, Flag, event_kind, sample_bit};
use crate::sys::event_fd::{EventFd, Subject};
use crate::sys::sysfs::Sysfs;

use super::kernel::Syscall;
use super::open::open_with;
use super::tests::open_clock;
use super::*;

const SLOTS: u64 = 0x400;
const LOADS_AUX: u64 = 0x8203;

const INTEL: &[(&str, &str)] = &[
    ("cpu/type", "4"),
    ("cpu/format/event", "config:0-7"),
    ("cpu/format/umask", "config:8-15"),
    ("cpu/format/ldlat", "config1:0-15"),
    ("cpu/events/slots", "event=0,umask=0x4"),
    ("cpu/events/topdown-retiring", "event=0,umask=0x80"),
    ("cpu/events/topdown-bad-spec", "event=0,umask=0x81"),
    ("cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
    ("cpu/events/mem-loads-aux", "event=0x3,umask=0x82"),
];

fn select(files: &[(&str, &str)], events: &str) -> Selection {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in files {
        let path = root.path().join("bus/event_source/devices").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let mut selection = Selection::default();
    selection.add(events, &Sysfs::at(root.path())).unwrap();
    selection
}

/// Two kinds of core. Both have every CPU, as the test machine may have only one.
fn select_on_arm(events: &str) -> Selection {
    let online = Sysfs::system().online_cpus().unwrap().to_string();
    let files = [
        ("armv8_a53/type", "8"),
        ("armv8_a53/cpus", &online),
        ("armv8_a72/type", "9"),
        ("armv8_a72/cpus", &online),
    ];
    select(&files, events)
}

fn open_own(selection: Selection, purpose: Purpose, syscall: Syscall) -> Result<Opened, Error> {
    open_with(selection, &Target::new(Tasks::Own, None)?, purpose, syscall)
}

fn fail<T>(errno: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(errno))
}

/// The groups that opened, in the grammar's form, with `*` after each event that takes samples.
fn shape(opened: &Opened) -> String {
    let groups = opened.events.chunk_by(|_, b| b.event.role == Role::Member);
    let name = |open: &OpenEvent| {
        assert!(!open.instances.is_empty(), "{}", open.event.name);
        let samples = open.event.attr.sample_period > 0;
        open.event.name.clone() + if samples { "*" } else { "" }
    };
    let group = |group: &[OpenEvent]| match group {
        [alone] => name(alone),
        _ => format!("{{{}}}", Vec::from_iter(group.iter().map(name)).join(",")),
    };
    Vec::from_iter(groups.map(group)).join(" ")
}

/// As Sapphire Rapids does, with room for groups of four. `fields` are what samples hold.
fn open_on_intel(events: &str, fields: Option<u64>) -> Result<String, Error> {
    // The attrs of each group, by its leader's id.
    let groups = RefCell::new(Vec::<(u64, Attr)>::new());
    let syscall = |attr: &Attr, subject: Subject, cpu: Option<u32>, leader: Option<&EventFd>| {
        let (mut groups, id) = (groups.borrow_mut(), leader.map(|fd| fd.id().unwrap()));
        let earlier = groups.iter().filter(|member| Some(member.0) == id);
        let earlier: Vec<_> = earlier.map(|member| &member.1).collect();
        let has = |config| earlier.iter().any(|other| other.config == config);
        let is_metric = attr.config & !0x700 == 0x8000;
        let has_slots =
            (earlier.first()).is_some_and(|it| (it.config, it.sample_period) == (SLOTS, 0));
        if is_metric && (!has_slots || attr.sample_period > 0 || has(attr.config))
            || attr.precise_ip() > 0 && attr.sample_period == 0
            || earlier.len() == 4
        {
            return fail(libc::EINVAL);
        }
        if attr.config == 0x1cd && attr.samples(sample_bit::DATA_SRC) && !has(LOADS_AUX) {
            return fail(libc::ENODATA);
        }
        let fd = open_clock(attr, subject, cpu, leader)?;
        groups.push((id.unwrap_or(fd.id()?), attr.clone()));
        Ok(fd)
    };
    let mut selection = select(INTEL, events);
    for event in &mut selection.events {
        event.attr.sample_type |= fields.unwrap_or(0);
        event.attr.sample_period = fields.map_or(0, |_| 1000);
    }
    let purpose = fields.map_or(Purpose::Counting, |_| Purpose::Sampling);
    open_own(selection, purpose, &syscall).map(|opened| shape(&opened))
}

#[test]
#[rustfmt::skip]
fn top_down_metrics_are_counted_behind_slots() {
    for (events, expected) in [
        ("topdown-retiring:u", "{slots:u,topdown-retiring:u}"),
        ("r8000,cycles,slots,topdown-bad-spec", "{slots,r8000,topdown-bad-spec} cycles"),
        ("{cycles,topdown-retiring,slots}", "{slots,cycles,topdown-retiring}"),
        ("slots,{cycles,r8100}", "slots {slots,cycles,r8100}"),
        ("r8000,r8000", "{slots,r8000} {slots,r8000}"),
        ("{r1,r8000,r2,r8100}:W", "{slots,r8000,r8100} r1 r2"),
    ] {
        assert_eq!(open_on_intel(events, None).unwrap(), expected);
    }
}

#[test]
fn top_down_metrics_are_recorded_only_in_another_events_samples() {
    for events in ["{cycles,r8000}:S", "{slots,r8000,cycles}:S"] {
        let shape = open_on_intel(events, Some(0)).unwrap();
        assert!(shape.starts_with("{slots,") && shape.contains("cycles*"));
        assert_eq!(shape.matches('*').count(), 1, "{shape}");
    }
    assert_eq!(open_on_intel("slots", Some(0)).unwrap(), "slots*");
    for events in ["topdown-retiring", "{cycles,r8000}", "{slots,r8000}:S"] {
        let error = open_on_intel(events, Some(0)).unwrap_err();
        assert!(error.to_string().contains("cannot take samples"), "{error}");
    }
}

#[test]
#[rustfmt::skip]
fn loads_with_a_data_source_follow_their_auxiliary_event() {
    for (events, expected) in [
        ("cpu/mem-loads,ldlat=30/pp", "{mem-loads-aux,cpu/mem-loads,ldlat=30/pp*}"),
        ("{cycles,mem-loads}", "{cycles*,mem-loads-aux,mem-loads*}"),
        ("mem-loads,mem-loads-aux", "{mem-loads-aux*,mem-loads*}"),
        ("{mem-loads-aux,mem-loads:p}:S", "{mem-loads-aux,mem-loads:p*}"),
    ] {
        assert_eq!(open_on_intel(events, Some(sample_bit::DATA_SRC)).unwrap(), expected);
    }
    assert_eq!(open_on_intel("mem-loads", Some(0)).unwrap(), "mem-loads*");
}

#[test]
fn an_added_leader_repeats_no_mmap_records() {
    let mut events = select(INTEL, "{cycles,r8000}:S").events;
    events[0].attr.set(Flag::Mmap, true);
    let group = leaders::regroup(&events, Purpose::Sampling).concat();
    let tracks = group.iter().map(|event| event.attr.has(Flag::Mmap));
    assert!(tracks.eq([false, true, false]));
}

#[test]
fn older_cpus_get_no_helpers() {
    let selection = select(&INTEL[..1], "r8000,r1cd");
    assert!(selection.events.iter().all(|event| event.needs.is_none()));
}

#[test]
fn without_the_extended_type_cpus_select_the_pmu() {
    for purpose in [Purpose::Counting, Purpose::Sampling] {
        for is_old in [true, false] {
            let syscall =
                |attr: &Attr, subject: Subject, cpu, leader: Option<&EventFd>| match is_old
                    && attr.extended_type().is_some()
                {
                    true => fail(libc::ENOENT),
                    false => open_clock(attr, subject, cpu, leader),
                };
            let opened = open_own(select_on_arm("{cycles,r8}"), purpose, &syscall).unwrap();
            let groups = "{armv8_a53/cycles/,armv8_a53/r8/} {armv8_a72/cycles/,armv8_a72/r8/}";
            assert_eq!(shape(&opened), groups);
            let pmu = opened.events[2].event.attr.extended_type();
            assert_eq!(pmu, (!is_old).then_some(9));
            let has_cpu = is_old || purpose == Purpose::Sampling;
            let mut instances = opened.events.iter().flat_map(|open| &open.instances);
            assert!(instances.all(|instance| instance.cpu.is_some() == has_cpu));
        }
    }
}

#[test]
fn one_clock_stands_in_for_the_cycles_of_all_kinds_of_core() {
    let no_pmu = |attr: &Attr, subject: Subject, cpu, leader: Option<&EventFd>| match attr.kind {
        event_kind::SOFTWARE => open_clock(attr, subject, cpu, leader),
        _ => fail(libc::ENOENT),
    };
    let mut selection = select_on_arm("cycles");
    let online = Sysfs::system().online_cpus().unwrap();
    selection.events[0].cpus = Cpus::Only(online.iter().take(1).collect());
    selection.events[1].cpus = Cpus::Only(online.iter().skip(1).collect());
    let opened = open_own(selection, Purpose::Sampling, &no_pmu).unwrap();
    assert_eq!(shape(&opened), "cpu-clock");
    assert_eq!(opened.events[0].instances.len(), online.len());
}

#[test]
fn an_ordinary_users_weak_group_falls_back_on_a_hybrid_cpu() {
    // A member of this never runs.
    let stopped = |cpu| {
        let mut attr = Event::dummy().attr;
        attr.set(Flag::Disabled, true);
        EventFd::open(&attr, Subject::Thread(0), cpu, None)
    };
    let held = RefCell::new(Vec::new());
    let syscall = |attr: &Attr, subject: Subject, cpu, _: Option<&EventFd>| {
        if !matches!(subject, Subject::Thread(_)) {
            return fail(libc::EACCES);
        }
        if attr.precise_ip() > 0 && attr.sample_period == 0 {
            return fail(libc::EINVAL);
        }
        let mut held = held.borrow_mut();
        held.push(stopped(cpu)?);
        open_clock(attr, subject, cpu, held.last())
    };
    let mut selection = select_on_arm("{armv8_a72/r1/p,armv8_a72/r2/}:W");
    selection.events[0].attr.sample_period = 1000;
    let allowed = || rustix::thread::sched_getaffinity(None).unwrap();
    let before = allowed();
    let opened = open_own(selection, Purpose::Sampling, &syscall).unwrap();
    assert_eq!(shape(&opened), "armv8_a72/r1/p* armv8_a72/r2/");
    assert!(allowed() == before);
}
