//! Debug information that is split off, shared or compressed.

use reperf::binary::StoreOptions;

use super::lookup::*;
use crate::support::*;

const SPLIT: &str = "objcopy --only-keep-debug app app.dbg && strip app";

#[test]
fn inline_chains_equal_those_of_binutils() {
    let scratch = Scratch::new();
    let (key, outer) = build_inlined(&scratch, "cc -pie -fPIE");
    let binary = reperf::binary::Binary::open(&scratch.path("app")).unwrap();
    let addresses = outer
        .clone()
        .map(|offset| format!(" {:x}", binary.address_of(offset).unwrap()));
    let text = scratch.ok(&format!(
        "addr2line -fipse app{}",
        String::from_iter(addresses)
    ));
    let lines = text
        .lines()
        .map(|line| line.split(" (discriminator").next().unwrap());
    let text = Vec::from_iter(lines)
        .join("\n")
        .replace("\n (inlined by) ", " < ")
        .replace(" at ", " ");
    assert_eq!(
        chains(&scratch, &key, &outer, FULL),
        Vec::from_iter(text.lines())
    );
    assert_inlined(&scratch, &key, &outer);
}

/// Each `(flags, then)` must give the chains of the plain build.
fn assert_like_plain(compiler: &str, variants: &[(&str, &str)]) {
    let scratch = Scratch::new();
    let (key, outer) = build_inlined(&scratch, compiler);
    assert_inlined(&scratch, &key, &outer);
    let plain = chains(&scratch, &key, &outer, FULL);
    for (flags, then) in variants {
        let scratch = Scratch::new();
        scratch.ok(&format!(
            "{compiler} -O2 -g {flags} -c -o app.o \"$PROGRAMS/inlined.c\""
        ));
        scratch.ok(&format!("{compiler} {flags} -o app app.o"));
        let outer = offsets_of(&scratch, "app", "outer");
        scratch.ok(then);
        assert_eq!(
            chains(&scratch, &key_of(&scratch, "app"), &outer, FULL),
            plain,
            "{flags} {then}"
        );
    }
}

#[test]
fn split_and_compressed_dwarf_give_the_same_chains() {
    let link = "objcopy --add-gnu-debuglink=app.dbg app";
    assert_like_plain(
        "cc",
        &[
            ("-gdwarf-4", "true"),
            ("-gsplit-dwarf", "test -f app.dwo"),
            ("-gsplit-dwarf -gdwarf-4", "test -f app.dwo"),
            ("", "objcopy --remove-section=.debug_aranges app"),
            ("", "objcopy --compress-debug-sections=zlib app"),
            ("", "objcopy --compress-debug-sections=zlib-gnu app"),
            ("", &format!("{SPLIT} && {link}")),
            (
                "-Wl,--build-id=none",
                &format!("{SPLIT} && {link} && mkdir .debug && mv app.dbg .debug"),
            ),
            (
                &format!("-Wl,--build-id=0x{}", "ab".repeat(32)),
                &format!("{SPLIT} && {link}"),
            ),
        ],
    );
}

#[test]
#[ignore = "needs dwz, dwp, clang and binutils 2.40"]
fn shared_and_packed_dwarf_give_the_same_chains() {
    assert_like_plain(
        "cc",
        &[
            ("", "objcopy --compress-debug-sections=zstd app"),
            ("-flto", "true"),
            (
                "",
                "cp app twin && dwz -m common app twin && test -f common",
            ),
            (
                "",
                "cp app twin && dwz -5 -m common app twin && test -f common",
            ),
            ("-gsplit-dwarf -gdwarf-4", "dwp -e app && rm app.dwo"),
        ],
    );
    assert_like_plain(
        "clang",
        &[("-gsplit-dwarf", "test -f app.dwo"), ("-gz", "true")],
    );
}

#[test]
fn rust_names_and_chains_hold_for_each_mangling_and_split() {
    let scratch = Scratch::new();
    let source = "#[inline(always)] fn inner(n: u64) -> u64 { n.wrapping_mul(n) ^ 77 }\n\
        #[inline(never)] fn outer(n: u64) -> u64 { inner(n) >> 3 }\n\
        fn main() { std::hint::black_box(outer(std::hint::black_box(3))); }";
    scratch.write("app.rs", source);
    for flags in [
        "",
        "-Csymbol-mangling-version=v0 -Csplit-debuginfo=unpacked",
        "-Csplit-debuginfo=packed",
    ] {
        scratch.ok(&format!("rm -f *.dwo && rustc -O -g {flags} app.rs"));
        let mangled = scratch.ok("nm app | grep -o '_[RZ].*3app5outer.*'");
        let outer = offsets_of(&scratch, "app", mangled.trim());
        let found = chains(&scratch, &key_of(&scratch, "app"), &outer, FULL);
        let expected = "app::inner app.rs:1 < app::outer app.rs:2";
        assert!(
            found.iter().any(|chain| chain.ends_with(expected)),
            "{flags}: {found:#?}"
        );
    }
}

