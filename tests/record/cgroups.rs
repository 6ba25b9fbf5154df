//! Cgroups in samples, and waits within one.

use super::*;

/// Makes the cgroup `$name` at `$cgroup`, and removes it and its child `new` when the script ends.
const OWN_CGROUP: &str = r#"
name=reperf-test-$$; cgroup=$ROOT/$name; mkdir $cgroup
trap 'kill $(jobs -p) 2>/dev/null || :; wait; rmdir $cgroup/new 2>/dev/null || :; rmdir $cgroup' EXIT
"#;

pub fn in_own_cgroup(scratch: &Scratch, script: &str) -> Outcome {
    let root = reperf::sys::sysfs::cgroup_root().unwrap();
    ok(scratch, &format!("ROOT={root:?}{OWN_CGROUP}{script}"))
}

#[test]
fn sorting_by_cgroup_says_how_to_record_them() {
    let outcome = ok(
        &with_spin(),
        "record ./spin 20; reperf report --stdio -s cgroup",
    );
    assert!(outcome.stderr.contains("record with --all-cgroups"));
}

#[test]
#[ignore = "needs root and perf"]
fn every_piece_names_old_and_new_cgroups() {
    for options in [
        "--all-cgroups -p $target",
        "-a -G $name",
        "-a -G $name --overwrite",
    ] {
        let scratch = with_spin();
        let script = format!(
            "./spin 600000 & target=$!; echo $target >$cgroup/cgroup.procs
            start --switch-output {options} 2>log; await '[ -s perf.data ]'
            for n in 1 2 3; do
                sleep 0.4; kill -USR2 $recorder; await '[ $(grep -c Dump log) = $n ]'
                [ $n != 2 ] || {{ mkdir $cgroup/new; echo $target >$cgroup/new/cgroup.procs; }}
            done
            sleep 0.4; kill $recorder; wait $recorder; echo /$name; ls perf.data.2*"
        );
        let listed = in_own_cgroup(&scratch, &script).stdout;
        let [old, first, second, _, last] = listed.lines().collect::<Vec<_>>()[..] else {
            panic!("{listed}");
        };
        for (piece, path) in [(first, old), (second, old), (last, &format!("{old}/new"))] {
            assert_eq!(
                share(&scratch, &format!("-i {piece} -s cgroup"), path),
                100.0
            );
            for perf in perfs() {
                let report = scratch.ok(&format!("{perf} report --stdio -i {piece} -s cgroup"));
                assert!(report.contains(&format!("100.00%  {path}")), "{report}");
            }
        }
    }
}

#[test]
#[ignore = "needs root"]
fn waits_are_those_of_the_cgroup_alone() {
    for events in ["-G $name", "-e cpu-clock,cpu-clock -G $name/new,$name"] {
        let scratch = with_waiters();
        let script = format!(
            "mkdir $cgroup/new; hang; echo $target >$cgroup/new/cgroup.procs
            ./spin 600000 & echo $! >$cgroup/cgroup.procs
            cp spin outside; ./outside 600000 &
            reperf record --off-cpu -a {events} sleep 0.5; echo /$name/new"
        );
        let path = in_own_cgroup(&scratch, &script).stdout;
        let of = |frame| milliseconds(&scratch, "-e wall-clock", frame);
        assert!(of("deposit;take") >= 500.0 && of("spin;") >= 400.0);
        assert!((of("") - of("hang;") - of("spin;")).abs() < 0.001);
        assert!(share(&scratch, "-e blocked -s cgroup", path.trim()) > 99.0);
    }
}
