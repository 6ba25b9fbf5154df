use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use reperf::events::{Cpus, Error, Event, Rate, Role, Selection};
use reperf::format::{Flag, sample_bit};
use reperf::sys::sysfs::Sysfs;

use super::hybrid_machine;

fn parse(text: &str, sysfs: &Sysfs) -> Result<Vec<Event>, Error> {
    let mut selection = Selection::default();
    selection.add(text, sysfs).map(|()| selection.events)
}

fn plain(text: &str) -> Vec<Event> {
    parse(text, &Sysfs::at("/no/pmus")).unwrap()
}

#[test]
fn names_give_the_kernels_encodings() {
    for (text, kind, config) in [
        ("cpu-cycles", 0, 0),
        ("REF-CYCLES:u", 0, 9),
        ("branch-misses", 0, 5),
        ("faults", 1, 2),
        ("L1-dcache-load-misses", 3, 0x1_0000),
        ("l1d-miss-store", 3, 0x1_0100),
        ("LLC-prefetches", 3, 0x202),
        ("branch-load-misses", 3, 0x1_0005),
        ("r1a8", 4, 0x1a8),
        ("r0x1a8:k", 4, 0x1a8),
    ] {
        let event = &plain(text)[0];
        assert_eq!(
            (&*event.name, event.attr.kind, event.attr.config),
            (text, kind, config)
        );
    }
}

#[test]
fn breakpoints_take_a_length_and_an_access() {
    for (text, length, access) in [
        ("mem:0x1000", 4, 3),
        ("mem:0x1000:u", 4, 3),
        ("mem:4096/8:w:u", 8, 2),
        ("mem:0x1000/2:r/period=3/u", 2, 1),
        ("mem:0x1000/name=x/", 4, 3),
    ] {
        let attr = &plain(text)[0].attr;
        assert_eq!(
            (attr.kind, attr.config1, attr.config2, attr.bp_type),
            (5, 4096, length, access)
        );
    }
}

