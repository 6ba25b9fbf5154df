//! Who is sampled, and by whom.

use std::collections::HashSet;

use super::*;

fn command_lines(scratch: &Scratch) -> Vec<String> {
    let recorded = Recorded::read(scratch, "perf.data");
    let line = |record| match record {
        Record::Note(Note::CommandLine { arguments, .. }) => {
            Some(String::from_utf8_lossy(&arguments).replace('\0', " "))
        }
        _ => None,
    };
    recorded.records().filter_map(line).collect()
}

#[test]
fn children_are_followed_unless_told_not_to() {
    let scratch = with_spin();
    ok(&scratch, "record sh -c './spin 50; true'");
    assert_mostly(&scratch, "perf.data", "leaf");
    ok(&scratch, "record --no-inherit sh -c './spin 50; true'");
    assert!(Recorded::read(&scratch, "perf.data").samples().len() < 30);
}

#[test]
fn one_thread_of_two_is_sampled_until_it_exits() {
    let scratch = with_load();
    let outcome = ok(&scratch, "./load pair 600000 & target=$!
        await '[ $(ls /proc/$target/task | wc -l) = 2 ]'; tid=$(ls /proc/$target/task | grep -vx $target)
        start -t $tid; await 'larger perf.data 10000'; kill $target; wait $recorder && echo $tid");
    let recorded = Recorded::read(&scratch, "perf.data");
    let tids: HashSet<_> = recorded
        .samples()
        .iter()
        .map(|sample| format!("{}\n", sample.id.tid))
        .collect();
    assert_eq!(tids, HashSet::from([outcome.stdout]));
    assert_mostly(&scratch, "perf.data", "burn");
}

#[test]
fn a_command_sets_the_duration_and_the_target_lives_on() {
    let scratch = with_spin();
    ok(
        &scratch,
        "./spin 600000 & target=$!; record -p $target ./spin 100; ! gone $target && kill $target",
    );
    assert_mostly(&scratch, "perf.data", "leaf");
}

#[test]
fn the_arguments_of_sampled_programs_are_stored() {
    let scratch = with_spin();
    ok(
        &scratch,
        "record sh -c './spin 150 first; ./spin 150 second'",
    );
    let lines = command_lines(&scratch);
    assert!(
        lines.ends_with(&["./spin 150 first".into(), "./spin 150 second".into()]),
        "{lines:?}"
    );
    ok(&scratch, "record --command-lines none ./spin 50");
    assert_eq!(command_lines(&scratch), [""; 0]);
}

#[test]
fn profile_records_stacks_and_reports_them() {
    let scratch = with_spin();
    let outcome = run(&scratch, "reperf profile sh -c './spin 100; exit 5'");
    assert_eq!(outcome.status, Some(5));
    assert!(
        ["Children", "leaf", "mid", "main"]
            .iter()
            .all(|word| outcome.stdout.contains(word)),
        "{}",
        outcome.stdout
    );
    assert_eq!(run(&scratch, "reperf profile").status, Some(2));
}

#[test]
#[ignore = "needs root"]
fn the_whole_machine_is_sampled_but_strangers_arguments_are_not_stored() {
    let scratch = with_spin();
    ok(
        &scratch,
        "cp spin stranger; ./stranger 600000 s3cret & target=$!
        reperf record -N -a -g sh -c './spin 200 ours'; kill $target",
    );
    assert!(
        share(
            &scratch,
            "--children --comms stranger --sort symbol",
            "main"
        ) > 0.0
    );
    assert!(command_lines(&scratch).contains(&"./spin 200 ours".into()));
    assert!(!String::from_utf8_lossy(&scratch.read("perf.data")).contains("s3cret"));
}

#[test]
#[ignore = "needs root"]
fn one_cpu_is_sampled_with_the_mappings_made_on_all() {
    let scratch = with_spin();
    ok(&scratch, "record -N -C 0 taskset -c $(($(nproc) - 1)) \
        sh -c './spin 600000 & until grep -q libc /proc/$!/maps && grep -q spin /proc/$!/comm; do :; done
        taskset -pc 0 $!; ./spin 150; kill $!'");
    assert!(
        Recorded::read(&scratch, "perf.data")
            .samples()
            .iter()
            .all(|sample| sample.id.cpu == 0)
    );
    assert!(share(&scratch, "--comms spin --sort symbol", "leaf") > 0.0);
}

#[test]
#[ignore = "needs root"]
fn a_users_processes_are_sampled() {
    let scratch = with_spin();
    ok(&scratch, "chmod 755 .; setpriv --reuid 54321 ./spin 600000 & target=$!; await 'grep -q spin /proc/$target/comm'
        start -u 54321; await 'larger perf.data 10000'; kill $target; wait $recorder");
    assert_mostly(&scratch, "perf.data", "leaf");
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_gets_whole_stacks_in_little_locked_memory() {
    let scratch = with_spin();
    let outcome = ok(&scratch, "cp $REPERF .; chmod 777 .; ulimit -l 64
        setpriv --reuid 54322 --regid 54322 --clear-groups ./reperf record -g ./spin 100; chown 0 perf.data");
    assert_eq!(
        outcome
            .stderr
            .lines()
            .filter(|line| line.contains("kernel time"))
            .count(),
        1,
        "{}",
        outcome.stderr
    );
    assert!(share(&scratch, "--children --sort symbol", "main") > 90.0);
}

#[test]
#[ignore = "needs root"]
fn pid_namespaces_confuse_no_names() {
    let scratch = with_spin();
    for recording in [
        "record -g unshare -pf ./spin 100",
        "unshare -pf $REPERF record -g ./spin 100",
        "unshare -pf --mount-proc sh -c './spin 600000 & $REPERF record -g -p $! ./spin 150'",
    ] {
        ok(&scratch, recording);
        assert_mostly(&scratch, "perf.data", "leaf");
    }
    ok(
        &scratch,
        "(for n in $(seq 300); do /bin/true; done) & unshare -pf --mount-proc $REPERF record -N -a ./spin 150; wait",
    );
    let recorded = Recorded::read(&scratch, "perf.data");
    assert!(
        !recorded
            .records()
            .any(|record| matches!(record, Record::Mmap(map) if map.pid == 0))
    );
    let foreign = run(&scratch, "unshare -pf $REPERF record -a true");
    assert!(
        foreign.stderr.contains("--mount-proc"),
        "{}",
        foreign.stderr
    );
}

#[test]
#[ignore = "needs root"]
fn a_time_namespace_does_not_make_a_new_program_seem_rewritten() {
    let scratch = Scratch::new();
    scratch.build_spin("-Wl,--build-id=none");
    ok(
        &scratch,
        "unshare -Tf --monotonic 100000 $REPERF record -e cpu-clock:u -g ./spin 60",
    );
    assert_mostly(&scratch, "perf.data", "leaf");
}
