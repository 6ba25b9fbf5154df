#!/usr/bin/env python3
"""Times a report browser through a pseudo-terminal: its first screen, and the answer to each key.

    benches/browser.py [--binary target/release/reperf] [--first-only] RECORDING

The binary may be perf, with --first-only. Exits 1 if a key takes longer than 50 ms.
"""

import argparse
import fcntl
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Both browsers write this in their title, and only once rows are drawn.
FIRST_SCREEN = b"Samples:"
# reperf ends each drawing by hiding the cursor.
DRAWN = b"\x1b[?25l"
KEY_LIMIT_SECONDS = 0.05
# How long a person takes to read a screen, and to find the next key.
READING_SECONDS = 1.0
TYPING_SECONDS = 0.1
NAMED_KEYS = {
    "Up": "\x1b[A",
    "Down": "\x1b[B",
    "Right": "\x1b[C",
    "Left": "\x1b[D",
    "Home": "\x1b[H",
    "End": "\x1b[F",
    "PgUp": "\x1b[5~",
    "PgDn": "\x1b[6~",
    "Enter": "\r",
    "Esc": "\x1b",
    "Tab": "\t",
}
TOUR = (
    "Down + Right e E PgDn PgDn End PgUp s r Home r E PgDn r PgDn C Home d Esc t Esc End t t Home "
    "/ m e m . * e Enter Esc g Down Down Enter Right Esc q s Down a Tab Esc Enter Esc n Esc ? Esc i Esc Tab"
).split()


@contextmanager
def browsing(command: Sequence[str], columns: int = 200, lines: int = 50) -> Iterator[int]:
    """Runs a command on a terminal of its own, and gives the other end of it."""
    outside, inside = pty.openpty()
    fcntl.ioctl(inside, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))
    process = subprocess.Popen(
        command,
        stdin=inside,
        stdout=inside,
        stderr=inside,
        env={**os.environ, "TERM": "xterm-256color"},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(inside)
    try:
        yield outside
    finally:
        process.kill()
        process.wait()
        os.close(outside)


def read_until(terminal: int, mark: bytes, timeout: float = 600) -> None:
    seen, deadline = b"", time.monotonic() + timeout
    while mark not in seen:
        if not select.select([terminal], [], [], max(0, deadline - time.monotonic()))[0]:
            raise TimeoutError(f"no {mark!r} after {seen[-200:]!r}")
        try:
            seen = seen[-200:] + os.read(terminal, 1 << 16)
        except OSError as error:
            raise RuntimeError(f"the browser ended after {seen[-200:]!r}") from error


def drain(terminal: int, silence: float) -> None:
    while select.select([terminal], [], [], silence)[0]:
        os.read(terminal, 1 << 16)


def first_screen_seconds(binary: str, recording: Path) -> float:
    """From the start of `BINARY report` to its first rows."""
    started = time.perf_counter()
    with browsing([binary, "report", "--tui", "-f", "-i", str(recording)]) as terminal:
        read_until(terminal, FIRST_SCREEN)
        return time.perf_counter() - started


def key_seconds(binary: str, recording: Path, keys: Sequence[str] = TOUR) -> list[tuple[str, float]]:
    """For each key in turn, the time until reperf has drawn its answer."""
    times = []
    with browsing([binary, "report", "--tui", "-f", "-i", str(recording)]) as terminal:
        read_until(terminal, FIRST_SCREEN)
        drain(terminal, READING_SECONDS)
        for key in keys:
            started = time.perf_counter()
            os.write(terminal, NAMED_KEYS.get(key, key).encode())
            read_until(terminal, DRAWN, timeout=30)
            times.append((key, time.perf_counter() - started))
            drain(terminal, TYPING_SECONDS)
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--binary", default=str(ROOT / "target/release/reperf"))
    parser.add_argument("--first-only", action="store_true", help="press no keys")
    parser.add_argument("recording", type=Path)
    arguments = parser.parse_args()
    print(f"first screen: {first_screen_seconds(arguments.binary, arguments.recording):.3f} s")
    if arguments.first_only:
        return 0
    times = key_seconds(arguments.binary, arguments.recording)
    print("ms:", ", ".join(f"{key} {1000 * seconds:.0f}" for key, seconds in times))
    key, slowest = max(times, key=lambda timed: timed[1])
    print(f"slowest of {len(times)} keys: {key}, {1000 * slowest:.0f} ms")
    return int(slowest > KEY_LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
