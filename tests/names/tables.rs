//! Symbol tables, layouts and stubs.

use reperf::binary::StoreOptions;
use reperf::symbols::SymbolKind;

use super::lookup::*;
use crate::support::*;

fn assert_layouts(linker: &str) {
    let scratch = Scratch::new();
    let layouts = [
        "-pie -fPIE",
        "-no-pie",
        "-static",
        "-no-pie -Wl,-Ttext=0x7654320",
        "-Wl,-z,max-page-size=65536",
    ];
    for layout in layouts {
        let (key, outer) = build_inlined(&scratch, &format!("cc {linker} {layout}"));
        assert_eq!(names(&scratch, &key, &outer), "outer", "{layout}");
        assert_inlined(&scratch, &key, &outer);
    }
}

#[test]
fn every_layout_gives_the_same_names() {
    assert_layouts("");
}

#[test]
#[ignore = "needs lld and mold"]
fn every_linker_gives_the_same_names() {
    assert_layouts("-fuse-ld=lld");
    assert_layouts("-fuse-ld=mold");
}

const CALLER: &str = "void f(void), g(void), h(void); void (*volatile p)(void);\n\
    int main(void) { p = h; f(); g(); h(); return 0; }";

/// Follows each call in `main` to its stub.
fn assert_stubs(prefix: &str, flags: &[&str]) {
    let scratch = Scratch::new();
    scratch.write("main.c", CALLER);
    scratch.write("lib.c", "void f(void) {} void g(void) {} void h(void) {}");
    let cc = if prefix.is_empty() {
        "cc".to_owned()
    } else {
        format!("{prefix}gcc")
    };
    scratch.ok(&format!("{cc} -shared -fPIC -o lib.so lib.c"));
    for flags in flags {
        scratch.ok(&format!("{cc} -fPIC -pie {flags} -o app main.c ./lib.so"));
        let key = key_of(&scratch, "app");
        let listing = scratch.ok(&format!("{prefix}objdump -wF --disassemble=main app"));
        let calls = listing
            .lines()
            .filter(|line| line.contains("\tcall") || line.contains("\tbl\t"));
        let stubs = calls.map(|line| {
            let offset = line.rsplit_once("0x").unwrap().1.trim_end_matches(')');
            let offset = u64::from_str_radix(offset, 16).unwrap();
            names(&scratch, &key, &(offset..offset + 8))
        });
        assert_eq!(
            Vec::from_iter(stubs),
            ["f@plt", "g@plt", "h@plt"],
            "{flags}"
        );
    }
}

const GUARDED: &str = match cfg!(target_arch = "x86_64") {
    true => "-fcf-protection -Wl,-z,ibtplt",
    false => "-mbranch-protection=standard -Wl,-z,force-bti",
};

#[test]
fn stubs_are_named_after_their_targets() {
    assert_stubs(
        "",
        &["", "-Wl,-z,now", GUARDED, &format!("{GUARDED} -Wl,-z,now")],
    );
}

#[test]
#[ignore = "needs lld and mold"]
fn stubs_of_other_linkers_are_named() {
    let lld_guarded = "-fuse-ld=lld -fcf-protection -Wl,-z,force-ibt";
    assert_stubs(
        "",
        &[
            "-fuse-ld=lld",
            lld_guarded,
            "-fuse-ld=mold",
            "-fuse-ld=mold -Wl,-z,now",
        ],
    );
}

#[test]
#[ignore = "needs gcc-aarch64-linux-gnu"]
fn aarch64_stubs_are_named() {
    let guarded = "-mbranch-protection=standard -Wl,-z,force-bti -Wl,-z,pac-plt";
    assert_stubs("aarch64-linux-gnu-", &["", "-Wl,-z,now", guarded]);
}

