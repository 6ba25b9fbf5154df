#!/usr/bin/env python3
"""Times a call-graph report with 1, 2 and 64 threads, and prints the ratios as Markdown.

    cargo build --release && PERF=/path/to/perf benches/cores.py [RECORDING...]

Each figure is the median of alternating runs. The recordings are those of run.py.
"""

import os
import shlex
import statistics
import sys

import recordings
import run

RUNS = 7
THREADS = (1, 2, 64)


def main() -> None:
    target = recordings.ROOT / "target"
    folder = target / "bench"
    folder.mkdir(parents=True, exist_ok=True)
    print("| Recording | 1 thread | 2 threads | Faster | Time with 64 | Memory with 64 |\n" + "|---" * 6 + "|")
    for name in sys.argv[1:] or [*run.LARGE, *run.IN_TIME_ORDER]:
        file = recordings.ensure(name, folder, os.environ.get("PERF", "perf"))
        line = shlex.join([str(target / "release" / "reperf"), "report", "--stdio", "-i", str(file)])
        rounds = [[run.measure(f"env RAYON_NUM_THREADS={count} {line}", folder) for count in THREADS] for _ in range(RUNS)]
        one, two, many = (
            run.Cost(statistics.median(c.seconds for c in costs), statistics.median(c.megabytes for c in costs))
            for costs in zip(*rounds, strict=True)
        )
        times = f"{one.seconds:.3f} s | {two.seconds:.3f} s | {one.seconds / two.seconds:.2f}x"
        print(f"| {name} | {times} | {many.seconds / two.seconds:.2f}x | {many.megabytes / two.megabytes:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
