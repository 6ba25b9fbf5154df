#!/usr/bin/env python3
"""Measures what recording costs: losses, recorder CPU, file size, slowdown and start-up.

Usage: benches/recorder.py [stacks] [start-up]   (default: both)
REPERF names our binary (default: target/release/reperf) and PERF the peer (default: perf).
Run it on an idle machine. As root it also measures an ordinary user, and `record -a`.
"""

import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
REPERF = os.path.abspath(os.environ.get("REPERF", ROOT / "target/release/reperf"))
PERF = shutil.which(os.environ.get("PERF", "perf")) or sys.exit("no perf found; set PERF")
IS_ROOT = os.geteuid() == 0
AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups env PERF_BUILDID_DIR=cache-of-nobody"
ROUNDS = 3

# A fixed amount of work on every CPU, 20 frames and 4 KiB deep. It reports its own times.
WORKLOAD = r"""
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>
__attribute__((noinline)) static unsigned long descend(int depth) {
    volatile unsigned long frame[24] = {depth};
    unsigned long x = 1;
    if (depth) return descend(depth - 1) + frame[0];
    for (long i = 0; i < 700000000; i++) x = (x ^ x >> 7) * 33 + i;
    return x;
}
static void *work(void *unused) { return (void *)descend(20); }
static double seconds(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
int main(void) {
    long count = sysconf(_SC_NPROCESSORS_ONLN);
    pthread_t threads[count];
    double start = seconds(CLOCK_MONOTONIC);
    for (long i = 0; i < count; i++) pthread_create(&threads[i], 0, work, 0);
    for (long i = 0; i < count; i++) pthread_join(threads[i], 0);
    printf("%f %f\n", seconds(CLOCK_MONOTONIC) - start, seconds(CLOCK_PROCESS_CPUTIME_ID));
}
"""


@dataclass
class Cost:
    workload_seconds: float
    recorder_seconds: float
    samples: int
    lost: int
    size: int


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(command: str) -> str:
    done = subprocess.run(command.split(), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command}: {done.stderr}")
    return done.stdout


def measure(recorder: str) -> Cost:
    data = Path("perf.data")
    data.unlink(missing_ok=True)
    before = children_cpu()
    wall, own_cpu = map(float, run(f"{recorder} ./workload").split())
    cpu = children_cpu() - before - own_cpu
    if not recorder:
        return Cost(wall, 0, 0, 0, 0)
    stats = subprocess.run([REPERF, "report", "-f", "--stats"], capture_output=True, text=True)
    samples = re.search(r"\bSAMPLE events:\s*(\d+)", stats.stdout)
    report = subprocess.run([REPERF, "report", "-f", "--stdio", "-s", "comm", "-g", "none"], capture_output=True, text=True)
    lost = re.search(r"Total Lost Samples: (\d+)", report.stdout)
    assert samples, stats.stderr
    return Cost(wall, cpu, int(samples[1]), int(lost[1]) if lost else 0, data.stat().st_size)


def stacks() -> None:
    subprocess.run("cc -O2 -pthread -xc -o workload -".split(), input=WORKLOAD, text=True, check=True)
    ours = "./reperf record -F 4000 -g"
    # Without -B perf would spend its time at exit, on reading its own file.
    theirs = f"{PERF} record -o perf.data -B --no-bpf-event -F 4000 --call-graph"
    recorders = {"not recorded": "", "reperf -g": ours}
    recorders |= {"reperf -g, ordinary user": f"{AS_NOBODY} {ours}"} if IS_ROOT else {}
    recorders |= {f"perf {mode}": f"{theirs} {mode}" for mode in ["fp", "dwarf,16384"]}
    rounds = [{name: measure(line) for name, line in recorders.items()} for _ in range(ROUNDS)]
    plain = statistics.median(costs["not recorded"].workload_seconds for costs in rounds)
    print(f"4 kHz with every CPU busy for {plain:.2f} s; medians of {ROUNDS} runs, and all their losses")
    print(f"{'':26}{'slowdown':>9}{'lost':>7}{'CPU µs/sample':>15}{'bytes/sample':>14}")
    for name in list(recorders)[1:]:
        costs = [each[name] for each in rounds]
        slowdown = statistics.median(cost.workload_seconds for cost in costs) / plain - 1
        cpu = statistics.median(1e6 * cost.recorder_seconds / cost.samples for cost in costs)
        size = statistics.median(cost.size / cost.samples for cost in costs)
        print(f"{name:26}{slowdown:9.1%}{sum(cost.lost for cost in costs):7}{cpu:15.1f}{size:14.0f}")
    print("CPU includes starting and finishing.")


def milliseconds(command: str, runs: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        run(command)
        return 1000 * (time.perf_counter() - start)

    # The first run fills the cache.
    return statistics.median([once() for _ in range(1 + runs)][1:])


def start_up() -> None:
    commands = [("record true", 0, 5), ("record -g true", 0, 3)]
    commands += [("record -a -g sleep 2", 2000, 1)] if IS_ROOT else []
    print(f"{'ms beyond the command':26}{'reperf':>9}{'perf':>9}")
    for arguments, duration, runs in commands:
        # perf would write to a piped stdout.
        to_file = arguments.replace("record", "record -o perf.data")
        ours, theirs = (milliseconds(f"{tool} {to_file}", runs) - duration for tool in [REPERF, PERF])
        print(f"{arguments:26}{ours:9.1f}{theirs:9.1f}{theirs / ours:7.0f}x")


def main() -> None:
    parts = {"stacks": stacks, "start-up": start_up}
    if set(sys.argv[1:]) - parts.keys():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["HOME"] = folder
        # An ordinary user must be able to run the binary and to write here.
        shutil.copy(REPERF, "reperf")
        os.chmod(folder, 0o777 if IS_ROOT else 0o700)
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
