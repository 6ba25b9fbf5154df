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
    let stacks = Stacks::record(&scratch, &format!("'{}' -X perf load.py", python.trim()));
    stacks.assert_whole();
    let is_right = |stack: &str| stack.starts_with("_start;") && stack.contains(";py::outer:");
    assert!(stacks.share(|stack| stack.contains(";py::inner:")) > 0.5);
    stacks.assert_all(|stack| !stack.contains(";py::inner:") || is_right(stack));
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs a kernel that runs 32-bit programs"]
fn a_32_bit_program_is_cut_after_its_first_frame() {
    let scratch = Scratch::new();
    let program = "volatile int i; void _start(void) { while (++i < 50000000); __asm__(\"int $128\" :: \"a\"(1), \"b\"(0)); }";
    scratch.write("old.c", program);
    scratch.ok("cc -m32 -O2 -nostdlib -static -o old old.c");
    Stacks::record(&scratch, "./old")
        .through("_start")
        .assert_all(|stack| stack == format!("{CUT};_start"));
}
