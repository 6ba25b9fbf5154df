//! Places that are hard to unwind from, and builds that describe their frames in other ways.

use super::*;

#[test]
fn stacks_are_whole_from_awkward_places() {
    let scratch = with_frames("-fomit-frame-pointer");
    for (case, calls) in [
        ("last_call", "main;last_call;never_returns;burn;leaf"),
        ("prologue", "main;prologue;saves_registers"),
        ("expression", "main;expression;realigned;burn;leaf"),
        ("frame_20k", "main;frame_20k;burn;leaf"),
        ("forked", "main;forked;never_returns;burn;leaf"),
    ] {
        Stacks::record(&scratch, &format!("./frames {case} 80")).assert_calls(calls);
    }
}

#[test]
fn time_in_the_vdso_has_its_callers() {
    let stacks = Stacks::record(&with_frames(""), "./frames vdso 100");
    stacks.assert_calls("main;vdso");
    // libc's wrapper and at least one frame of the vdso.
    assert!(
        stacks.share(|stack| stack.split(';').skip_while(|&name| name != "vdso").count() >= 3)
            > 0.5
    );
}

#[test]
fn a_signal_handler_is_called_by_what_it_interrupted() {
    for flags in ["", "-static"] {
        let stacks = Stacks::record(&with_frames(flags), "./frames in_signal 80");
        stacks
            .through("handler")
            .assert_all(|stack| is_under_start(stack, "main;in_signal"));
        stacks
            .through("handler")
            .assert_all(|stack| stack.contains(";interrupted;"));
    }
}

fn check_plt(flags: &str) {
    let scratch = with_frames(&format!("-Wl,-z,lazy {flags}"));
    let stacks = Stacks::record(&scratch, "-F 10000 ./frames plt 200");
    stacks.assert_calls("main;plt");
    let in_stubs: Vec<_> = stacks
        .0
        .iter()
        .filter(|stack| stack.ends_with("@plt"))
        .collect();
    assert!(
        in_stubs.iter().any(|stack| stack.contains(";main;plt;")),
        "{flags}: {in_stubs:?}"
    );
    Stacks::record(&scratch, "-F 10000 env LD_BIND_NOT=1 ./frames plt 100")
        .assert_calls("main;plt");
}

#[test]
fn plt_stubs_and_lazy_binding_have_their_callers() {
    check_plt("");
    check_plt("-Wl,--no-ld-generated-unwind-info");
}

#[test]
#[ignore = "needs lld and mold"]
fn plts_of_other_linkers_have_their_callers() {
    check_plt("-fuse-ld=lld");
    check_plt("-fuse-ld=mold");
}

#[test]
fn threads_and_coroutines_end_at_their_own_entry() {
    let scratch = with_frames("");
    let stacks = Stacks::record(&scratch, "./frames thread 80");
    stacks.assert_whole();
    stacks.through("leaf").assert_all(|stack| {
        stack.ends_with(";thread_main;burn;leaf") && stack.split(';').count() == 5
    });

    let stacks = Stacks::record(&scratch, "./frames coroutine 80");
    stacks.assert_whole();
    stacks
        .through("leaf")
        .assert_all(|stack| stack.ends_with(";burn;leaf") && stack.split(';').count() == 3);
}

#[test]
fn frame_pointers_lead_through_generated_code() {
    // On AArch64 only a frame record says where the caller's frame is.
    let flags = if cfg!(target_arch = "x86_64") {
        "-fomit-frame-pointer"
    } else {
        ""
    };
    let stacks = Stacks::record(&with_frames(flags), "./frames jit 80");
    stacks.assert_whole();
    stacks.through("leaf").assert_all(|stack| {
        is_under_start(stack, "main;jit") && stack.split(';').rev().nth(3) == Some("jit")
    });
}

#[test]
fn generated_code_without_a_frame_pointer_skips_no_caller() {
    let scratch = with_frames("-fno-omit-frame-pointer");
    let is_right = |stack: &str| is_under_start(stack, "main;frameless_jit;[unknown];burn;leaf");
    let is_cut = |stack: &str| stack == format!("{CUT};[unknown];burn;leaf");
    // The recorder reads the instructions, though not in time for the first samples.
    let stacks = Stacks::record(&scratch, "./frames frameless_jit 600").through("leaf");
    stacks.assert_all(|stack| is_right(stack) || is_cut(stack));
    assert!(stacks.share(is_right) > 0.0);
    let stacks = Stacks::record(&scratch, "--keep-stacks ./frames frameless_jit 60");
    stacks.through("leaf").assert_all(is_cut);
}

