"""The graph of everything that a deletion waits for. It is shown with similar objects merged."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from limbo.diagnosis.core import text
from limbo.diagnosis.core.causes import CauseCode
from limbo.diagnosis.core.context import Context
from limbo.diagnosis.core.folding import fold
from limbo.diagnosis.core.kubectl import show
from limbo.diagnosis.core.model import Edge, Evidence, Relation
from limbo.diagnosis.core.results import Blocker, ObjectAnalysis, WaitsFor
from limbo.diagnosis.dispatch import analyze, keep_analysis
from limbo.diagnosis.rules.control_plane import unexplained
from limbo.diagnosis.rules.cycles import cycle_blockers
from limbo.records import ObjectRecord

# Up to this many similar siblings are listed one by one. More become one edge with a count.
MOST_SIBLINGS = 50
# Past this many edges, only the paths to the causes are added.
MOST_EDGES = 300


Blocked = tuple[Blocker, ObjectRecord]


@dataclass(frozen=True, slots=True)
class Summary:
    """What blocks an object and all that it waits for."""

    blockers: tuple[Blocked, ...]  # the nearest one for each incident and finalizer
    until: datetime | None
    levels: int


@dataclass(slots=True)
class Chain:
    root: str
    analyses: dict[str, ObjectAnalysis] = field(default_factory=dict)  # by UID, nearest first
    parents: dict[str, str] = field(default_factory=dict)
    blockers: list[Blocked] = field(default_factory=list)
    until: datetime | None = None  # the end of the last grace period in it
    summarised: dict[str, Summary] = field(default_factory=dict)  # by the UID of the last object that was followed


def _analysis(context: Context, link: WaitsFor) -> ObjectAnalysis:
    return ObjectAnalysis(link.record).add(link.refusal) if link.refusal else analyze(context, link.record)


def _recreates(analysis: ObjectAnalysis) -> bool:
    """Objects in a recreate loop have always just been deleted, so their grace periods and silence mean nothing."""
    return any(blocker.cause.code is CauseCode.RECREATE_LOOP for blocker in analysis.blockers)


def _combined(own: Iterable[Blocked], until: datetime | None, below: Sequence[Summary], recreated: bool) -> Summary:
    inherited = (pair for summary in below for pair in summary.blockers if not (recreated and pair[0].counts_from))
    nearest: dict[Hashable, Blocked] = {}
    for blocker, record in (*own, *inherited):
        nearest.setdefault((blocker.cause.incident, blocker.cause.finalizer), (blocker, record))
    # Definite causes first, because only they can be reported at once.
    kept = sorted(nearest.values(), key=lambda pair: (bool(pair[0].counts_from), pair[0].cause.code.precedence))
    ends = filter(None, (until, *(summary.until for summary in below if not recreated)))
    levels = 1 + max((summary.levels for summary in below), default=0)
    return Summary(tuple(kept[:MOST_SIBLINGS]), max(ends, default=None), levels)


def _summarise(context: Context, links: Iterable[WaitsFor], recreated: bool) -> Summary | None:
    """Return what blocks the objects of these links, however deep. None if they wait for each other."""

    def combine(link: WaitsFor, below: list[Summary]) -> Summary:
        one = _analysis(context, link)
        return _combined(((blocker, one.record) for blocker in one.blockers), one.until, below, _recreates(one))

    def key(link: WaitsFor) -> Hashable:
        return "summary", link.record.uid, *(one.cause.incident for one in link.refusal if isinstance(one, Blocker))

    def children(link: WaitsFor) -> Iterable[WaitsFor]:
        found = _analysis(context, link)
        keep_analysis(context, link.record)  # the findings of the objects above it each walk through it
        return found.waits_for

    below = [fold(context, link, key, children, combine) for link in links]
    return _combined((), None, list(filter(None, below)), recreated) if all(below) else None


def walk(context: Context, record: ObjectRecord, max_depth: int | None = None) -> Chain:
    """Follow the chain. Objects that are more than `max_depth` levels away add their causes, but no analysis."""
    chain = Chain(record.uid, {record.uid: analyze(context, record)})
    queue = deque([(record.uid, False, 0)])
    while queue:
        uid, recreated, depth = queue.popleft()
        analysis = chain.analyses[uid]
        blockers = (blocker for blocker in analysis.blockers if not (recreated and blocker.counts_from))
        chain.blockers += [(blocker, analysis.record) for blocker in blockers]
        if analysis.until and not recreated:
            chain.until = max(analysis.until, chain.until or analysis.until)
        recreated = recreated or _recreates(analysis)
        if depth == max_depth and analysis.waits_for and (rest := _summarise(context, analysis.waits_for, recreated)):
            chain.summarised[uid] = rest
            chain.blockers += [(blocker, at) for blocker, at in rest.blockers if at.uid not in chain.analyses]
            chain.until = max(filter(None, (chain.until, rest.until)), default=None)
            chain.parents |= {at.uid: uid for _, at in rest.blockers if at.uid not in chain.analyses}
            continue
        for link in analysis.waits_for:
            if (child := link.record).uid not in chain.analyses:
                chain.analyses[child.uid] = _analysis(context, link)
                if len(chain.analyses) > MOST_EDGES:  # a change to any of them repeats this walk
                    keep_analysis(context, child)
                chain.parents[child.uid] = uid
                queue.append((child.uid, recreated, depth + 1))
    chain.blockers = _without_own_webhooks([*chain.blockers, *cycle_blockers(chain.analyses)])
    if not chain.blockers and not chain.until:
        evidence = [Evidence("The deletions that it waits for only wait for each other.")]
        blocker = unexplained(context, record, None, "nothing outside its chain blocks it", evidence, False)
        chain.blockers.append((blocker, record))
    return chain


def _without_own_webhooks(blockers: list[Blocked]) -> list[Blocked]:
    """Merge an unreachable webhook into the cause of the stopped controller that serves it. One fix cures both."""
    down = {blocker.cause.culprit for blocker, _ in blockers if blocker.cause.code is CauseCode.CONTROLLER_DOWN}
    hooks = {one.backend: one.cause.culprit for one, _ in blockers if one.backend and one.backend in down}
    merged = []
    for blocker, record in (pair for pair in blockers if pair[0].backend not in hooks):
        if blocker.cause.code is CauseCode.CONTROLLER_DOWN and (
            hook := blocker.cause.culprit and hooks.get(blocker.cause.culprit)
        ):
            serves = f"It also serves the webhook of {text.named(hook)}, so writes fail until it runs."
            blocker = blocker.with_evidence(Evidence(serves, None, show(hook), hook))
        merged.append((blocker, record))
    return merged


def _merged(chain: Chain, analysis: ObjectAnalysis, needed: set[str], room: int) -> Iterator[Edge]:
    groups: dict[Hashable, dict[str, WaitsFor]] = {}
    for link in analysis.waits_for:
        child = chain.analyses[link.record.uid]
        incidents = (blocker.cause.incident for blocker in child.blockers)
        key = (link.why, link.record.group_kind, bool(child.waits_for), bool(child.until), *incidents)
        groups.setdefault(key, {})[link.record.uid] = link
    for group in groups.values():
        similar = list(group.values())
        shown = [link for link in similar if link.record.uid in needed]
        if room > 0:
            shown = similar if len(similar) <= min(MOST_SIBLINGS, room) else shown or similar[:1]
        room -= len(shown)
        for link in shown:
            count = len(similar) - len(shown) + 1 if link is shown[0] else 1
            yield Edge(analysis.record.ref, link.record.ref, link.why, count)


def _indirect(chain: Chain, analysis: ObjectAnalysis, needed: set[str]) -> Iterator[Edge]:
    """Yield an edge to each cause below the last level that was followed, and one that counts the levels between."""
    source, rest, first = analysis.record.ref, chain.summarised[analysis.record.uid], analysis.waits_for[0].record
    ends = {at.uid: at.ref for _, at in rest.blockers if at.uid in needed}
    if first.uid not in ends:
        yield Edge(source, first.ref, Relation.INDIRECT, max(1, rest.levels - 1 - len(ends)))
    yield from (Edge(source, ref, Relation.INDIRECT) for ref in ends.values())


def edges(chain: Chain, ends: set[str]) -> tuple[Edge, ...]:
    """Return the edges to show. They include a path to every UID in `ends`."""
    needed = set()
    for end in ends:
        uid: str | None = end
        while uid and uid not in needed:
            needed.add(uid)
            uid = chain.parents.get(uid)
    found: list[Edge] = []
    queue, seen = deque([chain.root]), {chain.root}
    while queue:
        analysis = chain.analyses[queue.popleft()]
        if analysis.record.uid in chain.summarised:
            found += _indirect(chain, analysis, needed)
            continue
        followed = list(_merged(chain, analysis, needed, MOST_EDGES - len(found)))
        found += followed
        if len(found) < MOST_EDGES or analysis.record.uid in needed:
            found += dict.fromkeys(analysis.edges)
        new = dict.fromkeys(edge.target.uid for edge in followed if edge.target.uid not in seen)
        seen.update(new)
        queue.extend(new)
    return tuple(found)
