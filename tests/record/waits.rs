//! Waits that begin before a file does, and CPU time that samples miss.

use super::*;

/// Elsewhere a system call's caller is in a register, which cannot be read of a sleeping thread.
const READS_CALLERS: bool = cfg!(target_arch = "x86_64");
/// Writes the milliseconds since the epoch to a file.
const STAMP: &str = "stamp() { date +%s%3N >$1; }\n";

fn between(scratch: &Scratch, from: &str, to: &str) -> f64 {
    let difference = scratch.ok(&format!("echo $(($(cat {to}) - $(cat {from})))"));
    difference.trim().parse().unwrap()
}

/// Checks a time that covers all of that from `begun` to `ending`, and lies between `before` and `after`.
#[track_caller]
fn assert_spans(scratch: &Scratch, time: f64) {
    let least = between(scratch, "begun", "ending") - 2.0;
    let most = between(scratch, "before", "after") + 2.0;
    assert!(least > 100.0, "{least}");
    assert!(
        (least..most).contains(&time),
        "{time} is not in {least}..{most}"
    );
}

/// Records `./hang` over four pieces, and returns their names.
fn record_pieces(scratch: &Scratch, options: &str) -> Vec<String> {
    let script = format!(
        "{STAMP} stamp before
        start --off-cpu --switch-output {options} sh -c 'echo $$ >pid; exec ./hang <>line' 2>log
        await '[ -s pid ] && asleep $(cat pid)'; stamp begun
        for n in 1 2 3; do
            sleep 0.2; kill -USR2 $recorder; await '[ $(grep -c Dump log) = $n ]'
        done
        sleep 0.2; stamp ending; echo >line; wait $recorder; stamp after; ls perf.data.2*"
    );
    let listed = ok(scratch, &script).stdout;
    let pieces: Vec<_> = listed.lines().map(str::to_owned).collect();
    assert_eq!(pieces.len(), 4);
    pieces
}

#[test]
fn waits_add_up_over_pieces_and_dumps() {
    for options in ["", "--overwrite", "-z"] {
        let scratch = with_waiters();
        let pieces = record_pieces(&scratch, options);
        let of_piece = |piece| milliseconds(&scratch, &format!("-e blocked -i {piece}"), "hang;");
        let each: Vec<_> = pieces.iter().map(|piece| of_piece(piece) / 3.0).collect();
        assert!(each.iter().all(|&time| time > 50.0), "{options}: {each:?}");
        assert_spans(&scratch, each.iter().sum());
    }
}

#[test]
#[ignore = "needs root and perf"]
fn each_piece_has_the_stacks_of_its_waits_and_perf_reads_it() {
    for options in ["", "--overwrite", "--keep-stacks --call-graph dwarf,65528"] {
        let scratch = with_waiters();
        let pieces = record_pieces(&scratch, options);
        scratch.ok("rm hang");
        let of_piece = |it| milliseconds(&scratch, &format!("-e blocked -i {it}"), "deposit;take");
        let each: Vec<_> = pieces.iter().map(of_piece).collect();
        assert!(each.iter().all(|&time| time > 50.0), "{options}: {each:?}");
        assert_spans(&scratch, each.iter().sum());
        assert!(Recorded::read(&scratch, &pieces[2]).samples().is_empty());
        for perf in perfs() {
            let script = format!("for piece in perf.data.2*; do {perf} script -i $piece; done");
            assert!(scratch.ok(&script).contains("context-switches"));
        }
    }
}

#[test]
fn an_old_hang_weighs_the_span_of_a_dump() {
    let scratch = with_waiters();
    ok(
        &scratch,
        "record --off-cpu --overwrite -m 16K sh -c \
        './hang <>line & ./spin $((600 + 100 * $(nproc))); echo >line; wait'",
    );
    let recorded = Recorded::read(&scratch, "perf.data");
    let times: Vec<_> = recorded.samples().iter().map(|it| it.id.time).collect();
    let span = (times.iter().max().unwrap() - times.iter().min().unwrap()) as f64 / 1e6;
    let spun = milliseconds(&scratch, "-e wall-clock", "spin;");
    let hung = milliseconds(&scratch, "-e blocked", "hang;") / 3.0;
    assert!(milliseconds(&scratch, "-e on-cpu", "spin;") < 500.0);
    assert!(spun > 5.0 && hung >= 0.95 * spun, "{hung} beside {spun}");
    // On a busy machine, the first and last samples may be a few time slices from the ends.
    assert!(hung < span + 200.0, "{hung} in {span}");
}

