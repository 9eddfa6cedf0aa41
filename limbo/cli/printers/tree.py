"""Draws what an object waits for as a tree. Each branch ends in a cause."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text
from rich.tree import Tree

from limbo.cli.terminal import escape
from limbo.config.durations import say_duration
from limbo.diagnosis.core.model import Cause, Confidence, Edge, Evidence, Relation
from limbo.records import GroupKind, ObjectRef

# In a deeper tree, the indentation leaves no room for text.
MAX_DEPTH = 10
MAX_SENTENCE = 700
BRIEF_EVIDENCE = 3  # evidence is sorted with the strongest first

_Name = tuple[GroupKind, str | None, str]


@dataclass(frozen=True)
class Style:
    """The settings that all parts of one report share."""

    now: datetime
    flags: Mapping[str, str] = field(default_factory=dict)
    verbose: bool = False

    def age(self, moment: datetime) -> str:
        return say_duration(self.now - moment)


def plain(text: str, style: str = "") -> Text:
    return Text(escape(text), style)


def sentence(text: str, style: str = "") -> Text:
    """Highlight the names in backticks. The backticks stay, because the output may have no colour."""
    styled = plain(text, style)
    styled.highlight_regex(r"`[^`]*`", "cyan")
    return styled


def named(ref: ObjectRef) -> Text:
    return Text.assemble(plain(f"{ref.kind} "), plain(ref.path, "bold"))


def chain_tree(
    heading: Text,
    root: ObjectRef,
    chain: Sequence[Edge],
    causes: Sequence[Cause],
    style: Style,
    *,
    pruned: bool = False,
) -> Tree:
    """Return the tree. If `pruned`, draw only the branches that lead to `causes`, and only the strongest evidence."""
    relevant = set(_leading_to(causes, chain))
    children: dict[_Name, list[Edge]] = {}
    for edge in chain if style.verbose and not pruned else _folded(chain, relevant, pruned):
        children.setdefault(_name(edge.source), []).append(edge)
    tree = Tree(heading, guide_style="dim")
    nodes = {_name(root): tree}
    below: dict[tuple[_Name, _Name], Tree] = {}

    def grow(parent: _Name, depth: int) -> None:
        for edge in children.get(parent, ()):
            target = _name(edge.target)
            repeated = target in nodes and target in children
            node = below[parent, target] = nodes[parent].add(_edge(edge, repeated))
            if target not in nodes:
                nodes[target] = node
                if depth < MAX_DEPTH:
                    grow(target, depth + 1)
                elif target in children:
                    node.add(Text("the chain continues (-o json shows more of it)", "dim"))

    grow(_name(root), 1)
    for cause in causes:
        at = _name(cause.at)
        under_culprit = below.get((at, _name(cause.culprit))) if cause.culprit else None
        (under_culprit or nodes.get(at, tree)).add(_cause(cause, style, brief=pruned))
    return tree


def _name(ref: ObjectRef) -> _Name:
    """Return a key for the object. It omits the UID, because some objects are known only by name."""
    return ref.group_kind, ref.namespace, ref.name


def _leading_to(causes: Sequence[Cause], chain: Sequence[Edge]) -> list[Edge]:
    """Return the edges on the paths to the causes and their culprits."""
    into: dict[_Name, list[_Name]] = {}
    for edge in chain:
        into.setdefault(_name(edge.target), []).append(_name(edge.source))
    frontier = [_name(cause.at) for cause in causes]
    leading = set(frontier)
    while frontier:
        sources = set(into.get(frontier.pop(), ())) - leading
        leading |= sources
        frontier += sources
    blamed = {(_name(cause.at), _name(cause.culprit)) for cause in causes if cause.culprit}
    # A budget is two steps from its node, through the pod that it protects.
    onward = [(_name(edge.source), _name(edge.target)) for edge in chain if edge.why is Relation.REFUSED_BY]
    for at, culprit in list(blamed):
        for via in [source for source, target in onward if target == culprit and source not in leading][:1]:
            blamed |= {(at, via), (via, culprit)}
    return [
        edge for edge in chain if _name(edge.target) in leading or (_name(edge.source), _name(edge.target)) in blamed
    ]


def _folded(chain: Sequence[Edge], relevant: set[Edge], pruned: bool) -> Iterator[Edge]:
    """Collapse sibling edges that have the same relation and kind.

    Keep those that lead to a cause, or else the first one. The last edge kept also counts the hidden ones.
    """
    groups: dict[tuple[_Name, str, GroupKind], list[Edge]] = {}
    for edge in chain:
        groups.setdefault((_name(edge.source), edge.why, edge.target.group_kind), []).append(edge)
    for siblings in groups.values():
        if shown := [edge for edge in siblings if edge in relevant] or ([] if pruned else siblings[:1]):
            *first, last = shown
            yield from first
            yield replace(last, count=sum(edge.count for edge in siblings) - sum(edge.count for edge in first))


def _edge(edge: Edge, repeated: bool) -> Text:
    line = Text.assemble(plain(f"{edge.why.label} ", "dim"), named(edge.target))
    if edge.count > 1:
        line.append(f" and {edge.count - 1:,} more")
    if edge.finalizer:
        line.append(plain(f" ({edge.finalizer})", "dim"))
    return line.append(", itself" if edge.source == edge.target else ", shown above", "dim") if repeated else line


def _cause(cause: Cause, style: Style, brief: bool) -> RenderableType:
    confidence = {Confidence.CERTAIN: "", Confidence.LIKELY: " (likely)", Confidence.GUESS: " (a guess)"}[
        cause.confidence
    ]
    line = Text.assemble((cause.code.value, "bold red"), (confidence, "dim"), ": ", sentence(cause.summary))
    if cause.count > 1:
        line.append(f" {cause.count:,} objects are blocked in the same way.")
    bullets = Table.grid(Column(width=2), Column(overflow="fold"))
    shown = cause.evidence[:BRIEF_EVIDENCE] if brief and not style.verbose else cause.evidence
    for piece in shown:
        bullets.add_row("-", _evidence(piece, style))
    return Group(line, bullets) if shown else line


def _evidence(piece: Evidence, style: Style) -> Text:
    long = len(piece.text) > MAX_SENTENCE and not style.verbose
    line = sentence(f"{piece.text[:MAX_SENTENCE]}..." if long else piece.text)
    if piece.at and piece.at <= style.now:
        line.append(f" ({style.age(piece.at)} ago)", "dim")
    return line
