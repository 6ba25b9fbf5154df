//! Opening, on imitations of kernels and PMUs that the test machine may lack.

use std::io;

use crate::format::{Attr, Flag, event_kind, read_bit, sample_bit};
use crate::sys::event_fd::{EventFd, Subject};

use super::generic::software;
use super::open::open_with;
use super::*;

/// Opens on this thread. `refuse` sees each attr, and whether it joins a group; hardware events
/// that it lets through are opened as task clocks.
fn open_on(
    events: &str,
    purpose: Purpose,
    adjust: impl Fn(&mut Attr),
    refuse: impl Fn(&Attr, bool) -> Option<i32>,
) -> Result<Opened, Error> {
    let mut selection = Selection::default();
    selection.add(events, &crate::sys::sysfs::Sysfs::at("/no/pmus"))?;
    selection
        .events
        .iter_mut()
        .for_each(|e| adjust(&mut e.attr));
    let syscall = |attr: &Attr, subject: Subject, cpu: Option<u32>, leader: Option<&EventFd>| {
        if let Some(errno) = refuse(attr, leader.is_some()) {
            return Err(io::Error::from_raw_os_error(errno));
        }
        open_clock(attr, subject, cpu, leader)
    };
    open_with(
        selection,
        &Target::new(Tasks::Own, None)?,
        purpose,
        &syscall,
    )
}

/// Opens a task clock in place of any event.
pub(super) fn open_clock(
    attr: &Attr,
    subject: Subject,
    cpu: Option<u32>,
    leader: Option<&EventFd>,
) -> io::Result<EventFd> {
    let mut real = Attr {
        kind: event_kind::SOFTWARE,
        config: software::TASK_CLOCK,
        read_format: attr.read_format & !read_bit::LOST,
        ..Attr::default()
    };
    real.set(Flag::ExcludeKernel, true);
    EventFd::open(&real, subject, cpu, leader)
}

fn names(opened: &Opened) -> Vec<&str> {
    let counted = opened.events.iter().filter(|e| !e.instances.is_empty());
    counted.map(|open| open.event.name.as_str()).collect()
}

fn no_pmu(attr: &Attr, _: bool) -> Option<i32> {
    (attr.kind != event_kind::SOFTWARE).then_some(libc::ENOENT)
}

#[test]
fn cycles_become_the_cpu_clock_only_when_sampling() {
    let opened = open_on("cycles:Pu", Purpose::Sampling, |_| {}, no_pmu).unwrap();
    assert_eq!(names(&opened), ["cpu-clock:u"]);
    assert_eq!(opened.notices.len(), 1);
    let opened = open_on("cycles,cs", Purpose::Counting, |_| {}, no_pmu).unwrap();
    assert_eq!((opened.events.len(), names(&opened)), (2, vec!["cs"]));
    assert!(open_on("branches", Purpose::Sampling, |_| {}, no_pmu).is_err());
    assert!(open_on("{branches}:W", Purpose::Sampling, |_| {}, no_pmu).is_err());
}

#[test]
fn precision_steps_down_only_under_p_max() {
    let one_level = |attr: &Attr, _| (attr.precise_ip() > 1).then_some(libc::EOPNOTSUPP);
    let opened = open_on("branches:P", Purpose::Sampling, |_| {}, one_level).unwrap();
    assert_eq!(opened.events[0].event.attr.precise_ip(), 1);
    assert!(open_on("branches:pp", Purpose::Sampling, |_| {}, one_level).is_err());
}

#[test]
fn an_ordinary_user_gives_up_the_kernel_unless_it_was_asked_for() {
    let with_stacks = |attr: &mut Attr| attr.sample_type |= sample_bit::CALLCHAIN;
    let paranoid =
        |attr: &Attr, _| (!attr.has(Flag::ExcludeCallchainKernel)).then_some(libc::EACCES);
    let events = "cycles:P,faults/period=9/,cpu-clock,task-clock:u";
    let opened = open_on(events, Purpose::Sampling, with_stacks, paranoid).unwrap();
    let expected = [
        "cycles:Pu",
        "faults/period=9/u",
        "cpu-clock:u",
        "task-clock:u",
    ];
    assert_eq!(names(&opened), expected);
    assert!(matches!(&opened.notices[..], [line] if line.contains("kernel time is unseen")));
    let error = open_on("cycles:k", Purpose::Sampling, with_stacks, paranoid).unwrap_err();
    assert!(error.to_string().contains("perf_event_paranoid"), "{error}");
}

