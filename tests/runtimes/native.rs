//! Native code in unusual places, and from other compilers.

use super::*;

fn with_homes() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("cc -O1 -fno-toplevel-reorder -o homes \"$PROGRAMS/homes.c\"");
    scratch
}

#[test]
fn moved_text_keeps_its_names_only_if_it_is_the_same() {
    let scratch = with_homes();
    run(
        &scratch,
        "./homes moved forever >out & target=$!; await '[ -s out ]'; start -g -p $target; await 'larger perf.data 40000'; kill -INT $recorder; wait $recorder; kill $target",
    );
    Stacks::read(&scratch).assert_calls("main;mid;leaf");
    Stacks::record(&scratch, "./homes moved").assert_calls("main;mid;leaf");
    Stacks::record(&scratch, "./homes altered").assert_all(|it| !it.contains("leaf"));
    let report = scratch.ok("reperf report --stdio --no-children -g none -s dso,sym");
    assert_eq!(
        Vec::from_iter(
            rows(&report)
                .iter()
                .map(|it| it.contains("[unnamed code]"))
                .take(2)
        ),
        [true, false]
    );
}

#[test]
fn code_in_a_shared_memfd_is_named_by_its_map() {
    let scratch = with_homes();
    let stacks =
        Stacks::record(&scratch, "./homes memfd >map; rm $(cat map)").through("copied_leaf");
    assert!(stacks.share(|it| it.ends_with(";main;copied_leaf")) > 0.0);
    stacks.assert_all(|it| it.contains(";main;copied_leaf") || it.starts_with(CUT));
}

#[test]
fn a_library_inside_another_file_has_its_names() {
    let scratch = with_homes();
    scratch.write(
        "lib.c",
        "void inner(long count) { for (volatile long i = 0; i < count; i++) {} }",
    );
    scratch.ok("cc -O1 -shared -fPIC -o lib.so lib.c");
    // A zip's header ends with the lengths of a name and of padding, which follow it.
    let lengths = [6u16, (65536 - 36) as u16].map(u16::to_le_bytes).concat();
    let zip = [&b"PK\x03\x04"[..], &[0; 22], &lengths, b"lib.so"].concat();
    for (mut outer, name) in [(zip, "outer!/lib.so"), (Vec::new(), "outer!/0x10000")] {
        outer.resize(65536, 0);
        scratch.write("outer", [outer, scratch.read("lib.so")].concat());
        let command = "./homes member outer $(nm lib.so | awk '/ inner/ { print $1 }'); rm outer";
        Stacks::record(&scratch, command).assert_calls("main;inner");
        assert!(scratch.ok("reperf buildid-list").contains(name));
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn assembly_with_no_tables_or_wrong_ones_has_its_true_caller() {
    let scratch = Scratch::new();
    scratch.write("main.c", "void aligned(long), blank(long), partial(long);\nint main(void) { aligned(2e8); blank(2e8); partial(2e8); return 0; }");
    scratch.ok("cc -O1 -o kernels main.c \"$PROGRAMS/kernels.s\"");
    let stacks = Stacks::record(&scratch, "./kernels");
    for name in ["aligned", "blank", "partial"] {
        stacks.assert_calls(&format!("main;{name}"));
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs root, gcc for 32-bit x86, and a kernel that runs it"]
fn a_32_bit_program_has_whole_stacks_through_its_vdso() {
    let scratch = Scratch::new();
    scratch.write("calls.c", "#include <unistd.h>\n__attribute__((noinline)) void asks(void) { for (int i = 0; i < 500000; i++) getppid(); }\nint main(void) { asks(); return 0; }");
    for flags in ["-O2", "-O0 -fno-asynchronous-unwind-tables"] {
        scratch.build_spin(&format!(
            "-m32 -idirafter /usr/include/x86_64-linux-gnu {flags}"
        ));
        Stacks::record(&scratch, "./spin 100")
            .through("leaf")
            .assert_all(|it| it.starts_with("_start;") && it.contains(";main;mid;leaf"));
    }
    scratch.ok("cc -m32 -O2 -o calls calls.c");
    let stacks = Stacks::record(&scratch, "./calls").through("__kernel_vsyscall");
    assert!(stacks.share(|it| it.starts_with("_start;") && it.contains(";main;asks;")) > 0.9);
}

#[test]
#[ignore = "needs gdc and ocamlopt"]
fn d_and_ocaml_are_demangled() {
    let scratch = Scratch::new();
    scratch.write("work.d", "module work; __gshared ulong sink; struct Box(T) { void leaf(T n) { foreach (i; 0 .. n) sink += i ^ sink; } }\nvoid main() { Box!ulong().leaf(50_000_000); }");
    scratch.write("work.ml", "let[@inline never] leaf n = let s = ref 0 in for i = 1 to n do s := !s lxor (i + !s) done; !s\nlet () = print_int (leaf 100_000_000)");
    scratch.ok("gdc -o d work.d; ocamlopt -o ocaml work.ml");
    Stacks::record(&scratch, "./d")
        .through("work.Box!(...).Box.leaf")
        .assert_all(|it| it.contains(";D main;work.Box"));
    assert!(
        Stacks::record(&scratch, "./ocaml").share(|it| it.contains(";Work.entry;Work.leaf_")) > 0.5
    );
    // Of the standard library's symbols, those of functions all have a type that must be parsed.
    let symbols = scratch.ok("nm -D $(gdc -print-file-name=libgphobos.so) | awk '$2 ~ /[TW]/ && $3 ~ /^_D[0-9]/ { print $3 }'");
    let (all, left) = (
        symbols.lines().count(),
        symbols
            .lines()
            .filter(|it| reperf::symbols::demangle(it.as_bytes()) == it.as_bytes()),
    );
    let left = Vec::from_iter(left);
    assert!(
        all > 5000 && left.len() < all / 100,
        "{} of {all}: {:#?}",
        left.len(),
        &left[..9]
    );
}

#[test]
#[ignore = "needs the runtimes that .ci/run installs"]
fn precompiled_wasm_and_openblas_have_names_and_callers() {
    let (scratch, python) = (Scratch::new(), &installed("python/bin/python")[0]);
    scratch.write("run.py", r#"
import numpy, wasmtime as w
text = """(module (func $count (export "go") (param i32)
  (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))))"""
engine = w.Engine(); store = w.Store(engine)
open("m.cwasm", "wb").write(w.Module(engine, text).serialize())
w.Instance(store, w.Module.deserialize_file(engine, "m.cwasm"), []).exports(store)["go"](store, 400000000)
matrix = numpy.ones((600, 600))
for _ in range(20): matrix @ matrix
"#);
    let stacks = Stacks::parse(&scratch.ok(&format!("OPENBLAS_NUM_THREADS=1 reperf record -e cpu-clock:u -F 1000 -g {python} run.py; reperf script -F ip,sym")));
    for name in ["]::count", "dgemm_kernel"] {
        let inside = Stacks(Vec::from_iter(
            stacks.0.iter().filter(|it| it.contains(name)).cloned(),
        ));
        assert!(
            inside.0.len() > 10 && inside.share(|it| it.starts_with("_start;")) > 0.95,
            "{inside:#?}"
        );
    }
}