#[test]
fn modifiers_of_an_event_and_its_group_add_up() {
    let events = plain("g{cs:kD, faults:ppS}:uW, cycles:IGe");
    let flags = |event: &Event| {
        let set = Flag::NAMED.iter().filter(|flag| event.attr.has(flag.0));
        set.map(|flag| flag.1).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(flags(&events[0]), "pinned exclude_hv");
    assert_eq!(flags(&events[1]), "exclude_kernel exclude_hv");
    assert_eq!(flags(&events[2]), "exclusive exclude_idle exclude_host");
    assert_eq!(events[1].attr.precise_ip(), 2);
    assert!(events[1].attr.samples(sample_bit::READ));
    let leader = Role::Leader {
        name: Some("g".into()),
        weak: true,
    };
    assert!(
        events
            .iter()
            .map(|e| &e.role)
            .eq(&[leader, Role::Member, Role::Alone])
    );
}

#[test]
fn terms_set_the_rate_the_call_graph_and_the_name() {
    let events =
        plain("cycles/freq=99,call-graph=dwarf,stack-size=0x400/u,cs/period=7,name='a,b/c'/");
    let terms = &events[0].terms;
    assert_eq!(terms.rate, Some(Rate::Frequency(99)));
    assert_eq!(
        (terms.call_graph.as_deref(), terms.stack_size),
        (Some("dwarf"), Some(1024))
    );
    assert_eq!(
        (&*events[1].name, events[1].terms.rate),
        ("a,b/c", Some(Rate::Period(7)))
    );
}

#[test]
fn sysfs_formats_and_aliases_are_applied() {
    let machine = hybrid_machine();
    let sysfs = Sysfs::at(machine.path("sys"));
    for (text, kind, config, config1) in [
        ("cpu_atom/event=0x1c2,umask=3,edge/", 10, 0x1_0004_03c2, 0),
        ("cpu_core/ldlat=30,mem-loads/pp", 4, 0x1cd, 30),
        ("MEM-LOADS:p", 4, 0x1cd, 3),
        ("cpu_core/by-unit,umask=2/", 4, 0x201, 0),
        ("cpu_atom/instructions/", 0, 10 << 32 | 1, 0),
        ("cpu_atom/r12/", 10, 0x12, 0),
    ] {
        let [Event { attr, .. }] = &parse(text, &sysfs).unwrap()[..] else {
            panic!("{text} is not one event");
        };
        assert_eq!(
            (attr.kind, attr.config, attr.config1),
            (kind, config, config1),
            "{text}"
        );
    }
    let boxes = parse("imc/reads/", &sysfs).unwrap();
    assert_eq!(
        (boxes.len(), boxes[0].scale, &*boxes[0].unit),
        (2, 1e-9, "MiB")
    );
    assert_eq!(boxes[1].cpus, Cpus::Shared("0".parse().unwrap()));
}

#[test]
fn a_hybrid_cpu_gets_one_group_for_each_kind_of_core() {
    let machine = hybrid_machine();
    let events = parse("{cycles:u,cs,r11}", &Sysfs::at(machine.path("sys"))).unwrap();
    let shown: Vec<_> = events
        .iter()
        .map(|e| (&*e.name, e.role == Role::Member))
        .collect();
    let expected = [
        ("cpu_atom/cycles/u", false),
        ("cs", true),
        ("cpu_atom/r11/", true),
        ("cpu_core/cycles/u", false),
        ("cpu_core/r11/", true),
    ];
    assert_eq!(shown, expected);
    assert_eq!(events[3].attr.config, 4 << 32);
    assert_eq!(events[0].cpus, Cpus::Only("1".parse().unwrap()));
}

#[test]
fn cgroups_go_to_the_events_as_they_were_written() {
    let machine = hybrid_machine();
    let sysfs = Sysfs::at(machine.path("sys"));
    let mut selection = Selection::default();
    selection.add("{cycles,r1}", &sysfs).unwrap();
    selection.add("imc/reads/,cs", &sysfs).unwrap();
    assert!(selection.assign_cgroups(&["a"; 5]).is_err());
    selection.assign_cgroups(&["a", "b", "c", "d"]).unwrap();
    let cgroups = selection.events.iter().flat_map(|e| e.cgroup.clone());
    assert_eq!(cgroups.collect::<String>(), "ababccd");
}

#[test]
fn errors_point_at_the_mistake() {
    let machine = hybrid_machine();
    for (text, column, words) in [
        ("cs,cylces", 3, "did you mean cycles"),
        ("cycles:uz", 8, "'z' is not a modifier"),
        ("cycles:pppp", 10, "ppp"),
        ("{cs,faults", 10, "closing }"),
        ("{cs,{faults}}", 4, "expected an event"),
        ("cs,", 3, "expected an event"),
        ("cs/perod=1/", 3, "did you mean period"),
        ("cs/period=0/", 10, "out of range"),
        ("cpu_core/umask=256/", 15, "the largest umask is 0xff"),
        ("cpu_core/by-unit/", 9, "umask=VALUE"),
        ("cpu_cor/event=1/", 0, "did you mean cpu_core"),
        ("cs,intel_pt//u", 3, "hardware trace"),
        ("arm_spe/period=9/", 0, "hardware trace"),
        ("iTLB-stores", 0, "unknown event"),
        ("mem:0x10/16", 9, "1 to 8"),
        ("no.such,cs,nor.this", 0, "no.such, nor.this"),
    ] {
        let Err(Error::Selector(error)) = parse(text, &Sysfs::at(machine.path("sys"))) else {
            panic!("{text} was not refused");
        };
        let shown = error.to_string();
        assert!(shown.contains(words), "{shown}");
        assert!(
            shown.ends_with(&format!("\n    {text}\n    {:column$}^", "")),
            "{shown}"
        );
    }
}

#[test]
fn any_string_gives_events_or_an_error_inside_it() {
    let machine = hybrid_machine();
    let sysfs = Sysfs::at(machine.path("sys"));
    let pieces = "(cs|cycles|mem|cpu_core|imc|r1|event|name|reads|0x10|[uWp]|[,:/={}'*\\[é ]){0,9}";
    let config = Config {
        rng_seed: RngSeed::Fixed(1),
        cases: 300,
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&pieces, |text| {
        match parse(&text, &sysfs) {
            Ok(events) => prop_assert!(events[0].role != Role::Member),
            Err(Error::Selector(error)) => {
                prop_assert!(text.is_char_boundary(error.at) && error.to_string().ends_with('^'));
            }
            Err(_) => prop_assert!(text.contains(':')),
        }
        Ok(())
    });
    outcome.unwrap();
}