#[test]
fn a_debug_file_counts_only_if_its_id_is_right() {
    let scratch = Scratch::new();
    scratch.ok("cc -O2 -g -Douter=decoy -Wl,--build-id -o decoy \"$PROGRAMS/inlined.c\"");
    let (mut key, outer) = build_inlined(&scratch, "cc -Wl,--build-id");
    let installed = debug_path(&key);
    scratch.ok(&format!(
        "{SPLIT} && install -D app root/bin/app && install -D decoy {installed}"
    ));
    key.path = "/bin/app".into();
    let found = || {
        let options = StoreOptions {
            symfs: Some(scratch.path("root")),
            ..Default::default()
        };
        spell(&resolver(&scratch, options).resolve(&key, &places(outer.clone()), FULL))
    };
    assert!(
        found().iter().all(|name| name.starts_with("0x")),
        "{:?}",
        found()
    );
    // A file with symbols alone comes first, but the one with DWARF is richer.
    scratch.ok(&format!("strip -g -o {installed} app.dbg"));
    assert!(found().iter().all(|name| name == "outer"));
    scratch.ok("cp app.dbg root/bin/app.debug");
    assert!(found().iter().any(|chain| chain == INLINED_CHAIN));
}

#[test]
fn without_an_id_a_linked_file_counts_only_if_its_checksum_is_right() {
    let scratch = Scratch::new();
    let (_, outer) = build_inlined(&scratch, "cc -Wl,--build-id=none");
    scratch.ok(&format!(
        "{SPLIT} && objcopy --add-gnu-debuglink=app.dbg app"
    ));
    scratch.ok("cc -O2 -g -Douter=decoy -Wl,--build-id=none -o app.dbg \"$PROGRAMS/inlined.c\"");
    assert!(names(&scratch, &key_of(&scratch, "app"), &outer).starts_with("0x"));
}

#[test]
fn the_split_unit_of_another_build_is_refused() {
    let scratch = Scratch::new();
    let compile = "cc -O2 -g -gsplit-dwarf -c -o app.o \"$PROGRAMS/inlined.c\"";
    scratch.ok(&format!(
        "{compile} && cc -o app app.o && {compile} -Dinner=decoy"
    ));
    let outer = offsets_of(&scratch, "app", "outer");
    let found = chains(&scratch, &key_of(&scratch, "app"), &outer, FULL);
    assert!(
        found
            .iter()
            .all(|chain| chain.starts_with("outer inlined.c:")),
        "{found:?}"
    );
}

#[test]
#[ignore = "needs xz"]
fn mini_debug_info_names_local_functions() {
    let scratch = Scratch::new();
    let (key, outer) = build_inlined(&scratch, "cc -Wl,--build-id");
    scratch.ok(&format!("{SPLIT} && strip -g app.dbg && xz app.dbg"));
    scratch.ok("objcopy --add-section .gnu_debugdata=app.dbg.xz app");
    assert_eq!(names(&scratch, &key, &outer), "outer");
}

#[test]
fn a_function_that_the_linker_discarded_lends_no_names() {
    let scratch = Scratch::new();
    let body = "ghost(); ".repeat(1500);
    let unused = format!(
        "volatile long v; static inline __attribute__((always_inline)) void ghost(void) {{ v += v; }}\n\
         void unused(void) {{ {body} }}\nint main(void) {{ return v * v; }}"
    );
    scratch.write("a.c", unused);
    scratch.ok("cc -O1 -g -pie -fPIE -ffunction-sections -Wl,--gc-sections -o app a.c");
    let main = offsets_of(&scratch, "app", "main");
    let found = chains(&scratch, &key_of(&scratch, "app"), &main, FULL);
    assert!(
        found
            .iter()
            .all(|chain| chain == "main" || chain == "main a.c:3"),
        "{found:?}"
    );
}

#[test]
fn several_paths_to_one_build_get_the_same_names_whichever_is_asked_first() {
    let scratch = Scratch::new();
    let (_, outer) = build_inlined(&scratch, "cc");
    scratch.ok("strip -o bare app && cp bare linked && objcopy --only-keep-debug app linked.debug");
    scratch.ok("cp bare gone");
    let keys = ["app", "linked", "bare", "gone"].map(|name| key_of(&scratch, name));
    scratch.ok("rm gone");
    for first in 0..keys.len() {
        let resolver = resolver(&scratch, StoreOptions::default());
        let is_named =
            |key| spell(&resolver.resolve(key, &places([outer.start]), BARE)) == ["outer"];
        keys.iter().for_each(|key| resolver.store().announce(key));
        is_named(&keys[first]);
        assert_eq!(keys.each_ref().map(is_named), [true, true, false, true]);
    }
}
