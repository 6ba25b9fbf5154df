"""hot_a calls only leaf_a, and hot_b only leaf_b, in turns of about 50 microseconds.

Usage: turns.py SECONDS [THREADS [STYLE]]. The style is how the leaves are called.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator


def leaf_a(n: int) -> int:
    return n * 3 + 1


def leaf_b(n: int) -> int:
    return n * 5 + 2


def yield_a() -> Iterator[int]:
    for n in range(300):
        yield leaf_a(n)


def yield_b() -> Iterator[int]:
    for n in range(300):
        yield leaf_b(n)


class Turns:
    def hot_a(self, style: str) -> None:
        if style == "native":
            sum(map(leaf_a, range(600)))
        elif style == "generator":
            sum(yield_a())
        else:
            for n in range(600):
                leaf_a(n)

    def hot_b(self, style: str) -> None:
        if style == "native":
            sum(map(leaf_b, range(600)))
        elif style == "generator":
            sum(yield_b())
        else:
            for n in range(600):
                leaf_b(n)


def work(clock: Callable[[], float], seconds: float, styles: list[str]) -> None:
    turns = Turns()
    while clock() < seconds:
        for style in styles * 20:
            turns.hot_a(style)
            turns.hot_b(style)


def main(seconds: str, threads: str = "1", styles: str = "plain,native,generator") -> None:
    arguments = (time.process_time, float(seconds), styles.split(","))
    others = [threading.Thread(target=work, args=arguments) for _ in range(int(threads) - 1)]
    for thread in others:
        thread.start()
    work(*arguments)


main(*sys.argv[1:])
