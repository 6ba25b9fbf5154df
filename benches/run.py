#!/usr/bin/env python3
"""Times each command beside perf, and prints ratios of wall time and peak memory as Markdown.

    cargo build --release && PERF=/path/to/perf benches/run.py [--runs 3] [PATTERN]

Each figure is the median of alternating runs on one file, with output sent to /dev/null. Missing
recordings are made first, which needs root, cargo, g++, node, go and java. Rows whose peer is not
installed (samply, inferno) say so.
"""

import argparse
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import recordings

LARGE = ["node", "build", "rg", "cc", "go", "jvm", "rust"]
IN_TIME_ORDER = ["own-node", "own-build", "cpus256"]
# A command this quick is run more often, since one late wake-up would move its median.
QUICK_SECONDS = 0.3
QUICK_REPEATS = 5
# A command this quick is timed again without GNU time, whose own start would show.
INSTANT_SECONDS = 0.025


@dataclass
class Case:
    """`{perf}`, `{reperf}` and `{file}` stand for the two tools and the recording."""

    label: str
    ours: str
    theirs: str
    recording: str | None = None
    # Seconds that the workload itself takes.
    workload: float = 0


@dataclass
class Cost:
    seconds: float
    megabytes: float


def pair(label: str, arguments: str, theirs: str, names: list[str]) -> list[Case]:
    return [Case(label, f"{{reperf}} {arguments}", theirs, name) for name in names]


def same(arguments: str, names: list[str]) -> list[Case]:
    line = f"{arguments} -i {{file}}"
    return pair(arguments, line, f"{{perf}} {line}", names)


def cases() -> list[Case]:
    report = "report --stdio --sort dso,symbol"
    folded = "{perf} script -i {file} | inferno-collapse-perf"
    inferno = f"{folded} | inferno-flamegraph"
    samply = "samply import --save-only -o out.json {file}"
    record = [("record -o out.data true", 0), ("record -o out.data -a -g sleep 2", 2), ("stat true", 0), ("list", 0)]
    return [
        *same(report, [*LARGE, *IN_TIME_ORDER, "small"]),
        *same(f"{report} --no-children -g none", ["node", "build", "go", "jvm", "cpus256"]),
        *same("report --stdio --no-children -g none --sort srcline", ["rg"]),
        *same("script", [*LARGE, "small"]),
        *same("buildid-list -H", ["node", "rg"]),
        *same("buildid-list", ["small"]),
        *same("evlist", ["small"]),
        *same("annotate --stdio -s _int_malloc", ["build", "cc"]),
        *pair("diff", "diff {file} {file}", "{perf} diff {file} {file}", ["node", "build", "small"]),
        *pair("flamegraph, against perf and inferno", "flamegraph -i {file} -o out.svg", inferno, ["node", "go", "small"]),
        *pair("Folded export, against perf and inferno", "export --format folded -i {file}", folded, ["node"]),
        *pair("pprof export, against perf script", "export --format pprof -i {file}", "{perf} script -i {file}", ["node"]),
        *pair("archive, against its first step in perf", "archive -i {file} -o out.tar.zst", "{perf} buildid-list -H -i {file}", ["rg", "small"]),
        *pair("Firefox export, against samply", "export --format firefox -i {file} -o out.json", samply, [*LARGE, "small"]),
        *(Case(line, f"{{reperf}} {line}", f"{{perf}} {line}", workload=seconds) for line, seconds in record),
    ]


def measure(line: str, folder: Path) -> Cost:
    command = ["bash", "-o", "pipefail", "-c", line] if "|" in line else shlex.split(line)
    # GNU time is small, so its child does not start with this interpreter's peak memory.
    timed = ["time", "-o", "peak", "-f", "%M", *command]
    quiet = subprocess.DEVNULL

    def seconds(words: list[str]) -> float:
        start = time.perf_counter()
        subprocess.run(words, cwd=folder, stdin=quiet, stdout=quiet, stderr=quiet, check=True)
        return time.perf_counter() - start

    taken = seconds(timed)
    if taken < INSTANT_SECONDS:
        taken = seconds(command)
    return Cost(taken, int((folder / "peak").read_text()) / 1024)


def compare(case: Case, tools: dict[str, str], folder: Path, runs: int) -> str:
    file = recordings.ensure(case.recording, folder, tools["perf"]) if case.recording else ""
    words = {name: shlex.quote(str(word)) for name, word in (tools | {"file": file}).items()}
    lines = [case.ours.format(**words), case.theirs.format(**words)]
    title = f"| `{case.label}` | {case.recording or ''} |"
    for program in re.findall(r"samply|inferno-\w+-?\w*", case.theirs):
        if not shutil.which(program):
            return f"{title} {program} is not installed | | | | |"
    # This first run also brings the file into the page cache.
    repeats = QUICK_REPEATS if measure(lines[0], folder).seconds < QUICK_SECONDS else 1
    costs: list[list[Cost]] = [[], []]
    for _ in range(runs):
        costs[0] += [measure(lines[0], folder) for _ in range(repeats)]
        costs[1].append(measure(lines[1], folder))
    ours, theirs = (
        Cost(statistics.median(c.seconds for c in side) - case.workload, statistics.median(c.megabytes for c in side))
        for side in costs
    )
    speed = f"{ours.seconds:.3g} s | {theirs.seconds:.3g} s | **{theirs.seconds / ours.seconds:.1f}x**"
    memory = f"{ours.megabytes:.0f} / {theirs.megabytes:.0f} MB | {100 * ours.megabytes / theirs.megabytes:.0f}%"
    return f"{title} {speed} | {memory} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--reperf", type=Path, default=recordings.ROOT / "target" / "release" / "reperf")
    parser.add_argument("--dir", type=Path, default=recordings.ROOT / "target" / "bench", help="where recordings are kept")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("pattern", nargs="?", default="", help="only rows whose 'command recording' matches this regex")
    args = parser.parse_args()
    perf = shutil.which(os.environ.get("PERF", "perf"))
    if not perf or not shutil.which("time") or not args.reperf.exists():
        sys.exit("needs perf (or PERF), GNU time, and a release build of reperf")
    args.dir.mkdir(parents=True, exist_ok=True)
    tools = {"perf": os.path.abspath(perf), "reperf": str(args.reperf.resolve())}
    print("| Command | Recording | reperf | Peer | Faster | Peak memory | Share |\n" + "|---" * 7 + "|")
    for case in cases():
        if re.search(args.pattern, f"{case.label} {case.recording or ''}"):
            print(compare(case, tools, args.dir.resolve(), args.runs), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
