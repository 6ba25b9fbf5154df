//! Mixed stacks of real runtimes, whose JIT files are deleted before the report.

use crate::archive::assert_travels;
use crate::names::recorded::{RECORD, passes_through, stacks};
use crate::support::*;

/// Deletes the JIT files of the processes whose ids are in `./pid`.
pub const DELETE: &str =
    "for pid in $(cat pid); do rm -f jit-$pid.dump /tmp/perf-$pid.map /tmp/jit-$pid.dump; done";

/// Records `command` and checks that most stacks through `frames[0]` go on through the rest.
#[track_caller]
fn assert_mixed_stacks(scratch: &Scratch, options: &str, command: &str, frames: &[&str]) {
    scratch.ok(&format!(
        "{RECORD} -g {options} sh -c 'echo $$ > pid; exec {command}' && {DELETE}"
    ));
    let mut stacks = stacks(scratch);
    stacks.retain(|stack| passes_through(stack, &frames[..1]));
    let (whole, broken): (Vec<_>, Vec<_>) = stacks
        .iter()
        .partition(|stack| passes_through(stack, frames));
    assert!(
        whole.len() > 20 && whole.len() > 4 * broken.len(),
        "{} whole; {} like {:#?}",
        whole.len(),
        broken.len(),
        broken.last()
    );
}

#[cfg(target_arch = "x86_64")]
const COUNTDOWN: &str = "0xff, 0xcf, 0x75, 0xfc, 0xc3"; // 1: dec %edi; jnz 1b; ret
#[cfg(target_arch = "aarch64")]
const COUNTDOWN: &str = "0, 4, 0, 0x71, 0xe1, 0xff, 0xff, 0x54, 0xc0, 3, 0x5f, 0xd6"; // 1: subs w0, w0, 1; b.ne 1b; ret

const LOOP: &str = "./runtime pid list 0 'generated loop' run 0 loop 100";

pub fn build_runtime(scratch: &Scratch) {
    scratch.ok(&format!(
        "cc -DCODE='{COUNTDOWN}' -o runtime \"$PROGRAMS/runtime.c\""
    ));
}

#[test]
fn names_survive_the_map_and_travel_in_an_archive() {
    let scratch = Scratch::new();
    build_runtime(&scratch);
    scratch.ok(&format!("{RECORD} {LOOP} && {DELETE}"));
    assert_travels(scratch, "generated loop", "true");
}

#[test]
#[ignore = "needs perf"]
fn the_map_of_a_recording_by_perf_travels_too() {
    let scratch = Scratch::new();
    build_runtime(&scratch);
    scratch.ok(&format!(
        "perf record -o perf.data -q -e cpu-clock:u {LOOP}"
    ));
    assert_travels(scratch, "generated loop", DELETE);
}

const SCRIPT: &str = "\
function hot(n) { let s = 0;
  for (let i = 0; i < n; i++) s = (s * 31 + i) | 0;
  return s; }
function caller() { let s = 0; while (process.cpuUsage().user < 5e5) s += hot(1e6); return s; }
caller();
";

#[test]
#[ignore = "needs node"]
fn node() {
    let scratch = Scratch::new();
    scratch.write("app.js", SCRIPT);
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let command =
            format!("node {flag} --interpreted-frames-native-stack --no-turbo-inlining app.js");
        assert_mixed_stacks(&scratch, "", &command, &["hot ", "caller ", "node::Start"]);
    }
    let lines =
        scratch.ok("reperf report --stdio -q --no-children -g none --sort srcline | head -5");
    assert!(
        lines.lines().next().unwrap().contains("app.js:2"),
        "{lines}"
    );

    scratch.ok(&format!("{RECORD} node app.js"));
    assert!(
        scratch
            .run("reperf report --stdio")
            .stderr
            .contains("--perf-basic-prof")
    );
}

#[test]
#[ignore = "needs java and javac"]
fn java() {
    let scratch = Scratch::new();
    scratch.write("App.java", "class App { static int hot(int n) { int s = 0; for (int i = 0; i < n; i++) s = s * 31 + i; return s; }\n\
        static int caller() { return hot(2000) + 1; }\n\
        public static void main(String[] a) { int s = 0; for (int i = 0; i < 300000; i++) s += caller(); System.out.println(s); } }");
    scratch.ok("javac App.java");
    let flags = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";
    let command = format!("java {flags} -Xbatch -XX:-Inline App");
    assert_mixed_stacks(
        &scratch,
        "--no-memory-reads",
        &command,
        &["App.hot", "App.caller", "JavaCalls::call_helper"],
    );
}

#[test]
#[ignore = "needs python3.13"]
fn python() {
    let scratch = Scratch::new();
    scratch.write(
        "app.py",
        "import time\ndef hot():\n    for i in range(100000): i * i\n\
        def caller():\n    while time.process_time() < 0.3: hot()\ncaller()\n",
    );
    for option in ["perf", "perf_jit"] {
        let frames = ["py::hot", "py::caller", "py::<module>", "Py_RunMain"];
        assert_mixed_stacks(
            &scratch,
            "--no-memory-reads",
            &format!("python3.13 -X {option} app.py"),
            &frames,
        );
    }
}
