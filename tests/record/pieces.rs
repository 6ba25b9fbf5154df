//! Long runs: several files, a limit on size, and the flight recorder.

use super::*;

fn pieces(scratch: &Scratch) -> Vec<String> {
    scratch
        .ok("ls perf.data.2*")
        .lines()
        .map(str::to_owned)
        .collect()
}

#[track_caller]
fn assert_stands_alone(scratch: &Scratch, piece: &str) {
    let recorded = Recorded::read(scratch, piece);
    assert!(recorded.is_finished());
    if recorded.samples().len() > 50 {
        assert!(recorded.lists("spin"));
        assert!(
            share(
                scratch,
                &format!("-i {piece} --children --comms spin --sort symbol"),
                "main"
            ) > 80.0,
            "{piece}"
        );
    }
}

#[test]
fn files_switched_by_size_stand_alone_and_lose_nothing() {
    let scratch = with_spin();
    let outcome = ok(
        &scratch,
        "record -g --switch-output=30K ./spin 400; rm spin; test ! -e perf.data",
    );
    let pieces = pieces(&scratch);
    assert!(pieces.len() >= 2, "{pieces:?}");
    pieces
        .iter()
        .for_each(|piece| assert_stands_alone(&scratch, piece));
    let total: usize = pieces
        .iter()
        .map(|piece| Recorded::read(&scratch, piece).samples().len())
        .sum();
    assert!(
        outcome.stderr.contains(&format!("({total} samples)")),
        "{total}: {}",
        outcome.stderr
    );
}

#[test]
fn a_signal_switches_files_and_old_ones_are_deleted() {
    let scratch = with_spin();
    ok(&scratch, "start -g --switch-output --switch-max-files 2 ./spin 600000 2>log
        for n in 1 2 3; do
            await 'larger perf.data 12000'; kill -USR2 $recorder; await '[ $(grep -c Dump log) = $n ]'
        done
        kill $recorder; wait $recorder");
    let pieces = pieces(&scratch);
    assert_eq!(pieces.len(), 2);
    assert!(Recorded::read(&scratch, &pieces[0]).samples().len() > 50);
    assert_stands_alone(&scratch, &pieces[0]);
}

#[test]
fn time_switches_files_even_when_nothing_happens() {
    let scratch = Scratch::new();
    ok(
        &scratch,
        "start --switch-output=1s sleep 600; await 'ls perf.data.2* 2>/dev/null'; kill $recorder; wait $recorder",
    );
    assert!(pieces(&scratch).len() >= 2);
}

#[test]
fn the_limit_on_size_ends_the_recording() {
    let scratch = with_spin();
    for (options, limit) in [
        ("--max-size 40K", 40 << 10),
        ("--max-size 10K -z", 10 << 10),
    ] {
        let outcome = ok(&scratch, &format!("record -g {options} ./spin 600000"));
        assert!(outcome.stderr.contains("--max-size"));
        let size = scratch.read("perf.data").len();
        assert!(
            (limit * 8 / 10..=limit).contains(&size),
            "{options}: {size}"
        );
        assert_mostly(&scratch, "perf.data", "leaf");
    }
}

#[test]
fn the_flight_recorder_keeps_the_end_with_its_names() {
    let scratch = with_spin();
    ok(
        &scratch,
        "cp spin early; record -g --overwrite -m 4K sh -c './early 50; ./spin $((100 + 30 * $(nproc)))'",
    );
    let recorded = Recorded::read(&scratch, "perf.data");
    let kept: usize = recorded
        .raw()
        .filter(|raw| raw.kind == record_kind::SAMPLE)
        .map(|raw| raw.bytes.len())
        .sum();
    let capacity =
        rustix::param::page_size() * recorded.features.cpu_counts.unwrap().online as usize;
    assert!(kept <= capacity && kept > 3500, "{kept}");
    assert!(share(&scratch, "--children --comms spin --sort symbol", "main") > 80.0);
    assert_eq!(share(&scratch, "--sort comm", "early"), 0.0);
}

#[test]
fn the_flight_recorder_writes_on_a_signal_and_goes_on() {
    let scratch = with_spin();
    ok(
        &scratch,
        "record -g --overwrite --switch-output sh -c \
        './spin 100; kill -USR2 $PPID; until ls perf.data.2* 2>/dev/null; do sleep 0.05; done; ./spin 100'",
    );
    let pieces = pieces(&scratch);
    assert_eq!(pieces.len(), 2);
    for piece in pieces {
        assert!(Recorded::read(&scratch, &piece).samples().len() > 100);
        assert!(share(&scratch, &format!("-i {piece} --sort symbol"), "leaf") > 50.0);
    }
}
