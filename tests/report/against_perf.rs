//! perf as the oracle, on recordings that it made.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::{Scratch, perfs, rows};

/// The period of each distinct set of the other cells.
fn periods(text: &str) -> BTreeMap<Vec<String>, u64> {
    let mut periods = BTreeMap::new();
    for row in rows(text) {
        let mut cells = row.split('|').map(|cell| cell.trim().to_owned());
        let period: u64 = cells.next().unwrap().parse().unwrap();
        *periods.entry(cells.collect()).or_default() += period;
    }
    periods
}

#[test]
#[ignore = "needs root and perf"]
fn totals_equal_those_of_the_perf_that_recorded() {
    let scratch = Scratch::new();
    scratch.build_spin("-fno-omit-frame-pointer");
    for perf in perfs() {
        for options in [
            "-g",
            "-z -g",
            "--threads",
            "-e '{cpu-clock,task-clock}:S'",
            "-d -e page-faults -c 1",
            "-a",
        ] {
            // An older perf does not follow children with `:S`, so the shell spins too.
            let workload = "sh -c './spin 40 & ./spin 40; wait; exec ./spin 40'";
            scratch.ok(&format!(
                "rm -rf out; {perf} record -q {options} -o out {workload}"
            ));
            let both = |options: &str| {
                let line = format!(
                    "report -i out --stdio --no-children --no-group -g none -t '|' {options}"
                );
                [
                    scratch.ok(&format!("reperf {line}")),
                    // perf may cut a name to the width that its column had at first.
                    scratch.ok(&format!("{perf} {line} -w 20,256,256")),
                ]
                .map(|text| periods(&text))
            };
            let [ours, theirs] = both("-F period,comm,dso -s comm,dso");
            assert!(!ours.is_empty());
            assert_eq!(ours, theirs, "{perf} {options}");
            let [ours, theirs] = both("-F period,sym -s sym -d spin").map(|mut periods| {
                let own = ["[.] leaf", "[.] mid", "[.] _start"];
                periods.retain(|cells, _| own.contains(&cells[0].as_str()));
                periods
            });
            assert!(!ours.is_empty(), "{perf} {options}: no samples in spin");
            assert_eq!(ours, theirs, "{perf} {options}");
        }
    }
}

#[test]
#[ignore = "needs perf"]
fn call_graphs_are_laid_out_as_perf_does() {
    let scratch = Scratch::new();
    scratch.build_spin("-O0");
    scratch.ok("perf record -q -o perf.data -e cpu-clock:u -g ./spin 200");
    for perf in perfs() {
        for options in [
            "",
            "--no-children",
            "--no-children -g flat,5",
            "-g folded,5,count",
            // With a threshold, a stray sample in a prologue would give perf a `[...]` line.
            "--no-children -g fractal,0,caller",
        ] {
            let line = format!(
                "report --stdio --no-inline -s comm,sym --percent-limit 60 -g graph,5 {options}"
            );
            let [ours, theirs] = ["reperf", &perf].map(|tool| {
                let lines = rows(&scratch.ok(&format!("{tool} {line}")));
                // Rows with equal shares may come in either order.
                let blocks = lines.chunk_by(|_, next| !next.contains("[.]"));
                let trimmed = |line: &String| line.trim_end_matches([' ', '-']).to_owned();
                blocks
                    .map(|block| block.iter().map(trimmed).collect())
                    .collect::<BTreeSet<Vec<String>>>()
            });
            assert!(ours.iter().any(|block| block.len() > 1));
            assert_eq!(ours, theirs, "{perf} {options}");
        }
    }
}
