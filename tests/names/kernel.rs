//! The kernel, its modules and the code that it generates.

use reperf::base::{BuildId, Identity, ObjectKey, ObjectKind};
use reperf::binary::{Binary, Cache, EntryKind, StoreOptions, kernel};
use reperf::symbols::Resolved;

use super::lookup::*;
use crate::support::*;

const TEXT: u64 = 0xffff_ffff_8100_0000;
const SLID: u64 = TEXT + 0x2a00_0000;
const MODULE: u64 = 0xffff_ffff_c010_0000;
const TABLE: &str = "\
ffffffff81000000 T _text
ffffffff81000100 T first_alias
ffffffff81000100 t last_alias
ffffffff81000200 T _etext
ffffffff81000300 D jiffies
ffffffffc0100040 t second\t[my_fs]
ffffffffc0100000 t first\t[my_fs]
";

fn identity(byte: u8) -> Identity {
    Identity::BuildId(BuildId::new(&[byte; 20]).unwrap())
}

fn kernel_key(identity: Identity) -> ObjectKey {
    let kind = ObjectKind::Kernel {
        anchor: Some(("_text".into(), SLID)),
    };
    ObjectKey {
        path: "[kernel.kallsyms]".into(),
        identity: Some(identity),
        kind,
    }
}

fn module_key(path: &str, identity: Identity, start: u64) -> ObjectKey {
    ObjectKey {
        path: path.into(),
        identity: Some(identity),
        kind: ObjectKind::Module { start },
    }
}

fn ask(scratch: &Scratch, options: StoreOptions, key: &ObjectKey, offsets: &[u64]) -> Resolved {
    resolver(scratch, options).resolve(key, &places(offsets.iter().copied()), BARE)
}

fn given(scratch: &Scratch, table: &str) -> StoreOptions {
    scratch.write("kallsyms", table);
    StoreOptions {
        kallsyms: Some(scratch.path("kallsyms")),
        ..Default::default()
    }
}

fn keep(scratch: &Scratch, key: &ObjectKey, table: &str) {
    let cache = Cache::new(Some(scratch.path(".debug")));
    let kept = cache.add_bytes(
        key.path.as_path(),
        key.identity.unwrap(),
        EntryKind::Kallsyms,
        table.as_bytes(),
    );
    kept.unwrap();
}

#[test]
fn a_table_of_another_boot_is_relocated() {
    let (scratch, key) = (Scratch::new(), kernel_key(identity(1)));
    keep(&scratch, &key, TABLE);
    let offsets = [SLID - 1, SLID, SLID + 0x1ff, SLID + 0x200, SLID + 0x300];
    for options in [
        StoreOptions::default(),
        given(&scratch, &TABLE.replace('\n', "\r\n")),
    ] {
        let resolved = ask(&scratch, options, &key, &offsets);
        assert_eq!(spell(&resolved), ["?", "_text", "last_alias", "?", "?"]);
        assert_eq!(
            (resolved.symbols[1].start, resolved.symbols[1].size),
            (SLID + 0x100, 0x100)
        );
    }
}

#[test]
fn hidden_addresses_and_other_kernels_give_no_names_and_the_reason() {
    let (scratch, key) = (Scratch::new(), kernel_key(identity(1)));
    let zeros = "0000000000000000 T _text\n0000000000000000 T schedule\n";
    let cases = [
        (given(&scratch, zeros), "kptr_restrict"),
        (StoreOptions::default(), "another kernel"),
    ];
    for (options, reason) in cases {
        let resolved = ask(&scratch, options, &key, &[SLID + 0x100]);
        assert_eq!(spell(&resolved), ["?"]);
        assert!(resolved.why_unnamed.unwrap().contains(reason));
    }
    let cache = Cache::new(Some(scratch.path(".debug")));
    assert!(
        cache
            .add_bytes(
                "k".as_ref(),
                identity(1),
                EntryKind::Kallsyms,
                zeros.as_bytes()
            )
            .is_err()
    );
}

