//! CPython, with no flag.

use super::*;
use crate::record::cgroups::in_own_cgroup;

pub fn pythons() -> Vec<String> {
    installed("python*/bin/python")
}

/// The oldest has a native frame for each of its own, and the newest has not.
fn oldest_and_newest() -> Vec<String> {
    [
        installed("python3.8/bin/python"),
        installed("python3.14/bin/python"),
    ]
    .concat()
}

fn styled(scratch: &Scratch, python: &str, style: &str) -> Stacks {
    Stacks::record(
        scratch,
        &format!("{python} \"$PROGRAMS/styles.py\" {style}"),
    )
}

#[track_caller]
fn assert_turns(stacks: &Stacks) {
    // From 3.11 the names are qualified.
    let stacks = Stacks(Vec::from_iter(
        stacks.0.iter().map(|it| it.replace(";Turns.", ";")),
    ));
    for (own, other) in [("a", "b"), ("b", "a")] {
        let calls = [
            format!(";work;hot_{own};leaf_{own}"),
            format!(";work;hot_{own};yield_{own};leaf_{own}"),
        ];
        let is_right = |stack: &str| {
            calls.iter().any(|it| stack.contains(it)) && !stack.contains(&format!("leaf_{other}"))
        };
        stacks.through(&format!("leaf_{own}")).assert_all(is_right);
    }
    let working = stacks.0.iter().position(|it| it.contains(";work")).unwrap();
    let last = stacks
        .0
        .iter()
        .rposition(|it| it.contains(";work"))
        .unwrap();
    let unread = Stacks(stacks.0[working..last].to_vec())
        .share(|it| it.contains("_PyEval_EvalFrameDefault"));
    assert!(unread < 0.01, "{unread}");
}

#[test]
#[ignore = "needs root, and the runtimes that .ci/run installs"]
fn every_version_has_its_frames_and_none_is_crossed() {
    for python in pythons() {
        let scratch = Scratch::new();
        assert_turns(&Stacks::record(
            &scratch,
            &format!("{python} \"$PROGRAMS/turns.py\" 0.8 3"),
        ));
        let all = scratch.ok("reperf script -F ip,sym --show-interpreter");
        assert!(all.contains("_PyEval_EvalFrameDefault") && all.contains("leaf_a"));
    }
}

#[test]
#[ignore = "needs root, and the runtimes that .ci/run installs"]
fn tasks_forks_recursion_and_other_alphabets() {
    for python in oldest_and_newest() {
        let scratch = Scratch::new();
        let deep = format!(";deep{};spin", ";down".repeat(801));
        for (style, calls) in [
            ("tasks", ";outer;inner;spin"),
            ("forks", ";<module>;forks;spin"),
            ("deep", &deep),
            ("größe", ";<module>;größe;spin"),
        ] {
            styled(&scratch, &python, style)
                .through("spin")
                .assert_all(|it| it.contains(calls));
        }
        let stacks = styled(&scratch, &python, "bottomless").through("spin");
        stacks.assert_all(|it| it.contains("[frames missing];down;down;"));
    }
}

#[test]
#[ignore = "needs root, and the runtimes that .ci/run installs"]
fn native_frames_keep_their_places() {
    for python in oldest_and_newest() {
        let scratch = Scratch::new();
        styled(&scratch, &python, "library")
            .through("deflate")
            .assert_all(|it| it.contains(";<module>;library;"));
        styled(&scratch, &python, "callback")
            .through("spin")
            .assert_all(|stack| {
                let places = [";callback;", ";ffi_call;", "qsort", "compare;spin"]
                    .map(|name| stack.find(name));
                places[0].is_some() && places.is_sorted()
            });
    }
}

#[test]
#[ignore = "needs root, and the runtimes that .ci/run installs"]
fn code_that_is_freed_lends_no_name_to_the_next() {
    for python in [oldest_and_newest(), installed("python3.11/bin/python")].concat() {
        let scratch = Scratch::new();
        styled(&scratch, &python, "generated");
        let stacks = Stacks::parse(&scratch.ok("reperf script -F ip,sym,dso"));
        stacks.assert_all(|it| has_one_number(it, &["leaf", "hot", "<file"]));
        let numbers = stacks
            .0
            .iter()
            .filter_map(|it| it.split_once(";leaf")?.1.get(..4));
        let numbers = Vec::from_iter(numbers);
        assert!(numbers.len() > 50 && numbers.is_sorted() && numbers.last() > Some(&"2400"));
    }
}

