//! Go, stripped and linked in each way.

use super::*;

pub fn build(scratch: &Scratch, go: &str, flags: &str) {
    // Each scratch folder would otherwise compile the standard library again.
    let cache = format!("GOCACHE={}/go", env!("CARGO_TARGET_TMPDIR"));
    scratch.ok(&format!(
        "cp \"$PROGRAMS/stacks.go\" . && {cache} CC=gcc CGO_ENABLED=1 {go} build {flags} stacks.go"
    ));
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs root, and the runtimes that .ci/run installs"]
fn a_stripped_program_has_names_lines_and_whole_stacks() {
    for (index, go) in installed("go*/bin/go").iter().enumerate() {
        let scratch = Scratch::new();
        let mode = ["pie", "exe"][index % 2];
        build(
            &scratch,
            go,
            &format!("-buildmode={mode} -ldflags='-s -w -linkmode=external'"),
        );
        Stacks::record(&scratch, "./stacks");
        let stacks = with_inlined(&scratch);
        let cut = stacks.share(|it| it.starts_with(CUT));
        assert!(cut < 0.03, "{go}: {cut}");
        let main = "runtime.goexit;runtime.main;main.main;";
        stacks.through("main.mix").assert_all(|it| {
            it.starts_with(&format!("{main}main.inlines;main.mix")) || it.starts_with(CUT)
        });
        assert!(
            stacks
                .through("runtime.asmcgocall")
                .share(|it| it.starts_with(&format!("{main}main.callsC;")))
                > 0.9
        );
        assert!(
            stacks
                .through("runtime.morestack")
                .share(|it| it.contains(";main.down;runtime.morestack;"))
                > 0.5
        );
        assert!(
            stacks
                .through("runtime.systemstack")
                .share(|it| it.starts_with(CUT))
                < 0.1
        );
        assert!(
            stacks
                .through("runtime.mcall")
                .share(|it| it.starts_with(CUT))
                < 0.2
        );
        let lines = scratch.ok("reperf script -F ip,sym,srcline");
        assert!(
            lines.contains("main.mix (inlined)\n  stacks.go:22\n")
                && lines.contains("main.inlines\n  stacks.go:28\n"),
            "{go}"
        );
    }
}

#[test]
#[ignore = "needs go"]
fn without_its_goroutine_a_growing_stack_is_marked_as_cut() {
    let scratch = Scratch::new();
    build(&scratch, "go", "");
    let stacks =
        Stacks::record(&scratch, "--no-memory-reads ./stacks").through("runtime.copystack");
    stacks.assert_all(|stack| !stack.contains("morestack") || stack.starts_with(CUT));
    assert!(stacks.share(|stack| stack.contains("morestack")) > 0.5);
}
