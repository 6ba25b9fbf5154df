//! Commands that number functions in place of addresses still give every byte its own name.

use reperf::base::CpuMode;
use reperf::binary::Binary;
use reperf::profile::{Granularity, Profile, Query, Reader, ReaderOptions};
use reperf::session::Session;

use crate::support::Scratch;
use crate::support::synthetic::{Random, Synthetic, USER};

/// Symbols that nest, overlap, alias and lack sizes; one longer than a span, and many in one block.
const ODD_SYMBOLS: &str = r#"
    .macro function name, size
    .globl \name; .type \name, @function; .size \name, \size; \name:
    .endm
    .text
    function outer, 96; .fill 16; function nested, 16; .fill 64; function straddling, 48; .fill 80
    function short_alias, 8; function long_alias, 40; .fill 64
    .cfi_startproc; .fill 8; .globl label; label: .fill 24; .cfi_endproc; .fill 16
    function huge, 9000; .fill 9000
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, y, z
    function tiny_\n, 4; .fill 4
    .endr
    .section .note.GNU-stack, "", @progbits
"#;

/// Samples each byte of the program's code, in no order, with an unmapped caller and a real one.
fn record_every_byte(scratch: &Scratch, start: u64, times: usize) {
    let path = scratch.path("app");
    let (code, _) = Binary::open(&path).unwrap().code_segment().unwrap();
    let mut offsets = Vec::from_iter(code).repeat(times);
    let mut random = Random(1);
    for index in 1..offsets.len() {
        offsets.swap(index, random.below(index + 1));
    }
    let mut recording = Synthetic::new(&["cycles"]);
    recording.map(CpuMode::User, start, 1 << 24, 0, path.to_str().unwrap());
    for (index, pair) in (0..).zip(offsets.windows(2)) {
        // A coarse clock gives several samples one time.
        recording.at(2_000_000_000 + index / 4 * 1000);
        recording.chain(0, 1, &[USER, start + pair[0], pair[0], start + pair[1]]);
    }
    scratch.write("perf.data", recording.file());
}

/// Each sample's functions, and the number of locations.
fn stacks(scratch: &Scratch, granularity: Granularity) -> (Vec<Vec<(String, u64)>>, usize) {
    let session = Session::open(&scratch.path("perf.data"), false).unwrap();
    let mut options = ReaderOptions::default();
    options.store.symfs = Some("/".into());
    let query = Query {
        stacks: true,
        timed: true,
        granularity,
        ..Query::default()
    };
    let profile = Profile::load(Reader::new(session, options), query, &|_| {}).unwrap();
    let (event, code) = (&profile.events[0], profile.code());
    let stacks = event.timed.iter().map(|sample| {
        let locations = event.entry(sample.entry as usize).locations(code);
        let functions = locations.map(|location| code.function_at(location));
        Vec::from_iter(functions.map(|function| (function.text().into_owned(), function.start)))
    });
    (stacks.collect(), code.location_count())
}

#[test]
fn spans_change_no_name_and_no_offset() {
    let scratch = Scratch::new();
    scratch.write("odd.s", ODD_SYMBOLS);
    for (flags, start) in [
        ("", 0x7000_0000),
        ("-s -rdynamic", 0x7000_0000),
        ("-s -rdynamic -no-pie", 0x7000_3000),
        ("", 0x7000_0123),
    ] {
        scratch.ok(&format!("cc -O2 {flags} -o app \"$PROGRAMS/spin.c\" odd.s"));
        record_every_byte(&scratch, start, 2);
        let (exact, addresses) = stacks(&scratch, Granularity::Address);
        let (coarse, spans) = stacks(&scratch, Granularity::Function);
        assert!(exact == coarse, "{flags}");
        assert_eq!(2 * spans < addresses, start % 4096 == 0, "{flags}");

        for stacks in ["", "-G"] {
            // Offsets in the object keep every address apart.
            let script = format!("reperf script {stacks} --symfs / -F ip,sym,symoff");
            let exact = scratch.ok(&format!("{script},dsoff | sed 's/+0x[0-9a-f]*)$/)/'"));
            assert!(exact.contains(" huge+0x2327 ") && exact.contains(" nested+0xf "));
            assert!(scratch.ok(&format!("{script},dso")) == exact, "{flags}");
        }
    }
}

#[test]
fn a_file_large_enough_to_preload_reads_the_same_on_one_core() {
    let scratch = Scratch::new();
    scratch.write("odd.s", ODD_SYMBOLS);
    scratch.ok("cc -O2 -o app \"$PROGRAMS/spin.c\" odd.s");
    record_every_byte(&scratch, 0x7000_0000, 12);
    assert!(scratch.read("perf.data").len() > 9 << 20);
    for command in ["report -n", "script", "export --format firefox"] {
        let [one, several] = [1, 5].map(|workers| {
            scratch.ok(&format!(
                "RAYON_NUM_THREADS={workers} reperf {command} --symfs /"
            ))
        });
        assert!(one == several && one.contains("straddling"), "{command}");
    }
}