#[test]
#[ignore = "needs clang and lld"]
fn files_of_other_classes_and_byte_orders_are_read() {
    let scratch = Scratch::new();
    scratch.write(
        "a.c",
        "int first(int n) { return n * 3; }\nint second(int n) { return n ^ 5; }",
    );
    for target in [
        "i686-linux-gnu",
        "powerpc-linux-gnu",
        "aarch64_be-linux-gnu",
        "thumbv7-linux-gnueabi",
    ] {
        let flags = "-g -O1 -nostdlib -shared -fuse-ld=lld -Wl,--build-id";
        scratch.ok(&format!("clang --target={target} {flags} -o a.so a.c"));
        let whole = 0..scratch.read("a.so").len() as u64;
        let found = chains(&scratch, &key_of(&scratch, "a.so"), &whole, FULL);
        for expected in ["first a.c:1", "second a.c:2"] {
            assert!(found.iter().any(|chain| chain == expected), "{target}");
        }
    }
}

#[test]
fn aliases_are_chosen_as_perf_chooses_them() {
    let scratch = Scratch::new();
    let alias =
        |name, of, weak| format!("void {name}(void) __attribute__(({weak} alias(\"{of}\")));\n");
    let source = [
        "static void local_with_a_long_name(void) {}\nvoid __under(void) {}\nvoid ab(void) {}\n"
            .to_owned(),
        alias(
            "weak_with_a_longer_name_still",
            "local_with_a_long_name",
            "weak,",
        ),
        alias("global", "local_with_a_long_name", ""),
        alias("plain", "__under", ""),
        alias("abc", "ab", ""),
    ];
    scratch.write("a.c", source.concat());
    scratch.ok("cc -shared -fPIC -o a.so a.c");
    let whole = 0..scratch.read("a.so").len() as u64;
    let found = names(&scratch, &key_of(&scratch, "a.so"), &whole);
    let mut found: Vec<_> = found.split(", ").collect();
    found.retain(|name| source.concat().contains(&format!(" {name}(")));
    assert_eq!(found, ["abc", "global", "plain"]);
}

#[test]
fn stripped_code_is_grouped_by_function_and_never_joins_its_neighbour() {
    let scratch = Scratch::new();
    let source = "volatile int v; void shown(void) { v++; }\n\
        static void hidden(void) { v += 2; }\nvoid last(void) { hidden(); }";
    scratch.write("a.c", source);
    scratch.ok("cc -shared -fPIC -o a.so a.c");
    let [shown, hidden] = ["shown", "hidden"].map(|name| offsets_of(&scratch, "a.so", name));
    let address = scratch.ok("nm a.so | sed -n 's/ t hidden//p'");
    scratch.ok("strip a.so");
    // The loader needs no section headers, and tools such as sstrip drop them.
    let mut headless = scratch.read("a.so");
    headless[0x28..0x30].fill(0);
    scratch.write("headless.so", headless);
    for file in ["a.so", "headless.so"] {
        let key = key_of(&scratch, file);
        assert_eq!(names(&scratch, &key, &shown), "shown");
        let resolved = resolver(&scratch, StoreOptions::default()).resolve(
            &key,
            &places(hidden.clone()),
            FULL,
        );
        let [symbol] = &resolved.symbols[..] else {
            panic!("{resolved:?}")
        };
        assert_eq!(
            (symbol.kind, symbol.start),
            (SymbolKind::Nameless, hidden.start)
        );
        assert_eq!(symbol.name.to_string(), format!("0x{}", address.trim()));
        assert_eq!(resolved.frames.len(), hidden.clone().count());
        assert!(resolved.why_unnamed.unwrap().contains("DEBUGINFOD_URLS"));
    }
}

#[test]
fn labels_yield_to_sized_symbols_and_gaps_stay_unnamed() {
    let scratch = Scratch::new();
    let source = ".text\n.type big,%function\nbig: .skip 8\nlabel: .skip 8\n\
        .type small,%function\nsmall: .skip 8\n.size small,8\n.skip 8\n.size big,32\n\
        .skip 8\nsizeless: .skip 16\n";
    scratch.write("a.s", source);
    scratch.ok("cc -shared -nostdlib -o a.so a.s");
    let start = offsets_of(&scratch, "a.so", "big").start;
    let found = chains(
        &scratch,
        &key_of(&scratch, "a.so"),
        &(start..start + 57),
        BARE,
    );
    let found: Vec<_> = found.iter().step_by(8).collect();
    assert_eq!(
        found,
        [
            "big", "big", "small", "big", "?", "sizeless", "sizeless", "?"
        ]
    );
}
