//! The fuzz targets, on their seeds and on all that they ever found.

use super::{fixtures, parsers};
use crate::support::{Scratch, testdata};

type Parser = fn(&[u8], &std::path::Path) -> usize;

const PARSERS: [(&str, Parser); 9] = [
    ("archive", parsers::archive),
    ("cfi", parsers::cfi),
    ("elf", parsers::elf),
    ("events", parsers::events),
    ("import", parsers::import),
    ("jitdump", parsers::jitdump),
    ("recording", parsers::recording),
    ("symbol_text", parsers::symbol_text),
    ("tracepoint", parsers::tracepoint),
];

#[test]
fn each_target_reaches_its_parser_and_survives_its_finds() {
    let scratch = Scratch::new();
    std::fs::copy(
        testdata("recordings/stacks.data"),
        scratch.path("perf.data"),
    )
    .unwrap();
    scratch.ok("tar -cf archive.tar perf.data");
    scratch.ok("for format in pprof folded; do reperf export --format $format -o $format; done");
    for (name, parser) in PARSERS {
        let mut inputs = fixtures(&format!("parsers/{name}"), "");
        inputs.extend(match name {
            "archive" => vec![scratch.path("archive.tar")],
            "cfi" | "elf" => vec![testdata("recordings/spin"), testdata("aarch64/frames")],
            "import" => vec![scratch.path("pprof"), scratch.path("folded")],
            "recording" => fixtures("recordings", ".data"),
            _ => Vec::new(),
        });
        let read = |path| parser(&std::fs::read(path).unwrap(), Scratch::new().dir());
        assert!(inputs.iter().map(read).sum::<usize>() > 0, "{name}");
    }
}
