"""Keeps the resident memory of a long-running process close to what it uses."""

from __future__ import annotations

import ctypes
import gc
import platform

TRIM_SECONDS = 10
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune() -> None:
    """Configure malloc and the garbage collector. Call this once, after the imports and before the services start."""
    if _glibc:
        # By default each thread has its own heap, which stays as large as the largest list that it has read.
        _glibc.mallopt(_M_ARENA_MAX, 2)
        # Each watch has a 256 kB TLS buffer, whose unused pages are free only if it is allocated with mmap.
        # By default, glibc raises this threshold after the first large list.
        _glibc.mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
    gc.collect()
    gc.freeze()  # modules are never freed, so collections can skip them
    # At the default of 700, a burst of deletions triggers full collections that free nothing and pause every thread.
    gc.set_threshold(20_000)
    trim()  # otherwise the first TLS buffers reuse what the start has freed, and keep all of it resident


def trim() -> None:
    if _glibc:
        _glibc.malloc_trim(0)
