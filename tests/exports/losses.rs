//! A picture or an export says in itself that its recording lacks samples.

use reperf::format::Record;

use super::tangled;
use crate::support::Scratch;

const WRITERS: [&str; 5] = [
    "flamegraph -o -",
    "export --format pprof | gzip -d",
    "export --format firefox",
    "export --format json",
    "diff --json perf.data perf.data",
];

/// How many of [`WRITERS`] write `phrase`.
fn mentions(file: &[u8], phrase: &str) -> usize {
    let scratch = Scratch::new();
    scratch.write("perf.data", file);
    let writes = |command: &&&str| {
        let outcome = scratch.run(&format!("reperf {command}"));
        assert!(outcome.stdout.contains("f1"), "{outcome:?}");
        outcome.stdout.contains(phrase)
    };
    WRITERS.iter().filter(writes).count()
}

fn with_lost(count: u64) -> Vec<u8> {
    tangled(1, 900).push(Record::Lost { id: 1, count }).file()
}

#[test]
fn lost_samples_are_mentioned_unless_they_are_a_trifle() {
    let line = "100 samples (10.00%) of perf.data were lost.";
    assert_eq!(mentions(&with_lost(100), line), WRITERS.len());
    assert_eq!(mentions(&with_lost(1), "were lost"), 0);
}

#[test]
fn damage_is_mentioned() {
    let whole = tangled(1, 200).pipe();
    let line = "perf.data is damaged: it is cut short.";
    assert_eq!(mentions(&whole[..whole.len() - 5], line), WRITERS.len());
}

#[test]
fn a_flame_graph_warns_of_its_baseline_and_of_many_recordings_briefly() {
    let scratch = Scratch::new();
    scratch.write("perf.data", with_lost(0));
    scratch.write("lossy", with_lost(100));
    let warnings = |flags| {
        let picture = scratch.ok(&format!("reperf flamegraph -o - {flags}"));
        picture.matches(r#"<text class="warning""#).count()
    };
    let many = format!("-i{}", " lossy".repeat(9));
    assert_eq!(["", "--diff lossy", &many].map(warnings), [0, 1, 4]);
}
