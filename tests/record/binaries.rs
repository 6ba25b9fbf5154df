//! A recording keeps its own binaries.

use super::*;

const NO_BUILD_ID: &str = "-Wl,--build-id=none";
const LONG_BUILD_ID: &str =
    "-Wl,--build-id=0x0102030405060708091011121314151617181920212223242526272829303132";

/// `./spin`, and `./other`, whose hot function lies at the same place and is called `impostor`.
fn with_twins(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    // A fixed build-id must still differ between the two.
    let other_flags = flags.replace("3132", "3133");
    scratch.build_spin(&format!("-Dleaf=impostor {other_flags}"));
    scratch.ok("mv spin other");
    scratch.build_spin(flags);
    scratch
}

#[test]
fn a_program_overwritten_during_the_run_keeps_its_names() {
    for flags in ["-Wl,--build-id", NO_BUILD_ID, LONG_BUILD_ID] {
        let scratch = with_twins(flags);
        ok(
            &scratch,
            "record -g sh -c './spin 40; cp other spin; ./spin 40; rm spin other'",
        );
        for symbol in ["leaf", "impostor"] {
            let percent = share(&scratch, "--sort symbol", symbol);
            assert!(
                (25.0..70.0).contains(&percent),
                "{flags}: {symbol} has {percent}%"
            );
        }
    }
}

#[test]
fn a_large_program_without_a_build_id_is_kept_too() {
    let scratch = with_twins(NO_BUILD_ID);
    ok(
        &scratch,
        "truncate -s 5M spin; record -g sh -c './spin 60; cp other spin'",
    );
    assert_mostly(&scratch, "perf.data", "leaf");
    let recorded = Recorded::read(&scratch, "perf.data");
    assert!(
        recorded
            .records()
            .any(|record| matches!(record, Record::Note(Note::Hashed { .. })))
    );
}

#[test]
fn a_program_replaced_before_we_could_look_is_never_misnamed() {
    let scratch = with_twins(NO_BUILD_ID);
    ok(
        &scratch,
        "record sh -c 'kill -STOP $PPID; ./spin 60; cp other spin; sleep 0.2; kill -CONT $PPID'",
    );
    assert!(share(&scratch, "--sort dso", "spin") > 50.0);
    assert_eq!(share(&scratch, "--sort symbol", "impostor"), 0.0);
}

#[test]
fn a_program_deleted_before_the_recording_keeps_its_names() {
    let scratch = with_twins(NO_BUILD_ID);
    ok(
        &scratch,
        "./spin 600000 & target=$!
        await 'grep -q libc /proc/$target/maps && grep -q spin /proc/$target/comm'; mv other spin
        start -g -p $target; await 'larger perf.data 20000'; kill $target; wait $recorder",
    );
    assert_mostly(&scratch, "perf.data", "leaf");
}

#[test]
fn a_library_that_only_calls_is_listed_and_kept() {
    let scratch = Scratch::new();
    scratch.write(
        "library.c",
        "volatile int n; void NAME(void (*f)(void)) { f(); n++; }
        void enter(void (*f)(void)) { NAME(f); n++; }",
    );
    scratch.write(
        "main.c",
        "void enter(void (*)(void)); volatile long n;
        static void hot(void) { while (n < 40000000) n++; } int main(void) { enter(hot); }",
    );
    let library = |name| format!("cc -O0 -shared -fPIC -DNAME={name} -o libcaller.so library.c");
    scratch.ok(&format!(
        "{} && cc -O0 -o main main.c -L. -lcaller -Wl,-rpath,$PWD",
        library("old_caller")
    ));
    for mode in ["-g", "--call-graph fp", "--keep-stacks"] {
        ok(
            &scratch,
            &format!(
                "rm -rf .debug; {}; record {mode} ./main; {}",
                library("old_caller"),
                library("new_caller")
            ),
        );
        assert!(
            Recorded::read(&scratch, "perf.data").lists("libcaller.so"),
            "{mode}"
        );
        let stacks = scratch.ok("reperf script");
        assert!(
            stacks.contains("old_caller") && !stacks.contains("new_caller"),
            "{mode}"
        );
    }
}

#[test]
fn only_what_is_hit_is_listed_and_cached() {
    let scratch = Scratch::new();
    scratch.ok("echo 'void unused(void) {}' | cc -shared -nostdlib -xc -o libidle.so -");
    scratch.build_spin("-Wl,--no-as-needed,-rpath,$PWD -L. -lidle");
    for (flag, listed, cached) in [
        ("", [true, false], "spin\n"),
        ("--buildid-all", [true, true], "libidle.so spin\n"),
        ("-N", [true, false], "\n"),
        ("-B", [false, false], "\n"),
    ] {
        let outcome = ok(
            &scratch,
            &format!(
                "rm -rf .debug; record {flag} ./spin 20; mkdir -p .debug/$PWD; ls .debug/$PWD | xargs"
            ),
        );
        assert_eq!(outcome.stdout, cached, "{flag}");
        let recorded = Recorded::read(&scratch, "perf.data");
        assert_eq!(
            ["spin", "libidle.so"].map(|name| recorded.lists(name)),
            listed,
            "{flag}"
        );
    }
}

#[test]
fn a_jit_map_written_at_exit_outlives_its_deletion() {
    let scratch = with_load();
    ok(&scratch, "map=$(record ./load jit 100) && rm $map");
    assert_mostly(&scratch, "perf.data", "generated_loop");
}

#[test]
#[ignore = "needs root"]
fn programs_in_a_chroot_or_a_mount_namespace_keep_their_names() {
    for flags in ["-static", "-static -Wl,--build-id=none"] {
        let scratch = with_twins(flags);
        scratch.ok("mkdir -p at jail/$PWD/at; cp other at/spin; cp spin jail/$PWD/at");
        ok(
            &scratch,
            "record -g -o chroot.data chroot jail $PWD/at/spin 150; rm -r jail",
        );
        assert_mostly(&scratch, "chroot.data", "leaf");
        ok(
            &scratch,
            "rm -r .debug
            record -g unshare -m sh -c 'mount -t tmpfs none at; mv spin at; exec at/spin 150'",
        );
        assert_mostly(&scratch, "perf.data", "leaf");
    }
}

#[test]
#[ignore = "needs root"]
fn a_jit_map_inside_a_container_is_kept() {
    let scratch = with_load();
    ok(
        &scratch,
        "record unshare -mpf sh -c 'mount -t tmpfs none /tmp; exec ./load jit 200'",
    );
    assert_mostly(&scratch, "perf.data", "generated_loop");
}

#[test]
#[ignore = "needs root"]
fn the_kernel_is_listed_and_its_symbols_are_kept() {
    let scratch = with_load();
    scratch.ok("reperf record -g ./load faults 20000; test -s .debug/?kernel.kallsyms?/*/kallsyms");
    assert!(Recorded::read(&scratch, "perf.data").lists("[kernel.kallsyms]"));
    assert!(scratch.ok("reperf script").contains("handle_mm_fault"));
}
