use ratatui::crossterm::event::{MouseButton, MouseEventKind};
use reperf::analysis::SortKey;

use super::Visit;
use crate::support::synthetic::{Random, Synthetic};
use crate::support::*;

const CLICK: MouseEventKind = MouseEventKind::Down(MouseButton::Left);
const USUAL: [SortKey; 3] = [SortKey::COMM, SortKey::DSO, SortKey::SYMBOL];

fn program() -> Synthetic {
    let mut recording = Synthetic::new(&["cpu-clock"]);
    recording.comm("app", false);
    recording
        .stack(0, 50, "_start;main;parse;copy")
        .stack(0, 20, "_start;main;emit;copy");
    recording.stack(0, 20, "_start;main;parse");
    recording
        .on(200, 200)
        .comm("helper", false)
        .stack(0, 10, "run;hash");
    recording
}

fn many_rows() -> Synthetic {
    let mut recording = Synthetic::new(&["cpu-clock"]);
    (0..100).for_each(|index| {
        _ = recording.stack(0, 1000 - index, &format!("main;via{};f{index}", index % 3))
    });
    recording
}

#[test]
fn the_first_screen_shows_where_time_goes() {
    let mut visit = Visit::of(&program(), &[SortKey::SYMBOL]);
    assert_eq!(
        visit.body(),
        [
            "+ 70.00% [k] copy",
            "+ 20.00% [k] parse",
            "+ 10.00% [k] hash"
        ]
    );
    assert_eq!(
        visit.press("s").body()[..2],
        ["+ 90.00% 0.00% [k] _start", "+ 90.00% 0.00% [k] main"]
    );
}

#[test]
fn trees_open_a_level_at_a_time_or_whole() {
    let mut visit = Visit::of(&program(), &[SortKey::SYMBOL]);
    let closed = visit.body();
    assert_eq!(
        visit.press("+").body()[..3],
        ["- 70.00% [k] copy", "+ 50.00% parse", "+ 20.00% emit"]
    );
    assert_eq!(
        visit.press("↓\n").body()[1..5],
        ["- 50.00% parse", "│ main", "│ _start", "+ 20.00% emit"]
    );
    assert_eq!(visit.press("↓↓←").selected(), "- 50.00% parse");
    assert_eq!(visit.press("e").body().len(), 9);
    assert_eq!(visit.press("e").body(), closed);
    assert_eq!(visit.press("E").body().len(), 12);
    assert_eq!(visit.press("⇲C").body(), closed);
    assert_eq!(visit.selected(), "+ 10.00% [k] hash");
}

#[test]
fn callers_and_callees_keep_the_selected_function() {
    let mut visit = Visit::of(&program(), &[SortKey::SYMBOL]);
    assert_eq!(visit.press("↓r").selected(), "- 70.00% 20.00% [k] parse");
    assert_eq!(visit.press("↓").selected(), "50.00% copy");
    assert_eq!(visit.press("r↓").selected(), "- 70.00% main");
    assert_eq!(visit.press("s↓").selected(), "- 20.00% main");
}

#[test]
fn zooms_and_the_search_narrow_the_list_and_escape_undoes_them() {
    let mut visit = Visit::of(&program(), &USUAL);
    let all = visit.body();
    assert_eq!(visit.press("↓t").body(), all[..2]);
    assert_eq!(visit.press("d").body(), all[1..2]);
    assert_eq!(visit.press("\x1b\x1b").body(), all);
    assert_eq!(visit.selected(), all[1]);
    assert_eq!(
        visit.press("/^(hash|co.y)$\n").body(),
        [all[0].clone(), all[2].clone()]
    );
    assert_eq!(
        visit.press("/Copy(\n").body(),
        ["No row matches; Esc shows more."]
    );
    assert_eq!(visit.press("EeP+a\nn\x1b\x1b").press("C").body(), all);
}

#[test]
fn the_menu_does_what_its_keys_do() {
    let mut visit = Visit::of(&program(), &USUAL);
    assert!(
        visit
            .press("\n")
            .text()
            .contains("t Zoom into the thread app"),
        "{}",
        visit.text()
    );
    assert_eq!(visit.press("↓↓↓↓↓\n").body().len(), 2);
}

#[test]
fn a_file_of_two_events_opens_on_the_busy_one_and_says_so() {
    let mut recording = Synthetic::new(&["faults", "cycles"]);
    (0..15).for_each(|_| _ = recording.stack(0, 1, "idle"));
    (0..820).for_each(|_| _ = recording.stack(1, 1, "work"));
    let mut visit = Visit::of(&recording, &[SortKey::SYMBOL]);
    assert!(visit.lines()[0].starts_with("Samples: 820 of cycles (2/2)"));
    assert!(visit.lines()[23].contains("busiest of 2 events"));
    assert_eq!(visit.press("\t").body(), ["+ 100.00% [k] idle"]);
}

#[test]
fn shares_follow_periods_not_counts() {
    let mut recording = Synthetic::new(&["cpu-clock"]);
    (0..90).for_each(|_| _ = recording.stack(0, 1, "a"));
    (0..10).for_each(|_| _ = recording.stack(0, 1000, "b"));
    let mut visit = Visit::of(&recording, &[SortKey::SYMBOL]);
    assert_eq!(visit.body()[0], "+ 99.11% [k] b");
    assert!(visit.press("g↓").lines()[22].starts_with("99.11% b"));
}

