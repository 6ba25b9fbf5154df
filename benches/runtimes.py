#!/usr/bin/env python3
"""What sampling at 1,000 Hz costs a Python program with 16 busy threads, beside py-spy.

Usage: benches/runtimes.py [REPERF [ROUNDS]]. Needs root, and py-spy on PATH. The program is this
interpreter. Each round runs it alone and under each profiler; the medians of the rounds are printed.
"""

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
import threading, time
def leaf(n): return n * 3 + 1
def down(depth):
    if depth: return over(depth - 1)
    for n in range(1_500_000): leaf(n)
def over(depth): return down(depth)
threads = [threading.Thread(target=down, args=(12,)) for _ in range(16)]
start = time.perf_counter()
for thread in threads: thread.start()
for thread in threads: thread.join()
print("took", time.perf_counter() - start)
"""


def run(prefix: list[str], folder: Path) -> tuple[float, int]:
    """The seconds that the program's work took, and the profiler's count of samples."""
    command = [*prefix, sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    output = done.stdout + done.stderr
    took = re.search(r"took (\S+)", output)
    if took is None:
        sys.exit(f"{' '.join(prefix)} failed:\n{output}")
    samples = re.search(r"\((\d+) samples|Samples: (\d+)", output)
    return float(took[1]), int(samples[1] or samples[2]) if samples else 0


def main(reperf: str = "target/release/reperf", rounds: str = "9") -> None:
    spy = ["py-spy", "record", "--rate", "1000", "--format", "raw", "--output", "spy.txt"]
    profilers = {
        "reperf record -g": [str(Path(reperf).resolve()), "record", "-e", "cpu-clock", "-F", "1000", "-g"],
        "py-spy --native": [*spy, "--native", "--gil", "--"],
        "py-spy": [*spy, "--gil", "--"],
    }
    slowdowns: dict[str, list[float]] = {name: [] for name in profilers}
    rates: dict[str, list[float]] = {name: [] for name in profilers}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(int(rounds)):
            alone, _ = run([], Path(folder))
            for name, prefix in profilers.items():
                took, samples = run(prefix, Path(folder))
                slowdowns[name].append(100 * (took / alone - 1))
                rates[name].append(samples / took)
    for name in profilers:
        slowdown, rate = statistics.median(slowdowns[name]), statistics.median(rates[name])
        print(f"{name:<18} {rate:6.0f} Hz {slowdown:+7.1f}% time")


if __name__ == "__main__":
    main(*sys.argv[1:])
