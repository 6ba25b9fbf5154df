//! `flamegraph`: the picture as drawn, and the page in a real browser.

use crate::exports::{tangled, uneven};
use crate::support::Scratch;
use crate::support::synthetic::{KERNEL, Synthetic};

const MARKUP: &str = r#"]]></script><script>console.log("ran")</script>&amp<b x="'">"#;

#[derive(Debug)]
struct Drawn {
    tooltip: String,
    x: f64,
    y: f64,
    width: f64,
    fill: String,
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).unwrap().1.split_once(end).unwrap().0
}

fn boxes(svg: &str) -> Vec<Drawn> {
    let drawn = |line| {
        let number = |start| between(line, start, "\"").parse().unwrap();
        Drawn {
            tooltip: between(line, "<title>", "</title>").into(),
            x: number(" x=\""),
            y: number(" y=\""),
            width: number(" width=\""),
            fill: between(line, "fill=\"", "\"").into(),
        }
    };
    svg.lines()
        .filter(|line| line.starts_with("<g><title>"))
        .map(drawn)
        .collect()
}

fn named<'a>(boxes: &'a [Drawn], name: &str) -> &'a Drawn {
    let found = boxes
        .iter()
        .find(|drawn| drawn.tooltip.starts_with(&format!("{name} (")));
    found.unwrap_or_else(|| panic!("no {name} in {boxes:?}"))
}