#[test]
fn the_saved_file_has_every_row_as_it_is_folded() {
    let mut visit = Visit::of(&program(), &[SortKey::SYMBOL]);
    let expected = "\
-    70.00%  [k] copy
   - 50.00% parse
        main
        _start
   + 20.00% emit
+    20.00%  [k] parse
+    10.00%  [k] hash
";
    assert_eq!(visit.press("→→→").saved("perf.hist.0"), expected);
    assert_eq!(visit.saved("perf.hist.1"), expected);
    let mut long = Visit::of(&many_rows(), &[SortKey::SYMBOL]);
    assert_eq!(long.press("E").saved("perf.hist.0").lines().count(), 300);
}

#[test]
fn the_cursor_stays_on_a_full_screen() {
    let mut visit = Visit::of(&many_rows(), &[SortKey::SYMBOL]);
    assert!(visit.press("⇟").selected().ends_with("f20"));
    assert_eq!(visit.press("E⇲").selected(), "│ main");
    assert_eq!(visit.body().len(), 21);
    assert!(visit.press("C").selected().ends_with("f99"));
    assert_eq!(visit.resize(200, 50).body().len(), 47);
    assert!(visit.resize(40, 5).selected().ends_with("f99"));
}

#[test]
fn the_mouse_selects_folds_and_scrolls() {
    let mut visit = Visit::of(&many_rows(), &[SortKey::SYMBOL]);
    assert!(visit.mouse(CLICK, 30, 6).selected().ends_with("f4"));
    assert!(visit.mouse(CLICK, 30, 6).selected().starts_with('-'));
    assert!(visit.mouse(MouseEventKind::ScrollDown, 0, 0).body()[0].ends_with("f3"));
}

#[test]
fn the_flame_graph_gives_each_frame_its_width_and_zooms() {
    let mut visit = Visit::of(&program(), &USUAL);
    let levels = [
        "▏all",
        "▏app ▏helper",
        "▏_start ▏run",
        "▏main ▏hash",
        "▏parse ▏emit",
        "▏copy ▏copy",
    ];
    assert_eq!(visit.press("g").lines()[1..7], levels);
    assert_eq!(visit.terminal.backend().buffer()[(56, 5)].symbol(), "▏");
    assert_eq!(
        visit.press("↓↓↓↓→\n").lines()[4..7],
        ["▏main", "▏emit", "▏copy"]
    );
    assert!(visit.lines()[22].starts_with("20.00% emit"));
    assert_eq!(visit.press("\x1b").lines()[1..7], levels);
    assert!(visit.mouse(CLICK, 75, 4).lines()[22].starts_with("10.00% hash"));
}

#[test]
fn long_names_are_shortened_and_one_key_shows_them_whole() {
    let name = format!(
        "outer::inner::Table<{}>::insert",
        "std::pair<int, long>, ".repeat(5) + "last_argument"
    );
    let mut recording = Synthetic::new(&["cpu-clock"]);
    let mut visit = Visit::of(recording.stack(0, 1, &name), &[SortKey::SYMBOL]);
    assert_eq!(
        visit.body(),
        ["+ 100.00% [k] outer::inner::Table<…>::insert"]
    );
    assert!(visit.press("n").text().contains("last_argument>::insert"));
}

#[test]
fn annotation_opens_on_the_hottest_instruction() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    scratch.ok("reperf record -q -g ./spin 100");
    let mut visit = Visit::open(scratch, &USUAL);
    let list = visit.text();
    assert!(
        visit.press("a").lines()[0].ends_with("in leaf"),
        "{}",
        visit.text()
    );
    assert!(visit.text().contains("sink += i"));
    let share = |line: String| line.split('%').next().unwrap().parse::<f64>().unwrap();
    assert!(share(visit.selected()) >= share(visit.press("\t").selected()));
    assert_eq!(visit.press("q").text(), list);
}

#[test]
fn no_keys_names_or_sizes_break_the_screen() {
    let names = [
        "a\x1b[2Jb",
        "new\nline\u{202e}",
        "界<界::界>::界",
        "f",
        "g",
        "\u{9b}31m",
    ];
    let keys: Vec<char> = "↑↓↓↓←→→⇞⇟⇱⇲\t\n\x1b+eEcCsrgadt/nim?q(".chars().collect();
    for seed in 0..12 {
        let (mut random, mut recording) = (Random(seed), Synthetic::new(&["one\x07", "two"]));
        recording.comm(b"\x1b]0;\xff", false);
        for _ in 0..40 {
            let stack: Vec<&str> = (0..=random.below(12))
                .map(|_| names[random.below(names.len())])
                .collect();
            recording.stack(random.below(2), 1 << random.below(64), &stack.join(";"));
        }
        let mut visit = Visit::of(&recording, &USUAL[seed as usize % 3..]);
        for _ in 0..250 {
            match random.below(12) {
                0 => visit.resize(
                    [0, 1, 7, 40, 130][random.below(5)],
                    [0, 1, 2, 3, 4, 12][random.below(6)],
                ),
                1 => visit.mouse(CLICK, random.below(50) as u16, random.below(14) as u16),
                _ => visit.press(&keys[random.below(keys.len())].to_string()),
            };
            let mut cells = visit.terminal.backend().buffer().content.iter();
            assert!(cells.all(|cell| {
                !cell
                    .symbol()
                    .contains(|c: char| c.is_control() || c == '\u{202e}')
            }));
        }
        assert!(
            !visit
                .saved("perf.hist.0")
                .contains(|c: char| c.is_control() && c != '\n')
        );
    }
}

#[test]
fn callers_start_at_the_function_not_at_what_is_inlined_into_it() {
    let scratch = Scratch::new();
    scratch.ok("cc -O2 -g -o phases $PROGRAMS/phases.c && reperf record -q -g ./phases 60 0");
    let body = Visit::open(scratch, &[SortKey::SYMBOL]).press("+").body();
    assert!(
        body[0].ends_with("fa") && body[1].ends_with("% main"),
        "{body:?}"
    );
}
