//! Programs from other compilers and runtimes.

use super::*;

#[test]
fn a_default_rust_build_has_whole_stacks() {
    let scratch = Scratch::new();
    scratch.ok("rustc -O \"$PROGRAMS/frames.rs\"");
    let stacks = Stacks::record(&scratch, "./frames 100");
    stacks.assert_whole();
    stacks.through("frames::leaf").assert_all(|stack| {
        is_under_start(stack, "main;") && stack.ends_with(";frames::main;frames::mid;frames::leaf")
    });
}

#[test]
#[ignore = "needs go"]
fn go_has_whole_stacks_even_without_dwarf() {
    let scratch = Scratch::new();
    scratch.ok("cp \"$PROGRAMS/frames.go\" . && CGO_ENABLED=0 go build -ldflags=-w frames.go");
    let stacks = Stacks::record(&scratch, "./frames");
    assert!(
        stacks.share(|stack| stack.starts_with(CUT)) < 0.03,
        "{stacks:#?}"
    );
    stacks.through("main.leaf").assert_all(|stack| {
        stack.starts_with("runtime.goexit")
            && stack.contains(";runtime.main;main.main;main.mid;main.leaf")
    });
}

#[test]
#[ignore = "needs node"]
fn a_small_javascript_method_keeps_its_caller() {
    let scratch = Scratch::new();
    scratch.write(
        "calls.js",
        "function tiny(x) { return x + 1 | 0 }
        function loop() { let x = 0; for (let i = 0; i < 1e6; i++) x = tiny(x); return x }
        while (process.cpuUsage().user < 8e5) loop()",
    );
    let node = "sh -c 'echo $$ >pid; exec node --perf-basic-prof --no-turbo-inlining calls.js'";
    let mut stacks = Stacks::record(&scratch, node);
    scratch.ok("rm /tmp/perf-$(cat pid).map");
    // V8's marks for optimized code that is specialized to its context.
    stacks.0.retain(|stack| stack.contains("*'tiny "));
    // Until it is compiled, `loop` goes by the name of the interpreter.
    let has_caller = |stack: &str| {
        let mut callers = stack
            .rsplit(';')
            .skip_while(|name| !name.contains("tiny "))
            .skip(1);
        (callers.next()).is_some_and(|name| name.contains("loop ") || name.contains("Interpreter"))
    };
    stacks.assert_all(|stack| has_caller(stack) || stack.starts_with(CUT));
    assert!(stacks.0.len() > 50 && stacks.share(|stack| stack.contains("loop ")) > 0.5);
}

#[test]
#[ignore = "needs node"]
fn javascript_has_whole_stacks() {
    let scratch = Scratch::new();
    scratch.write(
        "load.js",
        "let n = 0; for (let i = 0; i < 1e5; i++) n += JSON.stringify({i}).split('').sort().length",
    );
    let stacks = Stacks::record(&scratch, "node load.js");
    assert!(
        stacks.share(|stack| stack.starts_with(CUT)) < 0.03,
        "{stacks:#?}"
    );
}

#[test]
#[ignore = "needs python3.13"]
fn python_has_whole_stacks_through_its_trampolines() {
    let scratch = Scratch::new();
    scratch.write("load.py", "def inner(): return sum(range(9999))\ndef outer(): [inner() for _ in range(1000)]\nouter()");
    // The command may be a launcher script that takes as long as the load.
    let python = scratch.ok("python3.13 -c 'import sys; print(sys.executable)'");
    let stacks = Stacks::record(
        &scratch,
        &format!("--no-memory-reads '{}' -X perf load.py", python.trim()),
    );
    stacks.assert_whole();
    let is_right = |stack: &str| stack.starts_with("_start;") && stack.contains(";py::outer:");
    assert!(stacks.share(|stack| stack.contains(";py::inner:")) > 0.5);
    stacks.assert_all(|stack| !stack.contains(";py::inner:") || is_right(stack));
}
