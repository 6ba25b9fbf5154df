//! Programs that run `perf` for stacks.

use super::*;

#[test]
#[ignore = "needs cargo-flamegraph"]
fn cargo_flamegraph_draws_a_default_rust_project() {
    let scratch = Scratch::new();
    scratch.ok("cargo new -q --vcs none frames && cp \"$PROGRAMS/frames.rs\" frames/src/main.rs");
    scratch.ok("cd frames && unset CARGO_TARGET_DIR && PERF=\"$REPERF\" cargo flamegraph --post-process 'tee folded' -- 300");
    let folded = String::from_utf8(scratch.read("frames/folded")).unwrap();
    let is_right = |stack: &str| {
        stack.starts_with("frames;_start;")
            && stack.contains(";frames::main;frames::mid;frames::leaf")
    };
    assert!(
        folded
            .lines()
            .all(|stack| is_right(stack) || !stack.contains("frames::leaf")),
        "{folded}"
    );

    let graph = String::from_utf8(scratch.read("frames/flamegraph.svg")).unwrap();
    let title = graph.split("<title>frames::leaf (").nth(1).unwrap();
    let percent = title.split('%').next().unwrap().rsplit(' ').next().unwrap();
    assert!(percent.parse::<f64>().unwrap() > 90.0, "{percent}");
}
