#!/usr/bin/env python3
"""Measures the share of user stacks that reach their thread's entry point, for reperf and perf.

    benches/stacks.py [--reperf target/release/reperf] [--perf perf] [--rg rg] [WORKLOAD...]

Each tool's own `script` prints its stacks, and one test judges them all: the outermost frame must
be an entry point by name. That needs libc's symbols (Debian: libc6-dbg). Exits 1 if reperf is
below a target.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "testdata" / "programs"
FRAME = re.compile(r"\s+([0-9a-f]+) (.*?) \(([^(]*)\)$")
ENTRY = re.compile(r"_start|_dl_start_user|(__GI_)?_*clone3?(_internal)?|thread_start")
# A stripped program has no name for its `_start`, which is what calls this.
CALLED_BY_ENTRY = re.compile(r"__libc_start_main.*")

PYTHON_LOAD = """
import ast, json, pathlib, re
for path in sorted(pathlib.Path(ast.__file__).parent.glob("*.py")):
    text = path.read_text(errors="replace")
    json.loads(json.dumps(sorted(re.findall(r"\\w+", ast.dump(ast.parse(text))))))
"""
CXX_UNIT = """
#include <iostream>
#include <map>
#include <regex>
int main(int, char **argv) {
  std::map<std::string, std::regex> patterns;
  patterns[argv[0]] = std::regex(argv[1]);
  std::cout << std::regex_search(argv[2], patterns[argv[0]]);
}
"""


@dataclass
class Workload:
    command: list[str]
    target_percent: float


def output(*command: str, cwd: Path | None = None) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def prepare(folder: Path, rg: str) -> dict[str, Workload]:
    rustc = str(Path(output("rustc", "--print", "sysroot").strip()) / "bin" / "rustc")
    output("cc", "-O2", "-o", "spin", str(PROGRAMS / "spin.c"), cwd=folder)
    output(rustc, "-O", str(PROGRAMS / "frames.rs"), cwd=folder)
    (folder / "unit.cc").write_text(CXX_UNIT)
    return {
        "c": Workload(["./spin", "1000"], 99),
        "rust": Workload(["./frames", "1000"], 99),
        "ripgrep": Workload([rg, "-j2", "-c", r"\w+\s+\w+\(.*[A-Z]{3}\b", "/usr/include"], 99),
        "python3": Workload([sys.executable, "-c", PYTHON_LOAD], 99),
        "g++": Workload(["g++", "-O2", "-c", "unit.cc"], 99),
        "rustc": Workload([rustc, "-O", str(PROGRAMS / "generics.rs")], 99),
    }


def user_stacks(script: Iterable[str]) -> Iterable[list[str]]:
    """The names of each sample's user frames, innermost first."""
    stack: list[str] = []
    for line in script:
        frame = FRAME.match(line)
        if frame and not (len(frame[1]) == 16 and "kernel" in frame[3]):
            stack.append(frame[2])
        elif not line.strip() and stack:
            yield stack
            stack = []


def is_whole(stack: list[str]) -> bool:
    if "[stack cut]" in stack:
        return False
    return bool(ENTRY.fullmatch(stack[-1]) or len(stack) > 1 and CALLED_BY_ENTRY.fullmatch(stack[-2]))


def whole_percent(tool: str, flags: list[str], workload: Workload, folder: Path) -> float:
    profiler = [tool, "--buildid-dir", str(folder / "cache")]
    output(*profiler, "record", "-q", "-F", "4000", *flags, "-o", "run.data", "--", *workload.command, cwd=folder)
    script = [*profiler, "script", "-i", "run.data", "-F", "ip,sym,dso", "--no-inline", "--max-stack", "4096"]
    with subprocess.Popen(script, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as reader:
        verdicts = [is_whole(stack) for stack in user_stacks(reader.stdout or [])]
    (folder / "run.data").unlink()
    return 100 * sum(verdicts) / max(len(verdicts), 1)


def program(name: str) -> str:
    found = shutil.which(name)
    if not found:
        raise argparse.ArgumentTypeError(f"{name} was not found")
    return str(Path(found).absolute())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--reperf", type=program, default=str(ROOT / "target" / "release" / "reperf"))
    parser.add_argument("--perf", type=program, default="perf")
    parser.add_argument("--rg", type=program, default="rg")
    parser.add_argument("--skip-perf", action="store_true", help="measure only reperf")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="c, rust, ripgrep, python3, g++ or rustc")
    args = parser.parse_args()

    modes = [("reperf -g", args.reperf, ["-g"])]
    if not args.skip_perf:
        modes.append(("perf -g", args.perf, ["-g"]))
        modes.append(("perf --call-graph dwarf", args.perf, ["--call-graph", "dwarf", "-m", "1024"]))
    print("| Workload | Target | " + " | ".join(label for label, _, _ in modes) + " |")
    print("|---" * (2 + len(modes)) + "|")
    missed = False
    with tempfile.TemporaryDirectory() as name:
        workloads = prepare(Path(name), args.rg)
        for label in args.workloads or workloads:
            workload = workloads[label]
            shares = [whole_percent(tool, flags, workload, Path(name)) for _, tool, flags in modes]
            cells = " | ".join(f"{share:.1f}%" for share in shares)
            print(f"| {label} | {workload.target_percent}% | {cells} |", flush=True)
            missed |= shares[0] < workload.target_percent
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
