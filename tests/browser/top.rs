use std::process::Child;
use std::time::Duration;

use reperf::analysis::{Hist, HistOptions, SortKey};
use reperf::capture::live::{Live, Plan};
use reperf::capture::recorder::{CallGraph, Options};
use reperf::events::{Rate, Selection, Target, Tasks};
use reperf::profile::{Query, ReaderOptions};
use reperf::sys::signals::wait_readable;

use crate::support::*;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn options() -> HistOptions {
    let keys = vec![SortKey::COMM, SortKey::DSO, SortKey::SYMBOL];
    HistOptions {
        keys,
        stacks: true,
        children: true,
        ..HistOptions::default()
    }
}

/// The period with children of each row that has this label.
fn periods(live: &Live, label: &str) -> Vec<u64> {
    let (profile, hist) = (live.profile(), Hist::build(live.profile(), 0, options()));
    let name = |row: usize| {
        let keys = hist.options.keys.iter().zip(hist.values(row));
        keys.map(|(key, value)| key.label(profile, value))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let rows = (0..hist.rows.len()).filter(|&row| name(row) == label);
    rows.map(|row| hist.rows[row].children.period).collect()
}

fn refresh_until(live: &mut Live, is_done: impl Fn(&Live) -> bool) {
    for _ in 0..2000 {
        wait_readable([live.fd()], Some(Duration::from_millis(50))).unwrap();
        live.read().unwrap();
        live.refresh(false);
        if is_done(live) {
            return;
        }
    }
    panic!("the samples never came");
}

#[test]
fn history_fades_and_outlasts_the_files_it_was_named_from() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    let spin = Running(scratch.command("./spin").arg("100000").spawn().unwrap());
    let mut query = Query::default();
    options().require(&mut query);
    let mut reader = ReaderOptions::default();
    reader.store.cache_dir = Some(scratch.path(".debug"));
    let mut live = Live::start(Plan {
        selection: Selection::parse("cpu-clock:u").unwrap(),
        target: Target::new(Tasks::Processes(vec![spin.0.id()]), None).unwrap(),
        options: Options {
            rate: Some(Rate::Frequency(500)),
            call_graph: Some(CallGraph::Unwind(Some(4096))),
            no_cache: true,
            ..Options::default()
        },
        reader,
        query,
        hides_kernel: false,
        hides_user: false,
    })
    .unwrap();
    let mid = |live: &Live| periods(live, "spin spin [.] mid");
    refresh_until(&mut live, |live| !mid(live).is_empty());

    let before = mid(&live);
    live.forget_files();
    assert_eq!(mid(&live), before);
    live.refresh(false);
    assert!((mid(&live)[0] as f64 / before[0] as f64 - 0.875).abs() < 0.001);
    // New samples join the same row.
    refresh_until(&mut live, |live| live.rate() > 0.0);
    assert_eq!(mid(&live).len(), 1);
    (0..100).for_each(|_| live.refresh(false));
    assert_eq!(live.profile().events[0].entries().len(), 0);
}

#[test]
fn tables_are_printed_until_the_target_exits() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    // The program is deleted, as one in a container is out of reach by its path.
    let text = scratch.ok(
        "./spin 100000 & pid=$!
         until [ $(cat /proc/$pid/comm) = spin ]; do sleep 0.01; done; rm spin
         { timeout 100 $REPERF top -p $pid -F 500 -d 0.2 -E 1 --sort comm,symbol > tables && echo 0 > status || echo $? > status; } &
         until grep -qs leaf tables || [ -e status ]; do sleep 0.1; done; kill $pid; wait; cat tables",
    );
    assert_eq!(scratch.read("status"), b"0\n");
    assert!(
        rows(&text)
            .iter()
            .any(|row| row.ends_with("spin     [.] leaf")),
        "{text}"
    );
    assert!(rows(&text).len() <= text.matches("# Samples").count());
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_is_told_what_works() {
    let scratch = Scratch::new();
    scratch.build_spin("");
    scratch.ok("cp $REPERF top; chmod 777 .");
    let refused = scratch.run(&format!("{AS_NOBODY} ./top top --iterations 1"));
    assert!(
        refused.status == Some(1) && refused.stderr.contains("top -p PID"),
        "{refused:?}"
    );
    let own = scratch.ok(&format!(
        "{AS_NOBODY} sh -c './spin 100000 & ./top top -g -F 500 -p $! --iterations 2 -d 1; kill $!'"
    ));
    assert!(own.contains("[.] main"), "{own}");
    assert!(
        scratch
            .ok("reperf top -F 500 --iterations 2 -d 1")
            .contains('%')
    );
}
