"""Summarises everything that can be reached from an object, in time that is linear in the whole graph.

Each object of a chain has a finding of its own. If each finding walked to the end, a chain of 2,000 would take
2,000,000 steps.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from limbo.diagnosis.core.context import Context

N = TypeVar("N")
T = TypeVar("T")

# A finding follows this many levels itself, and uses a summary for the rest. Real chains have about ten at most.
MAX_DEPTH = 20


def fold(
    context: Context,
    start: N,
    key: Callable[[N], Hashable],
    children: Callable[[N], Iterable[N]],
    combine: Callable[[N, list[T]], T],
) -> T | None:
    """Return `combine(start, the results of its children)`, or None if a cycle can be reached.

    Each node's result is cached under its `key`.
    """

    def result(node: N) -> T:
        found = context.memoize(key(node), lambda: combine(node, [result(child) for child in children(node)]))
        context.cache.pin(key(node))
        return found

    # The deepest nodes are computed first, so that `result` never recurses far.
    with context.tracing():
        stack, path = [] if context.cache.get(key(start)) else [(start, iter(children(start)))], {key(start)}
        while stack:
            node, rest = stack[-1]
            if (child := next((child for child in rest if not context.cache.get(key(child))), None)) is None:
                result(node)
                path.remove(key(stack.pop()[0]))
            elif key(child) in path:
                return None
            else:
                path.add(key(child))
                stack.append((child, iter(children(child))))
    return result(start)
