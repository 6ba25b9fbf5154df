//! Names from end to end: record a real program, then report on it.

use std::collections::BTreeMap;

use super::lookup::*;
use crate::support::*;

pub const RECORD: &str = "reperf record -q -e cpu-clock:u -F 2000";
pub const FLAT: &str = "report --stdio -q --no-children -g none -F sample";

/// The samples of each row of a report with one sort key.
pub fn parse_rows(report: &str) -> BTreeMap<String, u64> {
    let mut rows = BTreeMap::new();
    for line in report.lines().filter(|line| !line.starts_with('#')) {
        if let Some((count, name)) = line.trim().split_once(' ') {
            *rows.entry(name.trim().to_owned()).or_default() += count.parse::<u64>().unwrap();
        }
    }
    rows
}

#[track_caller]
fn rows(scratch: &Scratch, key: &str) -> BTreeMap<String, u64> {
    parse_rows(&scratch.ok(&format!("reperf {FLAT},{key}")))
}

#[track_caller]
fn hottest(scratch: &Scratch, key: &str) -> String {
    rows(scratch, key)
        .into_iter()
        .max_by_key(|row| row.1)
        .unwrap()
        .0
}

/// Each sample's symbols, leaf first.
#[track_caller]
pub fn stacks(scratch: &Scratch) -> Vec<Vec<String>> {
    let script = scratch.ok("reperf script -F ip,sym");
    let symbol = |line: &str| {
        Some(
            line.trim()
                .split_once(' ')?
                .1
                .trim_end_matches(" (inlined)")
                .to_owned(),
        )
    };
    let stacks = script
        .split("\n\n")
        .map(|sample| Vec::from_iter(sample.lines().filter_map(symbol)));
    stacks.filter(|stack| !stack.is_empty()).collect()
}

/// Whether `stack` has a frame containing each of `parts`, in that order.
pub fn passes_through(stack: &[String], parts: &[&str]) -> bool {
    let mut frames = stack.iter();
    parts
        .iter()
        .all(|part| frames.any(|frame| frame.contains(part)))
}

fn assert_whole_stacks(linker: &str) {
    let scratch = Scratch::new();
    for layout in ["-pie -fPIE", "-no-pie", "-static"] {
        scratch.build_spin(&format!("{linker} {layout}"));
        scratch.ok(&format!("{RECORD} -g ./spin 60"));
        let mut stacks = stacks(&scratch);
        stacks.retain(|stack| stack[0] == "leaf");
        assert!(stacks.len() > 10, "{layout}");
        for stack in stacks {
            assert_eq!(stack[..3], ["leaf", "mid", "main"], "{layout}");
            assert_eq!(stack.last().unwrap(), "_start", "{layout}");
        }
    }
}

#[test]
fn every_layout_gives_the_same_stacks() {
    assert_whole_stacks("");
}

#[test]
#[ignore = "needs lld and mold"]
fn every_linker_gives_the_same_stacks() {
    assert_whole_stacks("-fuse-ld=lld");
    assert_whole_stacks("-fuse-ld=mold");
}

#[test]
fn a_stripped_program_gets_a_hint_then_names_from_a_later_debug_file() {
    let scratch = Scratch::new();
    build_inlined(&scratch, "cc -pie -fPIE -Wl,--build-id");
    scratch.ok("objcopy --only-keep-debug app later && strip app");
    scratch.ok(&format!("{RECORD} -g ./app"));
    let stripped = scratch.run("reperf report --stdio");
    assert!(
        stripped.stderr.contains("it is stripped"),
        "{}",
        stripped.stderr
    );
    let by_function = rows(&scratch, "symbol");
    let (name, samples) = by_function.iter().max_by_key(|row| row.1).unwrap();
    assert!(name.starts_with("[.] 0x") && samples * 10 > by_function.values().sum::<u64>() * 9);

    scratch.ok("mv later app.debug");
    assert_eq!(hottest(&scratch, "symbol"), "[.] outer");
    assert_eq!(hottest(&scratch, "srcfile"), "inlined.c");
    assert!(rows(&scratch, "srcline").contains_key("inlined.c:7"));
    assert!(stacks(&scratch).iter().any(|stack| stack.starts_with(&["inner", "middle", "outer", "main"].map(String::from))));
    assert!(!scratch.ok("reperf script --no-inline").contains("middle"));
}

