//! Options that are given twice.

use super::two_commands;

#[test]
fn lists_add_up_and_the_last_setting_counts() {
    let scratch = two_commands();
    let report = |flags| scratch.ok(&format!("reperf report -g none {flags}"));
    for (repeated, once, last) in [
        ("-C 0 -C 1", "-C 0,1", "-C 1"),
        ("-s comm -s +cpu", "-s comm,cpu", "-s cpu"),
        ("-F period -F sym", "-F period,sym", "-F sym"),
        ("-g flat -g count", "-g flat,count", "-g graph,count"),
        ("-S copy -S log", "-S copy,log", "-S log"),
        ("--pid 100 --pid 200", "--pid 100,200", "--pid 200"),
        (
            "--time 0,2 --time 2.5,4",
            "--time '0,2 2.5,4'",
            "--time 2.5,4",
        ),
    ] {
        assert_eq!(report(repeated), report(once));
        assert_ne!(report(repeated), report(last));
    }
    assert_eq!(
        report("--percent-limit 1 --percent-limit 50 -n -n"),
        report("--percent-limit 50 -n")
    );
}

#[test]
fn a_second_input_is_merged_or_refused() {
    let scratch = two_commands();
    for command in ["script", "evlist"] {
        let outcome = scratch.run(&format!("reperf {command} -i perf.data -i perf.data"));
        assert!(
            outcome.status == Some(2) && outcome.stderr.contains("tip: "),
            "{outcome:?}"
        );
    }
    let picture = scratch.ok("reperf flamegraph --diff perf.data --diff perf.data -o -");
    assert!(picture.contains("against 2 recordings") && picture.contains("was 2"));
}
