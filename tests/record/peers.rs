//! perf reads every kind of file that we write, and finds what we find.

use super::*;

/// Who, when and where, for each sample.
fn samples(scratch: &Scratch, reader: &str, file: &str) -> Vec<String> {
    let outcome = scratch.run(&format!(
        "{reader} script -G -F comm,tid,time,event,ip,dso --ns -i {file}"
    ));
    let complaints = outcome.stderr.lines().filter(|line| {
        ["failed", "out of order", "unknown", "nvalid"]
            .iter()
            .any(|word| line.contains(word))
    });
    assert_eq!(
        (outcome.status, complaints.count()),
        (Some(0), 0),
        "{reader} {file}: {}",
        outcome.stderr
    );
    let mut lines: Vec<_> = outcome
        .stdout
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    lines.sort();
    lines
}

#[track_caller]
fn assert_read_alike(scratch: &Scratch, file: &str, how: &str) {
    let ours = samples(scratch, "reperf", file);
    assert!(ours.len() > 20, "{how}");
    for perf in perfs() {
        let theirs = samples(scratch, &perf, file);
        assert_eq!(theirs.len(), ours.len(), "{perf}: {how}");
        assert_eq!(
            theirs.iter().zip(&ours).find(|(a, b)| a != b),
            None,
            "{perf}: {how}"
        );
    }
}

#[test]
#[ignore = "needs perf"]
fn perf_finds_the_same_samples_in_every_kind_of_file() {
    let scratch = with_spin();
    for how in [
        "record ./spin 40",
        "record -g ./spin 40",
        "record --call-graph fp -c 250000 ./spin 40",
        "record --keep-stacks ./spin 40",
        "record -g -z ./spin 40",
        "record -g -o - ./spin 40 >perf.data",
        "record -g -z -o - ./spin 40 >perf.data",
        "record -g -e page-faults:u -d -W --sample-cpu --switch-events ./spin 40",
        "record -g --overwrite -m 1 ./spin 100",
        "record -g --max-size 20K ./spin 600000",
        "record -g --switch-output=10K ./spin 300; cp $(ls perf.data.2* | sed -n 2p) perf.data",
        "start -g ./spin 600000; await 'larger perf.data 30000'; kill -KILL $recorder; await 'gone $recorder'",
    ] {
        ok(&scratch, &format!("rm -f perf.data; {how}"));
        assert_read_alike(&scratch, "perf.data", how);
    }
}

#[test]
#[ignore = "needs perf"]
fn perf_shows_our_whole_stacks_from_the_cache() {
    let scratch = with_spin();
    ok(&scratch, "record -g ./spin 50; rm spin");
    for perf in perfs() {
        let stacks = scratch.ok(&format!("{perf} script -F ip,sym --no-inline"));
        let names: Vec<_> = stacks
            .lines()
            .filter_map(|line| line.split_whitespace().nth(1))
            .collect();
        let whole = names
            .windows(3)
            .filter(|frames| *frames == ["leaf", "mid", "main"])
            .count();
        assert!(whole > 50, "{perf}: {stacks}");
        assert!(
            scratch
                .ok(&format!("{perf} buildid-list"))
                .contains("/spin")
        );
        let header = scratch.ok(&format!("{perf} report --header-only"));
        assert!(
            [
                "hostname",
                "nrcpus online",
                "cmdline",
                "time of last sample"
            ]
            .iter()
            .all(|fact| header.contains(fact))
        );
    }
}

#[test]
#[ignore = "needs root and perf"]
fn perf_agrees_on_the_kernel_and_on_waits() {
    let scratch = with_load();
    for how in ["-g ./load faults 30000", "--off-cpu ./load faults 30000"] {
        scratch.ok(&format!("reperf record {how}"));
        assert_read_alike(&scratch, "perf.data", how);
    }
}