#[test]
fn an_old_kernel_loses_only_what_it_lacks() {
    let modern = |attr: &mut Attr| {
        attr.read_format |= read_bit::LOST;
        attr.set(Flag::BuildId, true);
        attr.set(Flag::Ksymbol, true);
    };
    for (knows_ksymbol, kept) in [(true, true), (false, false)] {
        let old = |attr: &Attr, _| {
            let too_new = attr.has(Flag::BuildId) || attr.has(Flag::Ksymbol) && !knows_ksymbol;
            (too_new || attr.read_format & read_bit::LOST != 0).then_some(libc::EINVAL)
        };
        let opened = open_on("cycles:P", Purpose::Sampling, modern, old).unwrap();
        let attr = &opened.events[0].event.attr;
        assert_eq!((attr.has(Flag::Ksymbol), attr.precise_ip()), (kept, 3));
    }
}

#[test]
fn a_group_that_does_not_fit_fails_unless_it_is_weak() {
    let one_counter = |_: &Attr, joins: bool| joins.then_some(libc::EINVAL);
    for purpose in [Purpose::Counting, Purpose::Sampling] {
        let error = open_on("{r1,r2,r3}", purpose, |_| {}, one_counter).unwrap_err();
        assert!(matches!(error, Error::GroupMisfit { .. }), "{error}");
        let opened = open_on("{r1,r2,r3}:W", purpose, |_| {}, one_counter).unwrap();
        assert_eq!(names(&opened), ["r1", "r2", "r3"]);
        assert!(opened.events.iter().all(|e| e.event.role == Role::Alone));
        assert!(opened.details.iter().any(|line| line.contains("r1/3")));
    }
}

#[test]
fn a_weak_group_that_works_stays_whole() {
    let opened = open_on("{r1,r2}:W", Purpose::Counting, |_| {}, |_, _| None).unwrap();
    assert_eq!(opened.events[1].event.role, Role::Member);
}

#[test]
fn only_the_leader_of_a_read_group_samples() {
    let rate = |attr: &mut Attr| attr.sample_period = 100;
    let periods = |events| {
        let opened = open_on(events, Purpose::Sampling, rate, no_pmu).unwrap();
        let attrs = opened.events.iter().map(|open| &open.event.attr);
        let settings = attrs.map(|a| (a.sample_period, a.read_format & read_bit::GROUP != 0));
        settings.collect::<Vec<_>>()
    };
    assert_eq!(periods("{faults,cs}:S"), [(100, true), (0, true)]);
    assert_eq!(periods("{faults,r1,cs}:SW"), [(100, false), (100, false)]);
}

#[test]
fn a_thread_that_has_exited_is_skipped() {
    let mut target = Target::new(Tasks::Own, None).unwrap();
    let gone = Thread {
        pid: 1 << 30,
        tid: 1 << 30,
    };
    target.threads.push(gone);
    let selection = || Selection::parse("{faults,task-clock}:u").unwrap();
    let opened = open(selection(), &target, Purpose::Counting).unwrap();
    assert!(opened.events.iter().all(|open| open.instances.len() == 1));
    target.threads.remove(0);
    let error = open(selection(), &target, Purpose::Counting).unwrap_err();
    assert!(matches!(error, Error::NoSuchTask(_)), "{error}");
}

#[test]
fn generic_names_survive_a_round_trip_through_attrs() {
    let caches = generic::cache_events().into_iter().map(|event| event.0);
    let tables = generic::HARDWARE.iter().chain(generic::SOFTWARE);
    for name in caches.chain(tables.map(|entry| entry.0[0].to_owned())) {
        assert_eq!(attr_name(&generic::find(&name).unwrap().attr), name);
    }
}