#[test]
fn time_in_a_stub_goes_to_its_name_and_plain_names_stay_plain() {
    let scratch = Scratch::new();
    // A timer seldom stops in a function of one instruction, so the last call is long.
    scratch.write(
        "lib.c",
        "void f(long n) { while (n--) __asm__ volatile(\"\"); }",
    );
    scratch.write(
        "main.c",
        "#include <time.h>\nvoid f(long);\n\
        int main(void) { while (clock() < 300000) for (int i = 0; i < 1000000; i++) f(0); f(1 << 27); }",
    );
    scratch.ok("cc -O2 -shared -fPIC -o lib.so lib.c && cc -O2 -o app main.c ./lib.so");
    scratch.ok(&format!("{RECORD} ./app"));
    let rows = rows(&scratch, "symbol");
    assert!(
        rows.contains_key("[.] f@plt") && rows.contains_key("[.] f"),
        "{rows:?}"
    );
}

#[test]
#[ignore = "needs g++"]
fn cpp_names_are_demangled_unless_asked_not_to() {
    let scratch = Scratch::new();
    scratch.write(
        "a.cc",
        "#include <ctime>\nvolatile long v;\nnamespace { template <class T> void work(T n) \
        { while (n--) v = v + 1; } }\nint main() { while (clock() < 60000) work(1000000); }",
    );
    scratch.ok(&format!("g++ -o app a.cc && {RECORD} ./app"));
    assert_eq!(
        hottest(&scratch, "symbol"),
        "[.] (anonymous namespace)::work<int>"
    );
    assert_eq!(
        hottest(&scratch, "symbol --no-demangle"),
        "[.] _ZN12_GLOBAL__N_14workIiEEvT_"
    );
}

#[test]
fn samples_go_to_what_was_mapped_and_running_at_their_time() {
    let scratch = Scratch::new();
    let library = "#include <time.h>\nvolatile long v;\n\
        static void NAME(void) { for (long i = 0; i < 300000; i++) v++; }\n\
        void run(void) { for (long end = clock() + 50000; clock() < end;) NAME(); }";
    scratch.write("lib.c", library);
    for name in ["first", "second", "forked", "execed"] {
        scratch.ok(&format!(
            "cc -shared -fPIC -DNAME={name} -o {name}.so lib.c"
        ));
    }
    scratch.ok("cc -o turns \"$PROGRAMS/turns.c\" -ldl -pthread");
    let addresses = scratch.ok(&format!("{RECORD} ./turns"));
    assert_eq!(
        addresses.lines().next(),
        addresses.lines().nth(1),
        "not loaded at one address"
    );

    let script = scratch.ok("reperf script -F comm,ip,sym");
    let words = script
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    let mut turns: Vec<_> = words
        .map(|words| format!("{} {}", words[0], words[2]))
        .collect();
    turns.retain(|turn| {
        ["first", "second", "forked", "execed"]
            .iter()
            .any(|name| turn.ends_with(&format!(" {name}")))
    });
    turns.dedup();
    assert_eq!(
        turns,
        [
            "turns first",
            "turns second",
            "child forked",
            "turns execed"
        ]
    );
}

#[test]
fn a_renamed_function_has_its_own_name_in_each_recording_though_the_build_id_stays() {
    let scratch = Scratch::new();
    for name in ["older", "newer"] {
        scratch.ok(&format!(
            "cc -O2 -Douter={name} -Wl,--build-id -o app \"$PROGRAMS/inlined.c\""
        ));
        scratch.ok(&format!("{RECORD} ./app"));
        assert_eq!(hottest(&scratch, "symbol"), format!("[.] {name}"));
    }
    assert_eq!(hottest(&scratch, "symbol -i perf.data.old"), "[.] older");
}

#[test]
#[ignore = "needs root and perf"]
fn kernel_and_user_symbols_have_the_totals_that_perf_gives() {
    for perf in perfs() {
        let scratch = Scratch::new();
        scratch.build_spin("");
        let workload = "sh -c './spin 50; dd if=/dev/urandom of=/dev/null bs=64 count=100000; ls -lR /usr/include >/dev/null'";
        scratch.ok(&format!(
            "{perf} record -o perf.data -q -e cpu-clock {workload}"
        ));
        let report = format!("{FLAT},symbol --dsos 'spin,[kernel.kallsyms]'");
        let [ours, theirs] = ["reperf", &perf].map(|tool| {
            let mut rows = parse_rows(&scratch.ok(&format!("{tool} {report}")));
            rows.retain(|name, _| !name.contains("0x") && !name.contains("plt"));
            rows
        });
        assert!(ours.len() > 20);
        assert_eq!(ours, theirs);
    }
}
