//! A name belongs to one process image, for a span of time.

use std::collections::BTreeMap;

use super::runtimes::{DELETE, build_runtime};
use crate::names::recorded::RECORD;
use crate::support::*;

/// For each piece of code that ran, its samples with its own name and those with none.
/// Any other name fails the test.
#[track_caller]
fn tally(scratch: &Scratch, input: &str) -> BTreeMap<String, (u32, u32)> {
    let mut tally = BTreeMap::<_, (u32, u32)>::new();
    let script = scratch.ok(&format!("reperf script -i {input} -F comm,ip,sym"));
    for line in script.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        if words[1].len() == 8 && words[1].starts_with("10000") {
            let counts = tally.entry(words[0].to_owned()).or_default();
            match words[2] {
                "[unknown]" => counts.1 += 1,
                name if name == words[0] => counts.0 += 1,
                _ => panic!("a wrong name: {line}"),
            }
        }
    }
    tally
}

/// Checks which code has names, and which has none.
#[track_caller]
fn assert_names(scratch: &Scratch, input: &str, named: &[&str], unnamed: &[&str]) {
    let tally = tally(scratch, input);
    // How many samples fall between two reads of the map depends on the machine's load.
    assert!(named.iter().all(|&name| tally[name].0 > 0), "{tally:?}");
    assert!(unnamed.iter().all(|&name| tally[name].0 == 0), "{tally:?}");
}

#[track_caller]
fn check(options: &str, words: &str, named: &[&str], unnamed: &[&str]) {
    let scratch = Scratch::new();
    build_runtime(&scratch);
    scratch.ok(&format!(
        "{RECORD} {options} ./runtime pid {words} && {DELETE}"
    ));
    assert_names(&scratch, "perf.data", named, unnamed);
}

const REUSE: &str = "list 0 a run 0 a 400 list 0 b run 0 b 300 list 0 c run 0 c 300";

#[test]
fn an_address_that_is_reused_has_the_name_of_its_time() {
    for (options, kind) in [("", ""), ("-z", ""), ("", "dump"), ("-z", "dump")] {
        check(options, &format!("{kind} {REUSE}"), &["a", "b", "c"], &[]);
    }
}

#[test]
fn code_that_is_replaced_between_two_reads_is_never_misnamed() {
    let turns = (0..200).map(|n| format!("list 0 f{n} run 0 f{n} 1 "));
    let words = turns.collect::<String>() + "list 0 last run 0 last 300";
    check("", &words, &["last"], &[]);
}

#[test]
fn lines_without_times_name_only_what_they_agree_on() {
    let words = "list 0 a run 0 a 30 list 0 b run 0 b 30 list 1 c list 1 c run 1 c 30";
    check("", &format!("buffered {words}"), &["c"], &["a", "b"]);
    check("-k realtime", words, &["c"], &["a", "b"]);
}

#[test]
fn a_line_does_not_name_what_ran_at_its_address_long_before() {
    let words = "list 1 a sleep 1500 run 0 unlisted 30 sleep 500 list 0 b run 0 b 200";
    check("", words, &["b"], &["unlisted"]);
}

#[test]
fn an_exec_begins_with_no_names() {
    let first = "list 0 a list 1 stale run 0 a 100 sleep 500 exec";
    for mode in ["", "append"] {
        let second = "sleep 100 list 0 b run 0 b 200 run 1 unlisted 30";
        check(
            "",
            &format!("{first} {mode} {second}"),
            &["a", "b"],
            &["unlisted"],
        );
    }
    check(
        "",
        &format!("{first} run 0 unlisted 30"),
        &["a"],
        &["unlisted"],
    );
}

#[test]
fn a_child_keeps_what_was_listed_before_its_fork() {
    let child = "pid sleep 500 run 0 old 50 run 2 unlisted 30 list 1 own run 1 own 300";
    let parent = "sleep 100 list 0 new list 2 late run 0 new 300 run 1 kept 50";
    for kind in ["", "dump"] {
        let words = format!("{kind} list 0 old list 1 kept sleep 500 fork 18 {child} {parent}");
        check("", &words, &["old", "own", "new", "kept"], &["unlisted"]);
    }
}

