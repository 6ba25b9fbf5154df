//! `reperf annotate`.

mod aarch64;

use crate::support::*;

/// The first column and the text of each instruction.
fn instructions(page: &str) -> Vec<(f64, &str)> {
    let instruction = |line| {
        let (cost, rest) = str::split_once(line, " :   ")?;
        Some((cost.trim().parse().ok()?, rest.split_once(":   ")?.1))
    };
    page.lines().filter_map(instruction).collect()
}

fn summary(page: &str) -> Vec<&str> {
    page.lines()
        .skip(2)
        .take_while(|line| !line.is_empty())
        .collect()
}

/// `./spin`, built from a copy of its source, and a recording of it.
fn recorded_spin(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.ok(&format!(
        "cp \"$PROGRAMS/spin.c\" . && touch -d 2020-01-01 spin.c && cc -O2 {flags} -o spin spin.c"
    ));
    scratch.ok("reperf record -e cpu-clock:u ./spin 80");
    scratch
}

#[test]
fn instruction_costs_add_up_to_the_functions_in_the_report() {
    let scratch = recorded_spin("-g");
    let row = scratch.ok("reperf report --stdio -q -F sample,period,symbol | grep leaf");
    let reported: Vec<f64> = row
        .split_whitespace()
        .map_while(|word| word.parse().ok())
        .collect();
    let sum = |flags: &str| {
        let page = scratch.ok(&format!("reperf annotate --stdio {flags} -s leaf"));
        instructions(&page)
            .iter()
            .map(|(cost, _)| cost)
            .sum::<f64>()
    };
    assert_eq!([sum("-n"), sum("--show-total-period")], *reported);
    assert!((sum("") - 100.0).abs() < 0.1);
}

#[test]
fn the_hottest_function_and_line_come_first() {
    let scratch = recorded_spin("-g");
    let outcome = scratch.run("reperf annotate");
    assert!(
        outcome.stdout.starts_with("Sorted summary for leaf in "),
        "{outcome:?}"
    );
    let hottest = summary(&outcome.stdout)[0];
    assert!(
        hottest.ends_with("spin.c:8  for (unsigned long i = 0; i < 2000000; i++) sink += i;"),
        "{hottest}"
    );
    assert!(
        !outcome.stderr.contains("spin.c is newer"),
        "{}",
        outcome.stderr
    );
    let limited = scratch.ok("reperf annotate --percent-limit 50");
    assert_eq!(limited, scratch.ok("reperf annotate leaf"));
}

#[test]
fn inlined_code_shows_its_chain_and_can_be_asked_for() {
    let scratch = Scratch::new();
    scratch.ok(
        "cc -O2 -g -o inlined \"$PROGRAMS/inlined.c\" && reperf record -e cpu-clock:u ./inlined",
    );
    let page = scratch.ok("reperf annotate outer");
    let hottest = summary(&page);
    assert!(hottest[0].contains("inlined.c:15  middle();"), "{page}");
    assert!(
        hottest
            .iter()
            .any(|line| line.contains("  inner (inlined)  inlined.c:7  sink +=")),
        "{page}"
    );
    assert!(
        page.contains(":   middle (inlined)  inlined.c:11  for"),
        "{page}"
    );
    assert!(
        page.contains(":     inner (inlined)  inlined.c:7  sink"),
        "{page}"
    );
    assert_eq!(scratch.ok("reperf annotate inner"), page);
}

#[test]
fn call_targets_are_named_directly_and_through_the_plt_and_got() {
    for (flags, name) in [("", "<clock@plt>"), ("-fno-plt", "<clock@got>")] {
        let scratch = Scratch::new();
        let program = "#include <time.h>\nvolatile long n;\n__attribute__((noinline)) void rare(void) { n--; }\n\
            int main(void) { do { for (int i = 0; i < 999999; i++) n++; rare(); } while (clock() < 40000); }";
        scratch.write("calls.c", program);
        scratch.ok(&format!(
            "cc -O2 {flags} -o calls calls.c && reperf record -e cpu-clock:u ./calls"
        ));
        let page = scratch.ok("reperf annotate main");
        let name = if cfg!(target_arch = "x86_64") || flags.is_empty() {
            name
        } else {
            "blr"
        };
        for expected in ["<rare>", "<main+0x", name] {
            assert!(page.contains(expected), "{expected}\n{page}");
        }
    }
}