#[test]
fn a_deadlock_that_began_before_the_recording_is_shown() {
    for (whom, threads) in [("-p $target", 3.0), ("-t $target --keep-stacks", 1.0)] {
        let scratch = with_waiters();
        let script = format!(
            "{STAMP} hang; switches() {{ grep -h ctxt /proc/$target/task/*/status; }}
            switches >first; stamp before
            record --off-cpu {whom} sh -c 'date +%s%3N >begun; sleep 0.5; date +%s%3N >ending'
            stamp after; switches >last; echo >line; cmp first last"
        );
        ok(&scratch, &script);
        let blocked = |frame| milliseconds(&scratch, "-e blocked", frame);
        assert_spans(&scratch, blocked("hang;") / threads);
        if READS_CALLERS {
            assert_spans(&scratch, blocked("main;await_line"));
            let stuck = blocked("deposit;take") + blocked("withdraw;take");
            assert!((stuck - (threads - 1.0) * blocked("main;await_line")).abs() < 1.0);
        }
        let bytes = scratch.read("perf.data");
        assert!(!bytes.windows(8).any(|bytes| bytes == b"AZAZAZAZ"));
    }
}

#[test]
fn a_stack_that_needs_a_frame_pointer_is_cut_with_that_cause() {
    let scratch = with_waiters();
    let outcome = ok(
        &scratch,
        r#"cc -O0 -pthread -o hang "$PROGRAMS/hang.c"; hang
        record --off-cpu -p $target sleep 0.5; echo >line; reperf report --stdio"#,
    );
    let blocked = |frame| milliseconds(&scratch, "-e blocked", frame);
    assert!(blocked("[stack cut]") > 1000.0);
    assert_eq!(blocked("[stack cut]"), blocked("hang;"));
    assert!(outcome.stderr.contains("asleep before recording began"));
}

#[test]
fn a_thread_that_runs_is_not_taken_for_blocked() {
    let scratch = with_waiters();
    ok(
        &scratch,
        "./hang spin & target=$!; await '[ $(grep -l State:.S /proc/$target/task/*/status | wc -l) = 2 ]'
        record --off-cpu -t $target sleep 0.5; kill $target",
    );
    let of = |frame| milliseconds(&scratch, "-e wall-clock", frame);
    assert!(of("hang;") > 100.0);
    assert_eq!(of("[blocked]"), 0.0);
}

#[test]
fn a_wait_counts_while_sampling_is_on_and_only_then() {
    let scratch = with_waiters();
    let script = format!(
        "{STAMP} mkfifo ctl ack; tell() {{ echo $1 >ctl; head -c 5 <ack >/dev/null; }}
        start --off-cpu -D -1 --control fifo:ctl,ack sh -c 'echo $$ >pid; exec ./hang <>line'
        await '[ -s pid ] && asleep $(cat pid)'; sleep 0.5
        for n in 1 2; do
            stamp before$n; tell enable; sleep 0.5; tell disable; stamp after$n; sleep 0.5
        done
        echo >line; wait $recorder"
    );
    ok(&scratch, &script);
    let most = between(&scratch, "before1", "after1") + between(&scratch, "before2", "after2");
    let blocked = milliseconds(&scratch, "-e blocked", "hang;") / 3.0;
    assert!(
        (1000.0..most + 4.0).contains(&blocked),
        "{blocked} of {most}"
    );
    if READS_CALLERS {
        assert!(milliseconds(&scratch, "-e blocked", "deposit;take") >= 1000.0);
    }
}

#[test]
fn running_on_a_cpu_that_is_not_recorded_is_not_waiting() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<_> = (0..rustix::thread::CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .collect();
    let (first, last) = (cpus[0], cpus[cpus.len() - 1]);
    let scratch = with_waiters();
    let script = format!(
        "{STAMP} taskset -c {first} ./spin 600000 & target=$!
        await '[ $(cat /proc/$target/comm) = spin ]'; stamp before
        record --off-cpu -C {first} -p $target sh -c \
            \"sleep 0.3; taskset -pc {last} $target; date +%s%3N >moved; sleep 1.5\"
        kill $target"
    );
    ok(&scratch, &script);
    let seen = milliseconds(&scratch, "-e wall-clock", "spin;");
    assert!(seen > 100.0, "{seen}");
    // It may wait for its turn on the new CPU.
    assert!(
        first == last || seen < between(&scratch, "before", "moved") + 500.0,
        "{seen}"
    );
}

#[test]
fn threads_that_end_before_their_first_sample_have_their_time_and_no_stack() {
    let scratch = with_waiters();
    let outcome = ok(&scratch, "record --off-cpu -F 500 ./requests");
    let truth = |text: &str| text.parse::<f64>().unwrap() / 1e6;
    let used: Vec<_> = outcome.stdout.split_whitespace().map(truth).collect();
    let on_cpu = |frame| milliseconds(&scratch, "-e on-cpu", frame);
    // A hypervisor's pauses lie between switches, and are not CPU time.
    assert!(
        (0.9 * used[0]..2.0 * used[1]).contains(&on_cpu("")),
        "{} of {used:?}",
        on_cpu("")
    );
    assert!(on_cpu("requests;[stack unknown]") > 0.5 * used[0]);
    let notices = scratch.run("reperf report --stdio").stderr;
    assert!(
        notices.contains("of on-cpu is marked [stack unknown]"),
        "{notices}"
    );
}
