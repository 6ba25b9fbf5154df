"""Makes the benchmark's recordings. They describe this machine: never commit them."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RECORD = '"$PERF" record -q -o "$OUT"'
STACK_COPIES = "-F 4000 --call-graph dwarf,16384 -m 4096"
COMPILE_LOOPS = """sh -c 'for job in a b; do (
    for n in 1 2 3; do g++ -O1 -c "$LOADS/templates.cc" -o $job.o; done
    for n in $(seq 300); do echo "int n = $n;" | gcc -x c -c -o $job.o -; done
) & done; wait'"""

# The first five are those that speed was tuned on.
RECIPES = {
    "small": f"{RECORD} -a -g sleep 2",
    "node": f'{RECORD} -F 25000 -g node --perf-basic-prof --no-logfile-per-isolate "$LOADS/parse.js" "$(npm root -g)/npm"',
    "build": f"{RECORD} -F 20000 -g {COMPILE_LOOPS}",
    "rg": rf"""[ -x bin/rg ] || CARGO_PROFILE_RELEASE_DEBUG=true cargo install -q --locked --root . ripgrep
    {RECORD} {STACK_COPIES} sh -c 'for n in $(seq 6); do
        bin/rg -j2 -c "\w+\s+\w+\(.*[A-Z]{{3}}\b" /usr/include "${{CARGO_HOME:-$HOME/.cargo}}/registry/src"
    done' > /dev/null""",
    "cc": f'{RECORD} {STACK_COPIES} g++ -O2 -c "$LOADS/templates.cc"',
    "go": f'go build -o service "$LOADS/service.go" && {RECORD} -F 10000 -g ./service',
    "jvm": f"""{RECORD} -F 10000 -g java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions \
        -XX:+DumpPerfMapAtExit "$LOADS/Compile.java" "$LOADS/Compile.java" """,
    # A large Rust program with debug information: our own development build.
    "rust": f"""cargo build -q --manifest-path "$ROOT/Cargo.toml" --target-dir "$ROOT/target" && cp "$ROOT/target/debug/reperf" unoptimized
    {RECORD} {STACK_COPIES} sh -c 'for n in $(seq 20); do ./unoptimized report --stdio -i small.data; done' > /dev/null 2>&1""",
    # reperf's own files are in time order, and hold unwound stacks.
    "own-node": '"$REPERF" record -q -o "$OUT" -g -F 15000 node --perf-basic-prof --no-logfile-per-isolate "$LOADS/parse.js" "$(npm root -g)/npm"',
    "own-build": f'"$REPERF" record -q -o "$OUT" -g -F 10000 {COMPILE_LOOPS}',
    "cpus256": 'cargo run -q --manifest-path "$ROOT/Cargo.toml" --example generate 2000000 200000 file rounds 256 > "$OUT"',
}


def ensure(name: str, folder: Path, perf: str) -> Path:
    """The path of a recording, which is made if it is not there yet."""
    path = folder / f"{name}.data"
    if not path.exists():
        if name == "rust":
            ensure("small", folder, perf)
        partial = folder / "partial.data"
        variables = {"PERF": perf, "OUT": str(partial), "ROOT": str(ROOT), "LOADS": str(ROOT / "benches" / "workloads")}
        variables["REPERF"] = str(ROOT / "target" / "release" / "reperf")
        subprocess.run(["sh", "-ec", RECIPES[name]], cwd=folder, env=os.environ | variables, check=True)
        partial.rename(path)
    return path
