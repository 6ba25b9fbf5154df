//! HotSpot, with no flag.

use super::*;

pub fn javas() -> Vec<String> {
    installed("jdk*/bin/java")
}

pub fn with_turns() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("javac --release 11 -d . \"$PROGRAMS/Turns.java\"");
    scratch
}

fn record(scratch: &Scratch, command: &str) -> Stacks {
    run(scratch, &format!("record -g -F 500 {command}"));
    with_inlined(scratch)
}

#[track_caller]
fn assert_turns(stacks: &Stacks) {
    for side in ["A", "B"] {
        let calls = format!(";call_stub;Turns.main;Turns.hot{side};Turns.leaf{side}");
        let leaves = stacks.through(&format!("Turns.leaf{side}"));
        leaves.assert_all(|it| it.contains(&calls) || it.starts_with(CUT));
        assert!(leaves.share(|it| it.starts_with(CUT)) < 0.02);
    }
}

/// Each plugin has a number, and they run in order.
#[track_caller]
fn assert_plugins_apart(stacks: &Stacks) {
    stacks.assert_all(|it| has_one_number(it, &["Plugin", "step"]));
    let numbers = Vec::from_iter(
        stacks
            .0
            .iter()
            .filter_map(|it| it.split_once(".step")?.1.get(..4)),
    );
    assert!(numbers.len() > 5 && numbers.is_sorted(), "{numbers:?}");
}

#[test]
#[ignore = "needs javac, and the runtimes that .ci/run installs"]
fn a_busy_service_has_whole_stacks_in_every_version() {
    let scratch = with_turns();
    for java in javas() {
        let stacks = record(&scratch, &format!("{java} Turns 3000 service"));
        let cut = stacks.share(|it| it.starts_with(CUT));
        assert!(cut < 0.05, "{java}: {cut}");
        let native = ";Turns.serve;java.util.zip.Deflater.deflate(byte[]);";
        let through_jni = stacks.through("Java_java_util_zip_Deflater_deflateBytesBytes");
        through_jni.assert_all(|it| {
            it.starts_with(CUT) || it.contains(native) && it.contains(";java.lang.Thread.run;")
        });
    }
}

#[test]
#[ignore = "needs javac, and the runtimes that .ci/run installs"]
fn each_tier_has_its_methods_and_lines_and_none_is_crossed() {
    let scratch = with_turns();
    let source = std::fs::read_to_string(testdata("programs/Turns.java")).unwrap();
    let line_of = |text| {
        format!(
            "Turns.java:{}",
            1 + source.lines().position(|it| it.contains(text)).unwrap()
        )
    };
    let described = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";
    for java in [javas().first(), javas().last()].into_iter().flatten() {
        for (flags, has_own_line) in [
            ("-Xint", true),
            ("-XX:TieredStopAtLevel=1", false),
            ("-XX:+UseG1GC", false),
            (described, true),
        ] {
            assert_turns(&record(&scratch, &format!("{java} {flags} Turns 1200")));
            let lines = scratch.ok("reperf script -F ip,sym,srcline");
            assert!(lines.contains(&line_of("sink = leafA(i)")), "{flags}");
            assert!(
                lines.contains(&line_of("n * 37 ^ i")) || !has_own_line,
                "{flags}"
            );
        }
    }
}

#[test]
#[ignore = "needs javac, and the runtimes that .ci/run installs"]
fn a_class_that_is_unloaded_lends_no_name_to_the_next() {
    let scratch = with_turns();
    for java in [javas().first(), javas().last()].into_iter().flatten() {
        let stacks = record(&scratch, &format!("{java} Turns 2500 unload"));
        assert_plugins_apart(&stacks);
    }
}

#[test]
#[ignore = "needs javac, and the runtimes that .ci/run installs"]
fn code_that_is_swept_lends_no_name_to_the_next() {
    let scratch = with_turns();
    for java in installed("jdk1?/bin/java") {
        // Without a thread of this name, the recorder takes it that nothing is swept.
        scratch.ok(&format!(
            "{PRELUDE}{java} Turns 600000 & target=$!; trap 'kill $target' EXIT
             await 'grep -qx \"Sweeper thread\" /proc/$target/task/*/comm'"
        ));
        let command = format!("{java} -XX:ReservedCodeCacheSize=4m Turns 2500 unload");
        let stacks = record(&scratch, &command);
        assert_plugins_apart(&stacks);
    }
}

#[test]
#[ignore = "needs root, java and javac"]
fn an_ordinary_user_reads_their_own_running_jvm_with_or_without_stacks() {
    let scratch = with_turns();
    open_to_all(&scratch);
    scratch.write(
        "job",
        format!(
            "{PRELUDE}java -XX:-UsePerfData Turns 600000 & target=$!; trap 'kill $target' EXIT
         await '[ $(cut -d \" \" -f 14 /proc/$target/stat) -gt 60 ]'
         ./reperf record -e cpu-clock -F 500 -o flat.data -p $target sleep 1
         ./reperf record -e cpu-clock -F 500 -g -p $target sleep 2"
        ),
    );
    run(
        &scratch,
        &format!("PATH=/usr/bin:/bin {AS_NOBODY} bash -e job; chown 0 *.data"),
    );
    assert_turns(&with_inlined(&scratch));
    let flat = scratch.ok("reperf report -i flat.data --stdio -s dso,sym");
    assert!(
        rows(&flat)[0].contains("[java]") && rows(&flat)[0].contains("Turns."),
        "{flat}"
    );
}

#[test]
#[ignore = "needs java and javac"]
fn a_jvm_that_is_not_read_has_one_row_and_says_why() {
    let scratch = with_turns();
    let said = run(
        &scratch,
        "record -k realtime java Turns 800; reperf report --stdio -s dso,sym >report",
    );
    assert!(
        said.contains("Methods of a JVM are not shown: they need a clock"),
        "{said}"
    );
    assert_eq!(
        scratch.ok("grep JIT report | cut -d ']' -f 3"),
        " [unnamed code\n"
    );
}
