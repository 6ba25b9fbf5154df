//! What each runtime needs in order to name its generated code.

/// The start of a program's name, and what to do.
const REMEDIES: [(&str, &str); 15] = [
    (
        "node",
        "run node with --perf-basic-prof (or --perf-prof, for lines too), as 'reperf profile' does",
    ),
    ("deno", "run deno with --v8-flags=--perf-basic-prof"),
    (
        "chrom",
        "run it with --no-sandbox --js-flags=--perf-basic-prof",
    ),
    (
        "electron",
        "run it with --no-sandbox --js-flags=--perf-basic-prof",
    ),
    ("java", JAVA),
    (
        "python",
        "run python with -X perf (or -X perf_jit, if it has no frame pointers)",
    ),
    ("dotnet", DOTNET),
    ("ruby", "run ruby with --yjit-perf"),
    ("beam", "run erl with +JPperf true"),
    ("julia", "set ENABLE_JITPROFILING=1"),
    ("php", "run php with -d opcache.jit_debug=16"),
    ("postgres", "set jit_profiling_support = on"),
    ("qemu", "run qemu with -perfmap"),
    ("wasmtime", "run wasmtime with --profile=perfmap"),
    ("luajit", "build LuaJIT with -DLUAJIT_USE_PERFTOOLS"),
];

const DOTNET: &str =
    "use 'reperf profile', or set DOTNET_PerfMapEnabled=1 and DOTNET_PerfMapStubGranularity=2";

const JAVA: &str = "'reperf record' reads the names from the JVM if it may; otherwise run java with \
                    -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";

pub(super) fn for_no_map(program: &[u8]) -> &'static str {
    let known = REMEDIES
        .iter()
        .find(|(name, _)| program.starts_with(name.as_bytes()));
    known.map_or(
        "have the runtime write a perf map file or a jitdump",
        |&(_, remedy)| remedy,
    )
}

pub(super) fn for_partial_map(program: &[u8]) -> String {
    let why = match program {
        b"java" => "; it lists only the code that was live when it was written",
        [b'n', b'o', b'd', b'e', ..] => {
            "; run node with --perf-prof, whose jitdump has all code and its times"
        }
        _ => "",
    };
    format!(
        "its perf map file does not list these addresses, or gives them to several functions at \
         times that cannot be told apart{why}"
    )
}

pub(super) fn for_partial_dump(program: &[u8]) -> String {
    let why = "its jitdump does not list these addresses";
    match program {
        b"dotnet" => format!("{why}; {DOTNET}"),
        _ => why.to_owned(),
    }
}
