#!/usr/bin/env python3
"""Counts how often `reperf diff --fail-above` fires on identical runs, and on 10% slower ones.

    benches/diff_noise.py [--reperf target/release/reperf] [--pairs 20] [--limit 5] [--frequency HZ]

The program does a fixed amount of work, so its time varies as the machine's speed does. Run it on an
idle machine.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
REGRESSION = 4


@dataclass
class Verdict:
    fired: bool
    percent: float
    marked_rows: int
    samples: int


def record(reperf: str, folder: Path, name: str, frequency: int, rounds: tuple[int, int]) -> None:
    command = [reperf, "record", "-q", "-N", "-F", str(frequency), "-o", name]
    subprocess.run([*command, "./phases", *map(str, rounds), "rounds"], cwd=folder, check=True)


def judge(reperf: str, folder: Path, name: str, limit: float) -> Verdict:
    command = [reperf, "diff", "--json", "--fail-above", str(limit), "baseline", name]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, REGRESSION):
        raise RuntimeError(done.stderr)
    event = json.loads(done.stdout)["events"][0]
    return Verdict(
        fired=done.returncode == REGRESSION,
        percent=event["total"]["changes"][1]["percent"],
        marked_rows=sum(row["changes"][1]["exceeds_noise"] for row in event["rows"]),
        samples=event["total"]["costs"][0]["samples"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reperf", type=Path, default=ROOT / "target/release/reperf")
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--limit", type=float, default=5, help="the value of --fail-above")
    parser.add_argument("--frequency", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=1000, help="of each of the program's two functions")
    arguments = parser.parse_args()
    reperf, rounds = str(arguments.reperf.resolve()), arguments.rounds
    # One of two equal functions does a fifth more.
    runs = {"baseline": (rounds, rounds), "identical": (rounds, rounds), "slower": (rounds * 6 // 5, rounds)}
    verdicts: dict[str, list[Verdict]] = {"identical": [], "slower": []}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["cc", "-O2", "-o", folder / "phases", ROOT / "testdata/programs/phases.c"], check=True)
        for _ in range(arguments.pairs):
            for run, work in runs.items():
                record(reperf, folder, run, arguments.frequency, work)
            for run, found in verdicts.items():
                found.append(judge(reperf, folder, run, arguments.limit))
    for run, found in verdicts.items():
        percents = [verdict.percent for verdict in found]
        print(
            f"{run}: fired on {sum(verdict.fired for verdict in found)} of {len(found)} pairs; "
            f"total {min(percents):+.1f}% to {max(percents):+.1f}%; "
            f"a row marked in {sum(verdict.marked_rows > 0 for verdict in found)}; "
            f"{statistics.median(verdict.samples for verdict in found):.0f} samples in a baseline"
        )


if __name__ == "__main__":
    main()
