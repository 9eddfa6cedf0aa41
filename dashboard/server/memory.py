"""Keeps a long-running process's resident memory near what it really uses."""

from __future__ import annotations

import ctypes
import gc
import platform

TRIM_SECONDS = 10
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def settle() -> None:
    """Call once, after the imports and before the threads."""
    if _glibc:
        # By default each thread gets a heap of its own, and keeps the largest list that it ever read.
        _glibc.mallopt(_M_ARENA_MAX, 2)
        # Each watch has a 256 kB TLS buffer, which costs nothing only while it is mapped apart from the heap.
        # Left alone, glibc raises this threshold after the first large list.
        _glibc.mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
    gc.collect()
    gc.freeze()  # modules never go, so full collections need not walk them
    # At the usual 700, a storm of deletions sets off full collections that find nothing and stop every thread.
    gc.set_threshold(20_000)


def trim() -> None:
    if _glibc:
        _glibc.malloc_trim(0)
