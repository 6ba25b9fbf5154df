//! pprof and folded files, read as recordings are.

use crate::support::*;

const FOLDED: &str = "main;parse 30\nmain;parse;lex 50\nmain 20\n";

#[test]
fn folded_stacks_reach_every_view() {
    let scratch = Scratch::new();
    scratch.write("old", FOLDED);
    scratch.write("new", FOLDED.replace("50", "75"));
    let report = scratch.ok("reperf report -i old -g none -t ,");
    assert!(report.contains("# Stacks: 3 "), "{report}");
    assert_eq!(
        rows(&report),
        [
            "100.00%,20.00%,[.] main",
            "80.00%,30.00%,[.] parse",
            "50.00%,50.00%,[.] lex"
        ]
    );
    for view in ["report --json", "export --format json"] {
        assert!(
            scratch
                .ok(&format!("reperf {view} -i old"))
                .contains(r#""samples_are_stacks":true"#)
        );
    }
    let sorted = "main 20\nmain;parse 30\nmain;parse;lex 50\n";
    assert_eq!(
        scratch.ok("gzip < old | reperf export --format folded -i -"),
        sorted
    );
    assert_eq!(
        scratch.ok("reperf export --format pprof -i old | reperf export --format folded -i -"),
        sorted
    );
    let graph = scratch.ok("reperf flamegraph -i old new -o -");
    assert!(graph.contains("<title>lex (125 events, 55.56%)") && graph.contains("in 6 stacks"));
    let diff = scratch.ok("reperf diff old new -t ,");
    assert!(diff.contains("Noise is unknown"), "{diff}");
    assert_eq!(rows(&diff)[0], "50,75,+25,+50.0%,[.] lex");
}

#[test]
fn folded_text_is_read_as_people_save_it() {
    let scratch = Scratch::new();
    let spellings = [
        FOLDED.replace('\n', "\r\n"),
        FOLDED.replace('\n', "\r"),
        FOLDED.replace(' ', "\t"),
        FOLDED.replace("0\n", "0.0  \n\n"),
        format!("\u{feff}# made by hand\n{}", FOLDED.trim_end()),
        FOLDED.replace("main 20", "main 5\nidle 0\nmain; 15"),
    ];
    scratch.write("plain", FOLDED);
    for text in spellings {
        scratch.write("other", &text);
        let export = |name| scratch.ok(&format!("reperf export --format folded -i {name}"));
        assert_eq!(export("other"), export("plain"), "{text:?}");
    }
}

#[test]
fn what_a_file_does_not_say_is_refused() {
    let scratch = Scratch::new();
    scratch.write("good", FOLDED);
    scratch.write("broken", "main 1\nmain;parse\n");
    scratch.write("fraction", "main 1.5\n");
    scratch.write("differential", "main 1 2\nmain;parse 3 4\n");
    scratch.ok("reperf export --format pprof -i good | gunzip > whole; head -c 40 whole > cut");
    for (line, why) in [
        ("report -i broken", "line 2 is not a folded stack"),
        ("report -i fraction", "has a fraction"),
        ("report -i differential", "two numbers"),
        ("report -i cut", "pprof data is damaged"),
        (
            "report -i good --pid 1",
            "does not say what that filter asks",
        ),
        (
            "report -i good -s cpu",
            "does not say what that sort key asks",
        ),
        ("report -i good --stats", "no header or records"),
        ("report -i good --weigh bytes", "no number 'bytes'"),
        ("annotate -i good", "no instructions"),
        ("export --format firefox -i good", "no time for each sample"),
        (
            "diff --fail-above 5 good good",
            "cannot tell a change from noise",
        ),
    ] {
        let outcome = scratch.run(&format!("reperf {line}"));
        assert!(
            outcome.status == Some(1) && outcome.stderr.contains(why),
            "{line}: {outcome:?}"
        );
    }
}

#[test]
fn a_pprof_export_reports_as_its_recording_does() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    scratch.ok(
        "reperf record -q -g -e cpu-clock:u ./spin 100; reperf export --format pprof -o cpu.pb.gz",
    );
    for keys in ["comm,dso,symbol", "pid,srcline"] {
        let report = |file| {
            scratch.ok(&format!(
                "reperf report -i {file} -d spin -g none -t , -F period,sample,{keys}"
            ))
        };
        let [ours, exported] = ["perf.data", "cpu.pb.gz"].map(report);
        assert!(ours.contains("leaf") || ours.contains("spin.c:"), "{ours}");
        assert_eq!(exported, ours);
    }
    let diff = scratch.ok("reperf diff --fail-above 0 perf.data cpu.pb.gz");
    assert!(diff.contains("(+0.0%)"), "{diff}");
}

#[test]
#[ignore = "needs Go"]
fn the_heap_profile_of_go_has_the_totals_that_pprof_finds() {
    let scratch = Scratch::new();
    scratch.write(
        "main.go",
        r#"package main
import ("os"; "runtime"; "runtime/pprof")
var kept [][]byte
//go:noinline
func grow() { for i := 0; i < 300; i++ { kept = append(kept, make([]byte, 4096)) } }
func main() { runtime.MemProfileRate = 1; grow(); runtime.GC(); pprof.Lookup("allocs").WriteTo(os.Stdout, 0) }"#,
    );
    scratch.ok("go run main.go > heap");
    for (value, unit) in [("alloc_space", "-unit=B"), ("inuse_objects", "")] {
        let top = scratch.ok(&format!(
            "go tool pprof -top {unit} -sample_index={value} heap"
        ));
        let line = top
            .lines()
            .find(|line| line.ends_with(" main.grow"))
            .unwrap();
        let expected = line
            .split_whitespace()
            .next()
            .unwrap()
            .trim_end_matches('B');
        let report = scratch.ok(&format!(
            "reperf report -i heap --weigh {value} -S main.grow -g none -t , -F cost,symbol"
        ));
        assert_eq!(rows(&report), [format!("{expected},[.] main.grow")]);
    }
}