#[test]
fn a_fiber_is_whole_at_its_first_function() {
    let stacks = Stacks::record(&with_frames(""), "./frames fiber 60");
    stacks
        .through("leaf")
        .assert_all(|stack| stack == "burn;leaf");
}

#[test]
#[ignore = "needs musl-gcc"]
fn musl_has_whole_stacks_without_unwind_tables() {
    let scratch = Scratch::new();
    for flags in ["", "-static"] {
        scratch.ok(&format!(
            "musl-gcc -O2 -fno-optimize-sibling-calls -DNO_UCONTEXT {flags} -o frames \"$PROGRAMS/frames.c\""
        ));
        Stacks::record(&scratch, "./frames burn 60").assert_calls("main;burn;leaf");
        let stacks = Stacks::record(&scratch, "./frames thread 60").through("leaf");
        stacks.assert_all(|stack| !stack.contains(CUT) && stack.split(';').count() == 5);
    }
}

#[test]
#[ignore = "needs root, perf, and Linux 6.11"]
fn a_return_probe_hides_no_caller_or_is_named_as_the_cause() {
    let name = format!("reperf_test_{}:burn", std::process::id());
    for flags in ["-fno-omit-frame-pointer", "-fomit-frame-pointer"] {
        let scratch = with_frames(flags);
        scratch.write(
            "probe.sh",
            format!(
                "mount -t tracefs nodev /sys/kernel/tracing || true
            perf probe -q -x ./frames -a '{name}=burn%return'
            trap \"perf probe -q -d '{name}*'\" EXIT
            \"$REPERF\" record -g -e cpu-clock -e '{name}*' ./frames frame_20k 80"
            ),
        );
        let notices = scratch.run("unshare -m sh -e probe.sh").stderr;
        let stacks = Stacks::read(&scratch).through("leaf");
        if flags == "-fno-omit-frame-pointer" {
            stacks.assert_all(|stack| is_under_start(stack, "main;frame_20k;burn;leaf"));
        } else {
            stacks.assert_all(|stack| stack == format!("{CUT};burn;leaf"));
            assert!(notices.contains("a return probe"), "{notices}");
        }
    }
}

const NO_EH_FRAME: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

#[test]
fn other_descriptions_of_frames_serve_as_well() {
    for flags in [
        format!("{NO_EH_FRAME} -g -fomit-frame-pointer"),
        format!("{NO_EH_FRAME} -g -gz -fomit-frame-pointer"),
        format!("{NO_EH_FRAME} -g0 -fno-omit-frame-pointer"),
        format!("{NO_EH_FRAME} -g0 -fomit-frame-pointer"),
        "-Wl,--no-eh-frame-hdr".to_owned(),
    ] {
        let scratch = Scratch::new();
        scratch.build_spin(&flags);
        Stacks::record(&scratch, "./spin 60").assert_calls("main;mid;leaf");
    }
}

#[test]
fn debug_frame_is_found_in_a_separate_file() {
    let scratch = Scratch::new();
    scratch.build_spin(&format!("{NO_EH_FRAME} -fomit-frame-pointer"));
    scratch.ok("objcopy --only-keep-debug spin spin.debug && objcopy -g --add-gnu-debuglink=spin.debug spin");
    Stacks::record(&scratch, "./spin 60").assert_calls("main;mid;leaf");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn code_that_shows_no_caller_is_cut_and_gets_no_false_one() {
    let scratch = Scratch::new();
    let program = "void burn(void); void opaque(long); int main(void) { opaque(64); }
        __asm__(\".text; opaque: sub %rdi, %rsp; and $-16, %rsp; call burn; jmp *%rax\");
        void burn(void) { for (volatile int i = 0; i < 100000000; i++); __builtin_exit(0); }";
    scratch.write("opaque.c", program);
    scratch.ok("cc -w -O0 -o opaque opaque.c");
    let stacks = Stacks::record(&scratch, "./opaque").through("burn");
    stacks.assert_all(|stack| stack.starts_with(&format!("{CUT};opaque;burn")));
    let notices = scratch.run("reperf report --stdio").stderr;
    assert!(notices.contains("without unwind tables"), "{notices}");
}
