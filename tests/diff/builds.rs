//! Real programs, rebuilt and renamed between their recordings.

use serde_json::Value;

use crate::support::*;

/// The change in percent of each row, by its keys.
fn changes(json: &str) -> Vec<(String, Option<f64>)> {
    let document: Value = serde_json::from_str(json).unwrap();
    let row = |row: &Value| {
        let keys = row["keys"].as_object().unwrap().values();
        let keys: Vec<&str> = keys.map(|key| key.as_str().unwrap()).collect();
        (keys.join(" "), row["changes"][1]["percent"].as_f64())
    };
    document["events"][0]["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(row)
        .collect()
}

#[track_caller]
fn assert_doubled(changes: &[(String, Option<f64>)], keys: &str) {
    let change = changes
        .iter()
        .find(|(known, _)| known == keys)
        .and_then(|(_, percent)| *percent);
    assert!(
        change.is_some_and(|percent| (50.0..170.0).contains(&percent)),
        "{keys}: {changes:?}"
    );
}

#[test]
fn doubled_work_is_found_in_a_renamed_rebuild_under_the_other_clock() {
    let scratch = Scratch::new();
    let outcome = scratch.run(
        "cc -O2 -o old $PROGRAMS/phases.c && cc -O2 -falign-functions=256 -o new $PROGRAMS/phases.c &&
         reperf record -q -e cpu-clock ./old 100 100 && reperf record -q -e task-clock ./new 200 200 &&
         reperf diff --json --sort comm,dso,symbol --fail-above 20",
    );
    assert_eq!(outcome.status, Some(4), "{outcome:?}");
    assert_doubled(&changes(&outcome.stdout), "old old [.] fa");
    assert_doubled(&changes(&outcome.stdout), "old old [.] fb");
    assert!(
        outcome
            .stderr
            .contains("new of perf.data is compared with old"),
        "{}",
        outcome.stderr
    );
    assert!(
        outcome.stderr.contains("both count CPU time"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn addresses_are_compared_only_within_one_build() {
    let scratch = Scratch::new();
    let same = scratch.ok(
        "cc -O2 -s -o app $PROGRAMS/phases.c && reperf record -q -o a ./app 50 50 &&
         reperf diff --json a a",
    );
    assert!(
        changes(&same)
            .iter()
            .any(|(keys, _)| keys.starts_with("app [.] 0x")),
        "{same}"
    );
    let rebuilt = scratch.ok(
        "cc -O2 -s -falign-functions=256 -o app $PROGRAMS/phases.c &&
         reperf record -q -o b ./app 100 100 && reperf diff --json a b",
    );
    assert_doubled(&changes(&rebuilt), "app [.] [unnamed]");
}

#[test]
fn unrelated_programs_are_not_taken_for_each_other() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    let outcome = scratch.run(
        "cc -O2 -o phases $PROGRAMS/phases.c && reperf record -q -g ./spin 50 &&
         reperf record -q -g ./phases 30 30 && reperf diff --children",
    );
    assert!(
        outcome.status == Some(0) && !outcome.stderr.contains("is compared with"),
        "{outcome:?}"
    );
}

#[test]
fn rust_functions_match_although_their_hashes_change() {
    let scratch = Scratch::new();
    scratch.write(
        "app.rs",
        "#[inline(never)] fn churn() { let mut i = 0u64; while i < 100_000_000 { i = std::hint::black_box(i) + 1 } }
         fn main() { churn() }",
    );
    let json = scratch.ok(
        "for salt in a b; do rustc -O -C metadata=$salt app.rs && reperf record -q ./app || exit; done
         reperf diff --json --no-demangle",
    );
    let churn: Vec<_> = changes(&json)
        .into_iter()
        .filter(|(keys, _)| keys.contains("churn"))
        .collect();
    assert!(matches!(churn[..], [(_, Some(-99.0..))]), "{churn:?}");
}

#[test]
#[ignore = "needs perf"]
fn shares_and_ratios_agree_with_perf() {
    let scratch = Scratch::new();
    scratch.ok("cc -O2 -o app $PROGRAMS/phases.c && reperf record -q ./app 100 50 && reperf record -q ./app 30 90");
    let own_rows = |text: String| {
        let own = rows(&text)
            .into_iter()
            .filter(|row| row.contains("[.] fa") || row.contains("[.] fb"));
        let mut own: Vec<String> = own
            .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        own.sort();
        own
    };
    for perf in perfs() {
        for flags in ["-c delta", "-c delta-abs -p", "-c ratio", "-c wdiff:2,3"] {
            let ours = own_rows(scratch.ok(&format!("reperf diff {flags}")));
            assert_eq!(ours.len(), 2);
            assert_eq!(
                ours,
                own_rows(scratch.ok(&format!("{perf} diff {flags}"))),
                "{perf} {flags}"
            );
        }
    }
}

#[test]
fn the_gate_on_a_function_covers_its_callees_with_children() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    scratch.ok("reperf record -q -g ./spin 50; reperf record -q -g ./spin 400");
    let gate = |flags| scratch.run(&format!("reperf diff --fail-above 100 {flags}"));
    let outcome = gate("--children -S mid");
    assert_eq!(outcome.status, Some(4), "{outcome:?}");
    assert_ne!(gate("-S mid").status, Some(4));
    // A filter that matches no frame must not pass.
    assert_eq!(gate("--children -S absent").status, Some(1));
}

#[test]
#[ignore = "needs g++ and clang"]
fn a_newly_inlined_function_is_neither_gone_nor_new() {
    for compiler in ["g++", "clang++"] {
        let scratch = Scratch::new();
        let json = scratch.ok(&format!(
            "for how in '' -DINLINE; do
                 {compiler} -O1 -g $how -o app $PROGRAMS/scopes.cc; reperf record -q -g ./app
             done
             reperf diff --children --json --sort symbol"
        ));
        let mut own = changes(&json);
        own.retain(|(name, _)| name.contains("app::") || name.contains("host"));
        assert!(own.len() >= 28, "{compiler}: {own:#?}");
        own.retain(|(_, percent)| percent.is_none_or(|percent| percent <= -100.0));
        assert_eq!(own, [], "{compiler}");
    }
}
