"""Python code in the situations that its stacks must survive. Usage: styles.py STYLE"""

from __future__ import annotations

import asyncio
import functools
import os
import sys
import time
import zlib


def spin(seconds: float) -> None:
    end = time.process_time() + seconds
    while time.process_time() < end:
        for _ in range(2000):
            pass


async def inner() -> None:
    await asyncio.sleep(0)
    spin(0.02)


async def outer() -> None:
    for _ in range(8):
        await inner()


def tasks() -> None:
    asyncio.run(outer())


def forks() -> None:
    for _ in range(4):
        if os.fork() == 0:
            spin(0.04)
            os._exit(0)
        os.wait()


def down(depth: int) -> None:
    down(depth - 1) if depth else spin(0.15)


def deep() -> None:
    down(800)


def bottomless() -> None:
    sys.setrecursionlimit(9999)
    down(3000)


def library() -> None:
    data = os.urandom(1 << 20)
    while time.process_time() < 0.4:
        zlib.compress(data)


def callback() -> None:
    import ctypes

    def compare(a: int, b: int) -> int:
        spin(0.002)
        return 0

    kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    ctypes.CDLL(None).qsort((ctypes.c_int * 32)(), 32, 4, kind(compare))


def generated() -> None:
    """Code is freed and its addresses reused. Each function only ever calls the one of its number."""
    for n in range(1000, 2500):
        source = f"def leaf{n}():\n for _ in range(6000): pass\ndef hot{n}(): leaf{n}()\nhot{n}()"
        scope: dict[str, object] = {}
        exec(compile(source, f"<file{n}>", "exec"), scope)  # noqa: S102 (the code must be freed)
        scope.clear()


def größe() -> None:
    functools.partial(spin, 0.15)()


globals()[sys.argv[1]]()