#[test]
fn a_child_sees_later_lines_for_shared_memory() {
    for kind in ["", "dump"] {
        let words = "list 0 old fork 6 sleep 800 run 0 new 300 sleep 100 list 0 new";
        check("", &format!("shared {kind} {words}"), &["new"], &[]);
    }
}

#[test]
fn each_piece_holds_the_names_that_it_needs_and_the_cache_none() {
    for kind in ["", "dump"] {
        let scratch = Scratch::new();
        build_runtime(&scratch);
        let words = format!("{kind} list 0 a run 0 a 2200");
        scratch.ok(&format!(
            "{RECORD} --switch-output=1s ./runtime pid {words} && {DELETE}"
        ));
        let pieces = scratch.ok("ls perf.data.*");
        let tallies = pieces.lines().map(|piece| tally(&scratch, piece));
        let counts: Vec<_> = tallies
            .filter_map(|tally| tally.get("a").copied())
            .collect();
        assert!(
            counts.len() >= 2 && counts.iter().all(|(named, _)| *named > 0),
            "{counts:?}"
        );
        assert_eq!(scratch.ok("find . -name jit"), "");
    }
}

#[test]
fn the_flight_recorder_keeps_names_that_were_listed_long_ago() {
    check("--overwrite -m 2", "list 0 a run 0 a 1500", &["a"], &[]);
}

#[test]
fn a_map_of_another_time_or_a_link_names_nothing_and_is_never_copied() {
    let plant = "echo 10000000 40 planted > secret; map=/tmp/perf-$$.map; echo $$ > pid";
    let run = "exec ./runtime run 0 unlisted 50";
    for (before, after) in [
        ("cp secret $map; touch -d yesterday $map", "true"),
        ("ln -s $PWD/secret $map", "true"),
        ("true", "sleep 0.1; cp secret /tmp/perf-$(cat pid).map"),
    ] {
        let scratch = Scratch::new();
        build_runtime(&scratch);
        scratch.ok(&format!(
            "{RECORD} sh -c '{plant}; {before}; {run}'; {after}"
        ));
        assert_names(&scratch, "perf.data", &[], &["unlisted"]);
        scratch.ok(&format!(
            "reperf archive; reperf buildid-cache --add perf.data; {DELETE}"
        ));
        assert_eq!(scratch.ok("find . -name file -o -name jit"), "");
    }
}

#[test]
#[ignore = "needs root, for pid namespaces"]
fn namespaces_that_share_tmp_keep_their_names_apart() {
    let scratch = Scratch::new();
    build_runtime(&scratch);
    let turn = |name| format!("unshare -pf ./runtime sleep 200 list 0 {name} run 0 {name} 200");
    let (first, second) = (turn("a"), turn("b"));
    // The map of every process 1 has the same path, so the test gets a folder of its own.
    let record = |between| {
        scratch.write("both", format!("{first} {between} {second}; wait"));
        let private = "exec 3<$REPERF; mount -t tmpfs t /tmp; /proc/self/fd/3";
        scratch.ok(&format!(
            "unshare -m sh -c '{private} record -q -N -e cpu-clock:u -o - sh both' > perf.data"
        ));
    };
    record(";");
    assert_names(&scratch, "perf.data", &["a", "b"], &[]);
    record("&");
    assert_eq!(tally(&scratch, "perf.data").len(), 2);
}

#[test]
#[ignore = "needs perf"]
fn the_map_of_a_recording_by_perf_has_no_times() {
    let scratch = Scratch::new();
    build_runtime(&scratch);
    let words = "list 0 a run 0 a 30 list 0 b run 0 b 30 list 1 c fork 4 run 1 c 30";
    scratch.ok(&format!(
        "perf record -o perf.data -q -e cpu-clock:u ./runtime pid {words}"
    ));
    assert_names(&scratch, "perf.data", &["c"], &["a", "b"]);
    scratch.ok("touch -d yesterday /tmp/perf-$(cat pid).map");
    assert_names(&scratch, "perf.data", &[], &["c"]);
    assert_names(&scratch, "perf.data --symfs /", &["c"], &["a", "b"]);
    scratch.ok(DELETE);
}