fn data(svg: &str) -> serde_json::Value {
    serde_json::from_str(between(svg, r#"type="application/json">"#, "</script>")).unwrap()
}

#[test]
fn widths_follow_periods_and_callees_stand_on_callers() {
    let scratch = uneven();
    scratch.ok("reperf flamegraph");
    let drawn = boxes(&scratch.ok("cat flamegraph.svg"));
    let [main, a, b] = ["main", "a", "b"].map(|name| named(&drawn, name));
    assert_eq!(b.tooltip, "b (10000 events, 99.11%)");
    assert!((b.width / main.width - 0.991).abs() < 0.001);
    assert!(a.x == main.x && (a.x + a.width..a.x + a.width + 1.0).contains(&b.x));
    assert!(a.y == b.y && b.y < main.y);

    let reversed = boxes(&scratch.ok("reperf flamegraph --reverse -o -"));
    let names: Vec<_> = reversed
        .iter()
        .map(|drawn| drawn.tooltip.split(' ').next().unwrap())
        .collect();
    assert_eq!(names, ["all", "a", "main", "app", "b", "main", "app"]);
    assert!(reversed[0].y < reversed[1].y);
}

#[test]
fn cut_stacks_stand_on_a_mark_of_their_own() {
    let mut recording = Synthetic::new(&["cycles"]);
    recording.events[0].attr.sample_max_stack = 3;
    recording
        .stack(0, 1, "main;near")
        .stack(0, 3, "deep;deeper;deepest");
    let scratch = Scratch::new();
    scratch.write("perf.data", recording.file());
    let drawn = boxes(&scratch.ok("reperf flamegraph -o -"));
    let (cut, main) = (named(&drawn, "[stack cut]"), named(&drawn, "main"));
    assert!(cut.tooltip.ends_with("75.00%)") && cut.y == main.y && cut.fill != main.fill);
}

#[test]
fn a_large_tree_is_trimmed_but_keeps_more_than_is_drawn() {
    let scratch = Scratch::new();
    scratch.write("perf.data", tangled(3, 40_000).file());
    let svg = scratch.ok("reperf flamegraph -o -");
    let data = data(&svg);
    let kept = data["depth"].as_array().unwrap().len();
    assert!(
        svg.len() < 3 << 20 && kept > 20 * boxes(&svg).len(),
        "{} {kept}",
        svg.len()
    );
    assert_eq!(
        (&data["settings"]["partial"], &data["samples"][0]),
        (&true.into(), &40_000.into())
    );
}

#[test]
fn a_differential_graph_colours_by_absolute_inclusive_cost() {
    let scratch = Scratch::new();
    for (file, event, comm, fa, fc) in [
        ("old", "cpu-clock", "one", 200, 100),
        ("new", "task-clock", "two", 40, 200),
    ] {
        let mut recording = Synthetic::new(&[event]);
        recording.comm(comm, true);
        for (stack, count) in [("main;fa;leaf", fa), ("main;fb", 200), ("main;fc", fc)] {
            (0..count).for_each(|_| _ = recording.stack(0, 1_000_000, stack));
        }
        scratch.write(file, recording.file());
    }
    let outcome = scratch.run("reperf flamegraph --diff old -i new -o -");
    assert!(
        outcome
            .stderr
            .contains("task-clock of new is taken for cpu-clock"),
        "{outcome:?}"
    );
    assert!(
        outcome
            .stdout
            .contains("440.00 ms in 440 samples, was 500.00 ms")
    );
    let drawn = boxes(&outcome.stdout);
    let redness = |name| {
        let colour = i32::from_str_radix(&named(&drawn, name).fill[1..], 16).unwrap();
        ((colour >> 16) - (colour & 255)) / 64
    };
    assert_eq!(
        ["fa", "fb", "fc"].map(|name| redness(name).signum()),
        [-1, 0, 1]
    );
}

#[test]
fn a_differential_graph_matches_a_rebuilt_and_renamed_program() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    scratch.ok("cc -O1 -g -o renamed \"$PROGRAMS/spin.c\"");
    scratch.ok("reperf record -g -o old ./spin && reperf record -g ./renamed");
    let data = data(&scratch.ok("reperf flamegraph --diff old -o -"));
    let position = |column: &str, value: serde_json::Value| {
        data[column]
            .as_array()
            .unwrap()
            .iter()
            .position(|it| *it == value)
            .unwrap()
    };
    let mid = position("label", position("names", "mid".into()).into());
    assert!(data["old"][mid].as_f64().unwrap() > 0.5 * data["old"][0].as_f64().unwrap());
}

fn with_markup() -> Scratch {
    let mut recording = Synthetic::new(&["cpu-clock"]);
    let chain = [
        KERNEL,
        recording.function(MARKUP),
        recording.function("main"),
    ];
    recording.comm(b"<i>\x01\xff", true).chain(0, 7500, &chain);
    recording
        .stack(0, 2498, "main;parse;copy")
        .stack(0, 2, "main;parse;tiny");
    let scratch = Scratch::new();
    scratch.write("perf.data", recording.file());
    scratch.ok("reperf flamegraph --title '<b>&'");
    scratch
}

#[test]
fn markup_in_names_is_escaped_everywhere() {
    let svg = with_markup().ok("cat flamegraph.svg");
    assert_eq!(
        (svg.matches("<script").count(), svg.matches("]]>").count()),
        (2, 1)
    );
    assert!(
        !["<b", "<i>", "\u{1}", "&amp<"]
            .iter()
            .any(|markup| svg.contains(markup))
    );
    assert!(
        data(&svg)["names"]
            .as_array()
            .unwrap()
            .contains(&MARKUP.into())
    );
}

#[test]
#[ignore = "needs chromium"]
fn a_browser_zooms_searches_and_keeps_names_as_text() {
    let scratch = with_markup();
    let user = format!(
        "<script><![CDATA[{}]]></script></svg>",
        include_str!("user.js")
    );
    scratch.write(
        "page.svg",
        scratch.ok("cat flamegraph.svg").replace("</svg>", &user),
    );
    let log = scratch.ok(
        r#"chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
           --disable-component-update --disable-sync $([ "$(id -u)" = 0 ] && echo --no-sandbox) \
           --user-data-dir=profile --enable-logging=stderr --window-size=1200,800 \
           --dump-dom "file://$PWD/page.svg" 2>&1 >/dev/null"#,
    );
    let console = log.lines().filter(|line| line.contains(":CONSOLE"));
    let console: Vec<_> = console
        .map(|line| between(line, "] \"", "\", source: "))
        .collect();
    let object = MARKUP.rsplit('/').next().unwrap();
    let expected = [
        format!("shown: all|<i>\\x01\\xff|main|{MARKUP}|parse|copy"),
        format!("hovered: 75.00%, 7.50 µs, 1 sample: {MARKUP} ({object})"),
        "zoomed: 4 times as wide, with detail".into(),
        "^(parse|copy)$ Matched: 25.00% in 2 boxes".into(),
        "<b x=( Matched: 0.00% in 0 boxes".into(),
        "reset: true".into(),
        "scripts: 3".into(),
    ];
    assert_eq!(console, expected, "{log}");
}
