//! Binaries that are corrupt, contrived or changing.

use reperf::base::ObjectKey;
use reperf::binary::StoreOptions;

use super::lookup::*;
use crate::support::*;

/// A seeded stream of cut and overwritten copies of `original`.
pub fn mutations(original: &[u8], count: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut random = move || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) as usize
    };
    // Most of a small binary is padding, which nothing reads.
    let live = (0..original.len())
        .filter(|&at| original[at.saturating_sub(8)..=at].iter().any(|&b| b != 0));
    let live: Vec<_> = live.collect();
    (0..count).map(move |round| {
        let mut bytes = original.to_vec();
        for _ in 0..1 + random() % 12 {
            let at = live[random() % live.len()];
            let end = bytes.len().min(at + [1, 1, 4, 8][random() % 4]);
            bytes[at..end].fill([0, 0xff, 0x7f, random() as u8][random() % 4]);
        }
        if round % 10 == 0 {
            bytes.truncate(random() % original.len());
        }
        bytes
    })
}

#[test]
fn mutated_binaries_never_panic() {
    for flags in ["cc", "cc -gdwarf-4 -gsplit-dwarf", "cc -gz", "cc -s"] {
        let scratch = Scratch::new();
        let (key, outer) = build_inlined(&scratch, "cc");
        scratch.ok(&format!("{flags} -O2 -g -o app \"$PROGRAMS/inlined.c\""));
        let key = ObjectKey {
            identity: None,
            ..key
        };
        let places = places((outer.start.saturating_sub(0x200)..outer.end).step_by(5));
        let mut named = 0;
        for bytes in mutations(&scratch.read("app"), 500) {
            scratch.write("app", bytes);
            let resolved = resolver(&scratch, StoreOptions::default()).resolve(&key, &places, FULL);
            assert_eq!(spell(&resolved).len(), places.len());
            named += usize::from(!resolved.symbols.is_empty());
        }
        assert!(
            named > 250,
            "{flags}: only {named} mutants reached the parsers"
        );
    }
}

#[test]
fn inlining_nested_a_million_deep_costs_only_the_inline_frames() {
    let scratch = Scratch::new();
    let unit_and_function = ".byte 1,0x11,1, 0x11,1, 0x12,6, 0,0, 2,0x2e,1, 0x11,1, 0x12,6, 0,0";
    scratch.write(
        "a.s",
        format!(
            ".text\n.type f,%function\nf: .skip 16\n.size f,16\n\
         .section .debug_abbrev\n{unit_and_function}\n.byte 3,0x1d,1, 0,0, 0\n\
         .section .debug_info\n.long 2f-1f\n1: .short 4\n.long 0\n.byte 8\n\
         .byte 1\n.quad f\n.long 16\n.byte 2\n.quad f\n.long 16\n.fill 1000000,1,3\n2:\n"
        ),
    );
    scratch.ok("cc -shared -nostdlib -o a.so a.s");
    let start = offsets_of(&scratch, "a.so", "f").start;
    assert_eq!(
        chains(
            &scratch,
            &key_of(&scratch, "a.so"),
            &(start..start + 1),
            FULL
        ),
        ["f"]
    );
}

#[test]
fn a_binary_cut_while_open_gives_no_names_and_the_reason() {
    let scratch = Scratch::new();
    let (key, outer) = build_inlined(&scratch, "cc");
    let resolver = resolver(&scratch, StoreOptions::default());
    resolver.resolve(&key, &places([outer.start]), Default::default());
    scratch.ok(": > app");
    let resolved = resolver.resolve(&key, &places([outer.start]), FULL);
    assert_eq!(spell(&resolved), ["?"]);
    assert!(resolved.why_unnamed.unwrap().contains("cut short"));
}
