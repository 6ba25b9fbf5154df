//! Every text view and export, byte for byte, against the files in `testdata/golden`.
//! `UPDATE_GOLDEN=1 cargo test golden` writes them anew.

pub mod recordings;

use std::fmt::Write;

use crate::support::{Scratch, testdata};

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("a.data", recordings::mixed(1, 48).file());
    scratch.write("b.data", recordings::mixed(2, 70).file());
    scratch.write("waits.data", recordings::switches(true).file());
    scratch.write("latency.data", recordings::switches(false).file());
    let allocations = recordings::allocations(&recordings::ALLOCATIONS);
    scratch.write("alloc.data", allocations.file());
    std::fs::copy(testdata("recordings/spin"), scratch.path("spin")).unwrap();
    scratch
}

/// `commands` has one on each line. `--symfs` keeps the machine's own files out.
#[track_caller]
fn check(name: &str, commands: &str) {
    let (scratch, mut text) = (scratch(), String::new());
    for command in commands.lines().map(str::trim) {
        let (first, rest) = command.split_once(' ').unwrap();
        let outcome = scratch.run(&format!("reperf {first} --symfs . {rest}"));
        let (status, out, errors) = (outcome.status.unwrap(), outcome.stdout, outcome.stderr);
        write!(
            text,
            "$ reperf {command}\n{out}--- status {status}\n{errors}\n"
        )
        .unwrap();
    }
    let path = testdata(&format!("golden/{name}.txt"));
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    scratch.write("now.txt", text);
    let difference = scratch.run(&format!("diff -u '{}' now.txt", path.display()));
    assert!(difference.status == Some(0), "{}", difference.stdout);
}

#[test]
fn report() {
    check(
        "report",
        "report -i a.data --max-stack 8
         report -i a.data -g none
         report -i a.data --no-children -g fractal,5,callee -s symbol --max-stack 4 -e cpu-clock
         report -i a.data --no-children -g folded,0,caller,count -s comm --max-stack 6 -e page-faults
         report -i a.data --no-children -g flat,10,address -s dso --max-stack 4 -e cpu-clock
         report -i a.data -g none -s srcline -e cpu-clock
         report -i a.data -g none --no-children -s pid,cpu,time --time-quantum 20ms -n --show-total-period --group
         report -i a.data -g none --no-children -s symoff,addr -t , --show-cpu-utilization -q
         report -i a.data -g none --hierarchy -s comm,dso,symbol --percent-limit 5
         report -i a.data -g none -c worker -S leaf --percentage relative
         report -i a.data -g none -c nobody -s cgroup
         report -i a.data -e nothing
         report -i a.data --json -s comm,symbol --max-stack 3 -e page-faults
         report -i a.data --stats
         report -i alloc.data -g none --no-children -s trace",
    );
}

#[test]
fn waits_and_latency() {
    check(
        "waits",
        "report -i waits.data -s symbol -g none
         report -i waits.data -e blocked -s tid --no-children
         report -i latency.data --latency -s symbol -g none
         report -i latency.data --latency -s parallelism --no-children -g none -e cpu-clock
         report -i latency.data --latency --json -s symbol -g none -e cpu-clock
         export --format folded -i waits.data
         export --format folded -i waits.data -e preempted
         export --format json -i latency.data --latency
         export --format firefox -i latency.data --latency --tid 101
         export --format firefox -i waits.data --tid 100
         diff waits.data waits.data -e blocked",
    );
}

#[test]
fn script_and_annotate() {
    check(
        "script",
        "script -i a.data --max-stack 5 --tid 200
         script -i a.data -G -F +pid,+srcline,+dsoff --show-task-events --show-lost-events --tid 101
         script -i alloc.data
         annotate -i a.data --no-source -n
         annotate -i a.data --no-source leaf -e cpu-clock --percent-type global-period",
    );
}

#[test]
fn diff() {
    check(
        "diff",
        "diff a.data b.data
         diff a.data b.data --children -s symbol -e cpu-clock --fail-above 5
         diff a.data b.data a.data -c ratio -p -M -s comm,srcline -e page-faults
         diff a.data b.data --json -s dso
         diff a.data alloc.data",
    );
}

#[test]
fn exports() {
    check(
        "exports",
        "export --format folded -i a.data b.data
         export --format folded -i a.data -e page-faults -c nobody
         export --format json -i a.data b.data -e page-faults --max-stack 8
         export --format firefox -i a.data b.data -e page-faults --max-stack 8
         export --format pprof -i a.data b.data --max-stack 8 | gzip -d | base64",
    );
}

/// The style sheet and the script are copied from their files.
#[test]
fn flame_graphs() {
    let drawing = r"-o - | sed '/<style>/,/<\/style>/d; /CDATA/,$d'";
    let commands = [
        "-i a.data b.data --max-stack 7",
        "-i b.data --diff a.data --max-stack 7",
        "-i waits.data --reverse",
        "-i alloc.data --title 'a < b'",
    ];
    let commands = commands.map(|flags| format!("flamegraph {flags} {drawing}"));
    check("flamegraph", &commands.join("\n"));
}
