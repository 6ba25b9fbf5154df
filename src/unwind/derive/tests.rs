use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::base::Arch;

/// Where the CFA, the return address and the caller's frame pointer are, such as `sp+24 -8 -16`.
fn spell(rule: Option<Rule>) -> String {
    let slot = |slot: Option<i32>| slot.map_or("same".into(), |slot| slot.to_string());
    match rule {
        Some(Rule::Derived(Derived { plain, gives_sp })) => format!(
            "{}+{}{} {} {}",
            if plain.from_fp { "fp" } else { "sp" },
            plain.cfa,
            if gives_sp { "" } else { "?" },
            slot(plain.return_slot),
            slot(plain.fp_slot)
        ),
        other => format!("{other:?}"),
    }
}

/// The rule at the `|` in hexadecimal code, which starts a function. After `!` it is a return address.
fn rule(arch: Arch, text: &str) -> String {
    let bytes = |text: &str| -> Vec<u8> {
        let bytes = text.split_whitespace().flat_map(|word| match arch {
            Arch::X86_64 => (0..word.len() / 2)
                .map(|at| u8::from_str_radix(&word[2 * at..][..2], 16).unwrap())
                .collect(),
            _ => u32::from_str_radix(word, 16)
                .unwrap()
                .to_le_bytes()
                .to_vec(),
        });
        bytes.collect()
    };
    let (before, after) = text.split_once(['|', '!']).unwrap();
    let code = [bytes(before), bytes(after)].concat();
    derive(arch, &code, bytes(before).len() as u64, text.contains('|'))
}

fn derive(arch: Arch, code: &[u8], address: u64, exact: bool) -> String {
    let machine = Machine::of(arch).unwrap();
    let fetch = &mut |at| (machine.idioms.decode)(code.get(at as usize..)?, at);
    let boundary_at = |at| (at == 0).then_some(Boundary::Possible);
    spell(
        from_exit(machine, address, exact, fetch)
            .or_else(|| from_entry(machine, address, fetch, boundary_at)),
    )
}

#[test]
fn each_place_in_an_x86_64_function_has_its_rule() {
    for (code, expected) in [
        // push %rbp; mov %rsp,%rbp; sub $32,%rsp; 1: dec %edi; jnz 1b; leave; ret
        ("| 55 4889e5 4883ec20 ffcf 75fc c9 c3", "sp+8 -8 same"),
        ("55 | 4889e5 4883ec20 ffcf 75fc c9 c3", "sp+16 -8 -16"),
        ("55 4889e5 4883ec20 ffcf | 75fc c9 c3", "fp+16 -8 -16"),
        ("55 4889e5 4883ec20 ffcf 75fc c9 | c3", "sp+8 -8 same"),
        // As HotSpot compiles: push %rbp; sub $16,%rsp; call *%rax; add $16,%rsp; pop %rbp; ret
        ("55 4883ec10 ffd0 ! 4883c410 5d c3", "sp+32 -8 -16"),
        // As V8 drops arguments: leave; pop %r10; lea (%rsp,%rcx,8),%rsp; push %r10; ret
        ("| c9 415a 488d24cc 4152 c3", "fp+16? -8 -16"),
        ("c9 415a | 488d24cc 4152 c3", "Some(InRegister)"),
        // As an interpreter goes on: mov -16(%rbp),%rsp; jmp *%rax
        ("ffd0 ! 488b65f0 ffe0", "fp+16? -8 -16"),
        // The first call may be what makes the frame.
        ("| ffd0 c9 c3", "None"),
        // It never returns, and the next function follows: push %rbx; call *%rax; push %rbx; pop %rbx; ret
        ("53 ffd0 ! 53 5b c3", "sp+16 -8 same"),
        // A run that makes a call from an unaligned stack did not begin at a function.
        ("53 53 ffd0 ! 0f0b", "None"),
    ] {
        assert_eq!(rule(Arch::X86_64, code), expected, "{code}");
    }
}

#[test]
fn each_place_in_an_aarch64_function_has_its_rule() {
    for (code, expected) in [
        // stp x29, x30, [sp, #-32]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #32; ret
        (
            "| a9be7bfd 910003fd d63f0000 a8c27bfd d65f03c0",
            "sp+0 same same",
        ),
        (
            "a9be7bfd | 910003fd d63f0000 a8c27bfd d65f03c0",
            "sp+32 -24 -32",
        ),
        (
            "a9be7bfd 910003fd d63f0000 ! a8c27bfd d65f03c0",
            "sp+32 -24 -32",
        ),
        (
            "a9be7bfd 910003fd d63f0000 a8c27bfd | d65f03c0",
            "sp+0 same same",
        ),
        // mov sp, x29; ldp x29, x30, [sp], #16; autiasp; ret
        (
            "d63f0000 ! 910003bf a8c17bfd d50323bf d65f03c0",
            "fp+16 -8 -16",
        ),
        // str x30, [sp, #-16]!; blr x0; brk #0
        ("f81f0ffe d63f0000 ! d4200000", "sp+16 -16 same"),
        // mov x30, x1; ret
        ("| aa0103fe d65f03c0", "None"),
    ] {
        assert_eq!(rule(Arch::Aarch64, code), expected, "{code}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_bytes_give_a_frame_above_the_stack_pointer_or_none(
        code in prop::collection::vec(prop_oneof![any::<u8>(), prop::sample::select(&b"\x55\x5d\xc3\xc9\x48\x83\xec\xc4"[..])], 0..64),
        address in 0..16u64,
        exact: bool,
    ) {
        for arch in [Arch::X86_64, Arch::Aarch64] {
            prop_assert!(!derive(arch, &code, 4 * address, exact).contains("+-"));
        }
    }
}
