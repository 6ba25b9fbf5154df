use serde_json::Value;

use super::hybrid_machine;
use crate::support::*;

#[test]
fn list_chooses_by_kind_and_by_pattern() {
    let machine = hybrid_machine();
    let names = |words| machine.ok(&format!("SYSFS_PATH=sys reperf list --raw-dump {words}"));
    assert_eq!(names("'m??or-faults'"), "minor-faults major-faults\n");
    assert_eq!(
        names("tool BY-UNIT"),
        "duration_time user_time system_time cpu_core/by-unit/\n"
    );
    let software = machine.ok("reperf list sw");
    assert!(software.contains("page-faults OR faults") && software.contains("[Page faults of any"));
    let json: Value = machine
        .ok("SYSFS_PATH=sys reperf list -j by-unit")
        .parse()
        .unwrap();
    assert_eq!(json[0]["Encoding"], "cpu_core/event=1,umask=?/");
}

#[test]
fn the_self_test_passes() {
    let report = Scratch::new().ok("reperf test");
    for title in ["page faults", "through a ring", "Record and report"] {
        let works = |line: &str| line.contains(title) && line.contains(": Ok (");
        assert!(report.lines().any(works), "{report}");
    }
}

#[test]
#[ignore = "needs root"]
fn uncore_boxes_are_merged_and_scaled() {
    let machine = hybrid_machine();
    let rows = |options| {
        let line = format!("SYSFS_PATH=sys reperf stat -x, {options} -e imc/reads/ sleep .1 2>&1");
        machine
            .ok(&line)
            .lines()
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let merged = rows("");
    let cells: Vec<_> = merged[0].split(',').collect();
    assert_eq!((merged.len(), cells[1], cells[2]), (1, "MiB", "imc/reads/"));
    // Each box is a CPU clock, in seconds.
    assert!(
        (0.2..1e3).contains(&cells[0].parse::<f64>().unwrap()),
        "{merged:?}"
    );
    assert!(rows("--no-merge")[1].contains("imc/reads/ [uncore_imc_1]"));
}

#[test]
#[ignore = "needs root and two CPUs"]
fn chosen_cpus_are_counted_through_their_own_part_of_a_pmu() {
    let machine = hybrid_machine();
    machine.ok(r#"
        for cpu in 0 1; do
            dir=sys/devices/system/cpu/cpu$cpu/topology
            mkdir -p $dir; echo $cpu > $dir/thread_siblings_list; echo 0-1 > $dir/core_siblings_list
        done
        cd sys/bus/event_source/devices
        for pmu in cstate_core dsu_0 dsu_1; do cp -r uncore_imc_0 $pmu; done
        echo 0-1 > cstate_core/cpumask
        for cpu in 0 1; do echo $cpu | tee dsu_$cpu/cpumask > dsu_$cpu/associated_cpus; done
    "#);
    for (pmu, cpus, readers) in [
        ("cstate_core", "1", "CPU1\n"),
        ("cstate_core", "0,1", "CPU0\nCPU1\n"),
        ("uncore_imc_0", "1", "CPU0\n"),
        ("dsu", "1", "CPU1\n"),
    ] {
        let stat = format!("SYSFS_PATH=sys reperf stat -x, -A -C {cpus} -e {pmu}/reads/ true");
        assert_eq!(machine.ok(&format!("{stat} 2>&1 | cut -d, -f1")), readers);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs libpfm4"]
fn vendor_names_resolve_for_the_cpu() {
    let scratch = Scratch::new();
    let group = "'{branches,branch-misses,l1d.replacement,l2_lines_in.all,l2_rqsts.all_code_rd}:W'";
    let on = |cpu, rest: &str| scratch.run(&format!("LIBPFM_FORCE_PMU={cpu} reperf {rest}"));
    let broadwell = on("bdw", &format!("stat -v -e {group} true")).stderr;
    for encoding in [
        "event=0x51,umask=0x1)",
        "event=0xf1,umask=0x7)",
        "event=0x24,umask=0xe4)",
    ] {
        assert!(broadwell.contains(encoding), "{broadwell}");
    }
    let zen = on("amd64_fam17h_zen2", &format!("stat -v -e {group} true"));
    let lacking = "this CPU lacks l1d.replacement, l2_lines_in.all, l2_rqsts.all_code_rd";
    assert!(
        zen.status == Some(0) && zen.stderr.contains(lacking),
        "{}",
        zen.stderr
    );
    let typo = on("bdw", "stat -e l1d.replacment true");
    assert!(typo.status == Some(2) && typo.stderr.contains("did you mean l1d.replacement"));
    assert!(
        on("bdw", "list l1d.repl")
            .stdout
            .contains("L1D Data line replacements")
    );
}