#[test]
fn a_module_is_named_only_from_a_table_that_fits_where_it_was() {
    let scratch = Scratch::new();
    let here = module_key("/lib/modules/x/my-fs.ko.xz", identity(2), MODULE);
    let found = ask(
        &scratch,
        given(&scratch, TABLE),
        &here,
        &[MODULE, MODULE + 0x41, MODULE + 0x1000],
    );
    assert_eq!(spell(&found), ["first", "second", "?"]);

    let moved = module_key("[my_fs]", identity(2), MODULE - 0x2000);
    assert_eq!(
        spell(&ask(&scratch, given(&scratch, TABLE), &moved, &[MODULE])),
        ["?"]
    );
    keep(
        &scratch,
        &moved,
        "0000000000000000 t first\n0000000000000040 t second\n",
    );
    assert_eq!(
        spell(&ask(
            &scratch,
            StoreOptions::default(),
            &moved,
            &[MODULE - 0x1fc0]
        )),
        ["second"]
    );
}

#[test]
fn a_compressed_module_file_is_laid_out_as_the_kernel_does() {
    let scratch = Scratch::new();
    let function = |section, name| {
        format!(".section {section},\"ax\"\n.balign 64\n{name}: .skip 8\n.size {name},8\n")
    };
    let source = [
        function(".text", "hot"),
        function(".init.text", "init"),
        function(".text.unlikely", "cold"),
    ];
    scratch.write("m.s", source.concat());
    scratch.ok("cc -c m.s && ld -r --build-id -o m.ko m.o && gzip m.ko");
    let key = ObjectKey {
        kind: ObjectKind::Module { start: MODULE },
        ..key_of(&scratch, "m.ko.gz")
    };
    let found = ask(
        &scratch,
        StoreOptions::default(),
        &key,
        &[MODULE, MODULE + 8, MODULE + 64],
    );
    assert_eq!(spell(&found), ["hot", "?", "cold"]);
}

#[test]
fn vmlinux_is_relocated_and_must_be_the_recorded_build() {
    let scratch = Scratch::new();
    let (built, outer) = build_inlined(
        &scratch,
        "cc -no-pie -Wl,--build-id -Wl,--defsym=_text=outer",
    );
    let options = || StoreOptions {
        vmlinux: Some(scratch.path("app")),
        ..Default::default()
    };
    let offsets = places(SLID..SLID + outer.end - outer.start);
    let key = kernel_key(built.identity.unwrap());
    let found = spell(&resolver(&scratch, options()).resolve(&key, &offsets, FULL));
    assert!(
        found.iter().any(|chain| chain == INLINED_CHAIN),
        "{found:?}"
    );

    let refused = ask(&scratch, options(), &kernel_key(identity(1)), &[SLID]);
    assert_eq!(spell(&refused), ["?"]);
    assert!(
        refused
            .why_unnamed
            .unwrap()
            .contains("not the kernel that was recorded")
    );
}

#[test]
fn generated_code_is_named_by_its_record() {
    let kind = ObjectKind::Generated {
        start: MODULE,
        len: 16,
    };
    let key = ObjectKey {
        path: "bpf_prog_1_filter".into(),
        identity: None,
        kind,
    };
    let found = ask(
        &Scratch::new(),
        StoreOptions::default(),
        &key,
        &[MODULE + 15, MODULE + 16],
    );
    assert_eq!(spell(&found), ["bpf_prog_1_filter", "?"]);
}

#[test]
fn the_running_vdso_serves_only_its_own_kernel() {
    let (scratch, vdso): (_, Binary) = (Scratch::new(), kernel::vdso().unwrap());
    let names_under = |identity| {
        let key = ObjectKey {
            path: "[vdso]".into(),
            identity,
            kind: ObjectKind::Vdso,
        };
        names(&scratch, &key, &(0..vdso.data().len() as u64))
    };
    assert!(names_under(Some(vdso.identity())).contains("clock_gettime"));
    assert_eq!(names_under(Some(identity(1))), "?");
    assert_eq!(names_under(None), "?");
}
