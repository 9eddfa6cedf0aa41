"""The graph of all that a deletion waits for: walked in full, and shown folded."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from dashboard.diagnosis.control_plane import unexplained
from dashboard.diagnosis.rules import step_of
from dashboard.diagnosis.sight import Sight
from dashboard.diagnosis.steps import Follow, Hold, Step
from dashboard.diagnosis.types import Code, Edge, Evidence
from watcher.records import Record

# Up to this many like siblings are listed one by one. More become one edge with a count.
MOST_SIBLINGS = 50
# Past this many edges, only the ways to the causes are still drawn.
MOST_EDGES = 300


@dataclass(slots=True)
class Chain:
    root: str
    steps: dict[str, Step] = field(default_factory=dict)  # by UID, nearest first
    parents: dict[str, str] = field(default_factory=dict)
    holds: list[tuple[Hold, Step]] = field(default_factory=list)
    until: datetime | None = None


def _step_behind(sight: Sight, follow: Follow) -> Step:
    if not follow.refusal:
        return step_of(sight, follow.record)
    step = Step(follow.record)
    step.take(follow.refusal)
    return step


def walk(sight: Sight, record: Record) -> Chain:
    chain = Chain(record.uid, {record.uid: step_of(sight, record)})
    queue = deque([(record.uid, False)])
    while queue:
        uid, churning = queue.popleft()
        step = chain.steps[uid]
        # What a recreate loop makes is always freshly deleted: its grace periods and its silences mean nothing.
        chain.holds += [(hold, step) for hold in step.holds if not (churning and hold.ripe)]
        if step.until and not churning:
            chain.until = max(step.until, chain.until or step.until)
        churning = churning or any(hold.cause.code is Code.RECREATE_LOOP for hold in step.holds)
        for follow in step.follows:
            if follow.record.uid not in chain.steps:
                chain.steps[follow.record.uid] = _step_behind(sight, follow)
                chain.parents[follow.record.uid] = uid
                queue.append((follow.record.uid, churning))
    if not chain.holds and not chain.until:
        circle = Evidence("Every deletion that it waits for waits in turn for another of them.")
        hold = unexplained(sight, record, None, "nothing outside its own chain holds it", [circle], idle=False)
        chain.holds.append((hold, chain.steps[record.uid]))
    return chain


def _likeness(chain: Chain, follow: Follow) -> Hashable:
    step = chain.steps[follow.record.uid]
    return (
        follow.why,
        follow.record.key,
        bool(step.follows),
        bool(step.until),
        *(it.cause.incident for it in step.holds),
    )


def _folded(chain: Chain, step: Step, needed: set[str], room: int) -> Iterator[Edge]:
    groups: dict[Hashable, dict[str, Follow]] = {}
    for follow in step.follows:
        groups.setdefault(_likeness(chain, follow), {})[follow.record.uid] = follow
    for group in groups.values():
        alike = list(group.values())
        shown = [it for it in alike if it.record.uid in needed]
        if room > 0:
            shown = alike if len(alike) <= min(MOST_SIBLINGS, room) else shown or alike[:1]
        room -= len(shown)
        for follow in shown:
            count = len(alike) - len(shown) + 1 if follow is shown[0] else 1
            yield Edge(step.record.ref, follow.record.ref, follow.why, count)


def edges(chain: Chain, ends: set[str]) -> tuple[Edge, ...]:
    """Every object in `ends` is on it."""
    needed = set()
    for end in ends:
        uid: str | None = end
        while uid and uid not in needed:
            needed.add(uid)
            uid = chain.parents.get(uid)
    found: list[Edge] = []
    queue, seen = deque([chain.root]), {chain.root}
    while queue:
        step = chain.steps[queue.popleft()]
        followed = list(_folded(chain, step, needed, MOST_EDGES - len(found)))
        found += followed
        if len(found) < MOST_EDGES or step.record.uid in needed:
            found += dict.fromkeys(step.edges)
        fresh = dict.fromkeys(edge.target.uid for edge in followed if edge.target.uid not in seen)
        seen.update(fresh)
        queue.extend(fresh)
    return tuple(found)