#[test]
#[ignore = "needs root, and the runtimes that .ci/run installs"]
fn a_sleeping_thread_has_the_lines_that_python_gives_it() {
    let gap = "\n".repeat(300);
    let program = format!(
        "import sys, time, traceback\n\
         def nap(*_):\n    print(*(f'app.py:{{it.lineno}}' for it in traceback.extract_stack()), flush=True); time.sleep(99)\n\
         def spread():\n    x = 1{gap}    nap(x,{gap}x + 1)\n\
         for _ in range(1):{gap}    spread()\n"
    );
    for python in pythons() {
        let scratch = Scratch::new();
        scratch.write("app.py", &program);
        run(
            &scratch,
            &format!(
                "{python} app.py >lines & target=$!
             await '[ -s lines ] && grep -q ^State:.S /proc/$target/status'
             reperf record --off-cpu -p $target sleep 0.2; kill $target"
            ),
        );
        let report = scratch.ok("reperf report --stdio -s srcline -g none --children");
        let lines = String::from_utf8(scratch.read("lines")).unwrap();
        let shown = |line| {
            report
                .lines()
                .any(|row| row.split_whitespace().any(|it| it == line))
        };
        assert!(
            lines.split_whitespace().all(shown),
            "{python}: {lines}{report}"
        );
    }
}

#[test]
#[ignore = "needs root, and the runtimes that .ci/run installs"]
fn running_processes_are_read_by_pid_by_cgroup_and_by_top() {
    let (scratch, python) = (Scratch::new(), &installed("python3.12/bin/python")[0]);
    in_own_cgroup(&scratch, &format!(
        "{python} \"$PROGRAMS/turns.py\" 600 2 & target=$!; echo $target >$cgroup/cgroup.procs
         await '[ $(ls /proc/$target/task | wc -l) = 2 ]'
         for how in \"-p $target\" \"-a -G $name\" \"-p $target --overwrite -m 16\"; do
             start -g -F 2000 $how -o $((n += 1)).data
             await \"[ $(cut -d ' ' -f 14 /proc/$target/stat) -lt \\$((\\$(cut -d ' ' -f 14 /proc/$target/stat) - 150)) ]\"
             kill -INT $recorder; wait $recorder
         done
         reperf top -g -F 500 -p $target --stdio --iterations 2 -d 1 >top"
    ));
    for file in ["1.data", "2.data", "3.data*"] {
        assert_turns(&Stacks::parse(
            &scratch.ok(&format!("reperf script -F ip,sym -i {file}")),
        ));
    }
    scratch.ok("grep -q Turns.hot_a top");
}

#[test]
#[ignore = "needs root, and the runtimes that .ci/run installs"]
fn short_processes_in_other_namespaces_and_at_fixed_addresses() {
    let (scratch, pythons) = (Scratch::new(), oldest_and_newest());
    scratch.write(
        "short.py",
        "def work():\n    for _ in range(1500000): pass\nwork()",
    );
    for launcher in ["setarch -R", "unshare --pid --fork --mount-proc"] {
        let each = Vec::from_iter(pythons.iter().map(|it| format!("{it} -S short.py;"))).concat();
        let stacks = Stacks::record(
            &scratch,
            &format!("{launcher} sh -c 'for n in 1 2 3 4 5; do {each} done'"),
        );
        let [read, unread] = [";<module>;work", "_PyEval_EvalFrameDefault"]
            .map(|name| stacks.share(|it| it.contains(name)));
        assert!(
            read > 0.2 && unread < read / 2.0,
            "{launcher}: {read} {unread}"
        );
    }
}

#[test]
#[ignore = "needs root, and the runtimes that .ci/run installs"]
fn a_recording_without_them_says_why_once() {
    let (scratch, python) = (Scratch::new(), &pythons()[0]);
    let command = format!("{python} \"$PROGRAMS/turns.py\" 0.2");
    for (options, why) in [
        ("-g --keep-stacks", Some("without --keep-stacks")),
        ("--call-graph fp", Some("with -g")),
        ("-g --no-memory-reads", None),
        ("", None),
    ] {
        let said = run(
            &scratch,
            &format!("record {options} {command}; reperf report --stdio >report"),
        );
        let lines = Vec::from_iter(
            said.lines()
                .filter(|it| it.starts_with("Python functions are not shown")),
        );
        assert_eq!(lines.len(), 2 * usize::from(why.is_some()), "{said}");
        assert!(lines.iter().all(|line| line.contains(why.unwrap())));
        scratch.ok("! grep -q leaf_a report");
    }
}

#[test]
#[ignore = "needs root, and the runtimes that .ci/run installs"]
fn top_says_why_it_lacks_them() {
    let (scratch, python) = (Scratch::new(), &pythons()[0]);
    let said = scratch.ok(&format!(
        "{python} \"$PROGRAMS/turns.py\" 600 & target=$!; trap 'kill $target' EXIT
         reperf top --call-graph fp -p $target --stdio --iterations 3 -d 1 2>&1 >top"
    ));
    let why = "Python functions are not shown: record with -g";
    assert_eq!(said.matches(why).count(), 1, "{said}");
}
