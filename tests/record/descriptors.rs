//! Many threads on many CPUs, with few descriptors and little locked memory.

use super::*;

/// Starts `$target` with 102 threads, and sets `$cpus`.
const CROWD: &str = "./load crowd 100 & target=$!; trap 'kill $target' EXIT
    await 'test -e ready'; cpus=$(getconf _NPROCESSORS_ONLN)";

#[test]
fn one_descriptor_for_each_sampled_thread_and_cpu_is_enough() {
    for (whom, threads) in [("-p", 102), ("-t", 1)] {
        let scratch = with_load();
        let script = format!(
            "{CROWD}; ulimit -n $(({threads} * cpus + 24))
            start -g {whom} $target; await 'larger perf.data 40000'; touch load-now
            await 'reperf report --stdio -s dso 2>/dev/null | grep libm >/dev/null'
            kill $recorder; wait $recorder"
        );
        ok(&scratch, &script);
        assert!(share(&scratch, "--sort symbol", "burn") > 0.0);
    }
}

#[test]
fn the_limit_that_a_refusal_names_is_enough() {
    let scratch = with_load();
    let script = format!(
        "{CROWD}; (ulimit -n 64; record -p $target true) 2> refusal || test $? = 1
        ulimit -n $(sed -n 's/.* need \\([0-9]*\\) file descriptors.*/\\1/p' refusal)
        record -p $target ./load burn 100"
    );
    ok(&scratch, &script);
    assert_mostly(&scratch, "perf.data", "burn");
}

#[test]
#[ignore = "needs 20,000 descriptors, and perf"]
fn a_pipe_takes_more_threads_and_cpus_than_a_record_has_room_for_ids() {
    let scratch = with_load();
    let script = "./load crowd $((8400 / $(getconf _NPROCESSORS_ONLN))) & target=$!
        trap 'kill $target' EXIT; await 'test -e ready'
        record -e page-faults:u -p $target -o - ./load burn 200 > perf.data";
    ok(&scratch, script);
    assert_mostly(&scratch, "perf.data", "burn");
    for perf in perfs() {
        let report = scratch.ok(&format!("{perf} report -i - --stdio -s sym < perf.data"));
        assert!(rows(&report)[0].contains("burn"), "{report}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_small_rings_of_an_ordinary_user_get_a_rate_that_they_can_hold() {
    let scratch = with_spin();
    let record = |options: &str| {
        // That much for each CPU is what the usual 8 MiB gives on 64.
        let script = format!(
            "cp $REPERF .; chmod 777 .; rm -f perf.data; ulimit -l $((128 * $(getconf _NPROCESSORS_ONLN)))
            setpriv --reuid 54323 --regid 54323 --clear-groups ./reperf record -g {options} ./spin 300 2>&1
            reperf evlist -f -F"
        );
        ok(&scratch, &script).stdout
    };
    let (default, asked) = (record(""), record("-F 3000"));
    assert!(
        default.contains("Sampling at 1000 Hz with 16 KiB of stack"),
        "{default}"
    );
    assert!(default.ends_with("sample_freq=1000\n"), "{default}");
    assert!(
        asked.ends_with("sample_freq=3000\n") && !asked.contains("Sampling at"),
        "{asked}"
    );
}

#[test]
fn attrs_are_no_longer_than_their_contents() {
    let scratch = with_spin();
    // The clock's id ends at 96, and the limit on frames at 112.
    for (options, size) in [("", 96), ("-g", 112)] {
        ok(&scratch, &format!("record {options} ./spin 10"));
        let listed = scratch.ok("reperf evlist -v");
        assert!(listed.contains(&format!("size: {size},")), "{listed}");
    }
}