#[test]
fn edited_source_is_reported_as_newer() {
    let scratch = recorded_spin("-g");
    scratch.ok("touch -d tomorrow spin.c");
    let notices = scratch.run("reperf annotate leaf").stderr;
    assert!(
        notices.contains("spin.c is newer than the recording"),
        "{notices}"
    );
    scratch.ok("touch -d 2021-01-01 spin.c && touch -d 2020-06-01 spin");
    let notices = scratch.run("reperf annotate leaf").stderr;
    assert!(
        notices.contains("spin.c is newer than the binary"),
        "{notices}"
    );
}

#[test]
fn the_code_that_ran_is_shown_after_a_rebuild() {
    let scratch = recorded_spin("-g");
    let before = scratch.ok("reperf annotate leaf");
    scratch.ok("cc -O0 -g -o spin spin.c");
    assert_eq!(scratch.ok("reperf annotate leaf"), before);
}

#[test]
fn sources_may_be_moved_missing_or_hostile() {
    let scratch = recorded_spin("-g -fdebug-prefix-map=\"$PWD\"=/built/here");
    assert!(summary(&scratch.ok("reperf annotate -P leaf"))[0].ends_with("/built/here/spin.c:8"));
    let moved = "reperf annotate leaf --prefix . --prefix-strip 2";
    assert!(scratch.ok(moved).contains("sink += i;"));
    scratch.write("spin.c", b"\x1b[2J\xff\n".repeat(20));
    assert!(scratch.ok(moved).contains(r"spin.c:8  \x1b[2J\xff"));
    scratch.ok("rm spin.c && mkfifo spin.c");
    assert!(summary(&scratch.ok(moved))[0].ends_with("spin.c:8"));
}

#[test]
fn stripped_code_is_annotated_under_its_address() {
    let scratch = recorded_spin("-s");
    let page = scratch.ok("reperf annotate --percent-limit 50");
    assert!(page.starts_with("Sorted summary for 0x0000"), "{page}");
    assert!(
        instructions(&page)
            .iter()
            .any(|(_, text)| text.starts_with("ret")),
        "{page}"
    );
}

#[test]
fn what_cannot_be_annotated_fails_with_the_reason() {
    let scratch = recorded_spin("-g");
    for (line, reason) in [
        (
            "reperf annotate lea",
            "no samples in 'lea'; did you mean 'leaf'?",
        ),
        (
            "reperf annotate leaf --dsos other",
            "no samples that pass the filters",
        ),
    ] {
        let outcome = scratch.run(line);
        assert!(
            outcome.status == Some(1) && outcome.stderr.contains(reason),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_binary_that_is_gone_is_named_as_the_cause() {
    let outcome = recorded_spin("-g").run("rm -r spin .debug && reperf annotate --dsos spin");
    assert!(
        outcome.status == Some(1) && outcome.stderr.contains("spin: the file is gone"),
        "{outcome:?}"
    );
}

#[test]
#[ignore = "needs node"]
fn jit_code_is_read_from_its_jitdump() {
    let scratch = Scratch::new();
    scratch.write(
        "load.js",
        "function hot() { let s = 0; for (let i = 0; i < 1e8; i++) s = (s * 31 + i) | 0; }\nhot();",
    );
    scratch.ok("reperf record -e cpu-clock:u node --perf-prof load.js");
    let page = scratch.ok("reperf annotate --percent-limit 20");
    assert!(
        page.contains("hot ") && summary(&page)[0].contains("load.js:1  function hot()"),
        "{page}"
    );
}

#[test]
#[ignore = "needs root"]
fn the_kernel_needs_its_image() {
    let scratch = Scratch::new();
    scratch.ok("reperf record -e cpu-clock:k dd if=/dev/zero of=/dev/null bs=1M count=2000");
    let outcome = scratch.run("reperf annotate");
    assert!(
        outcome.status == Some(1) && outcome.stderr.contains("pass --vmlinux"),
        "{outcome:?}"
    );
}
