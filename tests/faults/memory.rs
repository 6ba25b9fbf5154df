//! Under `ulimit -v`, a command works or says that the limit is too low.

use crate::support::*;

#[test]
fn too_little_address_space_is_a_failure_with_a_message() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    scratch.ok("reperf record -q -g ./spin 50");
    // What the loader needs is beyond our reach.
    let under = |kib: u64, command: &str| {
        scratch.run(&format!(
            "ulimit -c 0 -v {kib}; RAYON_NUM_THREADS=2 reperf {command}"
        ))
    };
    let steps = |from: u64| std::iter::successors(Some(from), |kib| Some(kib + kib / 10));
    let starts = |&kib: &u64| under(kib, "version").status == Some(0);
    let least = steps(8000).take(50).find(starts).unwrap();
    for command in [
        "record -q -g -o new ./spin 10",
        "report",
        "script",
        "flamegraph",
    ] {
        let works = |&kib: &u64| {
            let outcome = under(kib, command);
            let has_remedy = outcome.stderr.contains("raise 'ulimit -v'");
            assert!(
                outcome.status == Some(0) || outcome.status == Some(1) && has_remedy,
                "{command} under {kib}: {outcome:?}"
            );
            outcome.status == Some(0)
        };
        let enough = steps(least).take(80).find(works);
        assert!(enough > Some(least), "{command}: {enough:?}");
    }
}
