"""Turns a chain into a graph and into text. It groups similar siblings, marks the culprit and links the nodes."""

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlencode

from django.urls import reverse

from dashboard.accounts.models import User
from dashboard.findings.models import Finding
from dashboard.findings.presenters.text import cause_title
from dashboard.findings.redaction import is_hidden
from limbo.diagnosis.core.model import Cause, Diagnosis, Edge, Relation
from limbo.diagnosis.core.text import plural
from limbo.records import ObjectRef
from watcher.models import Cluster

MAX_SIBLINGS = 3  # more siblings than this are grouped into one node, if they are blocked in the same way
ICONS = {
    "folder": "Namespace",
    "server": "Node APIService",
    "gear": "Deployment StatefulSet DaemonSet ReplicaSet Job",
    "disk": "PersistentVolume PersistentVolumeClaim VolumeAttachment",
    "file": "CustomResourceDefinition ConfigMap",
    "key": "Secret Role ClusterRole RoleBinding ClusterRoleBinding",
    "shield": "MutatingWebhookConfiguration ValidatingWebhookConfiguration ValidatingAdmissionPolicy",
}


def identity(ref: ObjectRef) -> str:
    return ref.uid or f"{ref.group_kind} {ref.path}"


@dataclass
class Node:
    refs: list[ObjectRef]
    count: int
    culprit: bool = False
    note: str = ""
    state: str = ""
    url: str = ""

    @property
    def id(self) -> str:
        return identity(self.refs[0])

    @property
    def kind(self) -> str:
        return self.refs[0].kind

    @property
    def name(self) -> str:
        return self.refs[0].name if self.count == 1 else f"{self.count:,} {plural(self.kind)}"

    @property
    def namespace(self) -> str:
        namespaces = {ref.namespace or "" for ref in self.refs}
        return namespaces.pop() if len(namespaces) == 1 else ""

    @property
    def icon(self) -> str:
        return next((icon for icon, kinds in ICONS.items() if self.kind in kinds.split()), "box")


class Link(NamedTuple):
    source: Node
    target: Node
    why: Relation
    finalizer: str


@dataclass
class Graph:
    nodes: list[Node] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)

    @property
    def json(self) -> str:
        shown = ("id", "kind", "name", "namespace", "icon", "count", "culprit", "note", "state", "url")
        nodes = [{name: getattr(node, name) for name in shown} for node in self.nodes]
        links = [[link.source.id, link.target.id, link.why.label, link.finalizer] for link in self.links]
        return json.dumps({"nodes": nodes, "links": links})


def fold(roots: Sequence[ObjectRef], edges: Iterable[Edge], causes: Sequence[Cause]) -> Graph:
    """Build the graph. It starts at the roots, so that the dependents of a grouped node are grouped too."""
    leaving: dict[str, list[Edge]] = defaultdict(list)
    for edge in dict.fromkeys(edges):
        leaving[identity(edge.source)].append(edge)
    culprits = {identity(cause.culprit) for cause in causes if cause.culprit}
    graph, placed = Graph(), dict[str, Node]()
    waiting: deque[Node] = deque()

    def place(arrivals: Iterable[tuple[ObjectRef, int, object]]) -> None:
        alike: dict[object, dict[str, tuple[ObjectRef, int]]] = defaultdict(dict)
        for ref, count, how in arrivals:
            if (key := identity(ref)) not in placed:
                onward = frozenset((edge.why, edge.finalizer, edge.target.kind) for edge in leaving[key])
                alike[how, ref.group_kind, onward, key in culprits][key] = (ref, count)
        for group in alike.values():
            fresh = [arrival for key, arrival in group.items() if key not in placed]
            for part in [fresh] if len(fresh) > MAX_SIBLINGS else [[arrival] for arrival in fresh]:
                node = Node([ref for ref, _ in part], sum(count for _, count in part))
                placed.update((identity(ref), node) for ref in node.refs)
                graph.nodes.append(node)
                waiting.append(node)

    place((root, 1, None) for root in roots)
    while waiting:
        node = waiting.popleft()
        outgoing = [edge for ref in node.refs for edge in leaving[identity(ref)]]
        place((edge.target, edge.count, edge.why) for edge in outgoing)
        ends = dict.fromkeys((placed[identity(edge.target)].id, edge.why, edge.finalizer or "") for edge in outgoing)
        graph.links += [Link(node, placed[target], why, finalizer) for target, why, finalizer in ends]
    for cause in reversed(causes):
        if marked := placed.get(identity(cause.culprit or cause.at)):
            marked.culprit, marked.note = marked.culprit or bool(cause.culprit), cause_title(cause.code)
    return graph


def leading_to(edges: Sequence[Edge], goals: set[str]) -> list[Edge]:
    """Return the edges from which one of the `goals` can be reached."""
    kept, reach = set[Edge](), set(goals)
    while more := [edge for edge in edges if identity(edge.target) in reach and edge not in kept]:
        kept.update(more)
        reach.update(identity(edge.source) for edge in more)
    return [edge for edge in edges if edge in kept]


def outermost(refs: Sequence[ObjectRef], edges: Sequence[Edge]) -> list[ObjectRef]:
    """Return the `refs` that no earlier one waits for. `refs` must be sorted with the longest chain first."""
    onward = defaultdict(list)
    for edge in edges:
        onward[identity(edge.source)].append(identity(edge.target))
    roots, reached = [], set[str]()
    for ref in refs:
        if identity(ref) not in reached:
            roots.append(ref)
            frontier = {identity(ref)}
            while frontier:
                reached |= frontier
                frontier = {target for key in frontier for target in onward[key]} - reached
    return roots


def add_urls(graph: Graph, cluster: Cluster, user: User) -> Graph:
    """Link an object to its finding, a group to the findings list, and a culprit with no finding to the evidence."""
    rows = Finding.objects.visible_to(user).filter(uid__in=[node.refs[0].uid for node in graph.nodes])
    rows = rows.only("cluster", "uid", "state", "waiting_until", "replaced")
    findings = {row.uid: row for row in rows if row.cluster_id == cluster.pk}
    for node in graph.nodes:
        finding = findings.get(node.refs[0].uid)
        node.state = finding.display_state if finding else ""
        if finding and node.count == 1:
            node.url = reverse("finding", args=[finding.pk])
        elif finding:
            state = "resolved" if finding.state == "resolved" else ""
            query = {"cluster": cluster.name, "kind": node.kind, "namespace": node.namespace, "state": state}
            node.url = f"{reverse('findings')}?{urlencode({key: value for key, value in query.items() if value})}"
        elif node.note and not is_hidden(node.refs[0]):
            node.url = "#evidence"
    return graph


def incident_graph(shared: Cause, kinds: Mapping[str, int], diagnoses: Sequence[Diagnosis]) -> Graph:
    """Return the graph of the branches in the members' chains that end at an incident's cause."""
    causes = [cause for diagnosis in diagnoses for cause in diagnosis.causes if cause.incident == shared.incident]
    objects = [diagnosis.object for diagnosis in diagnoses]
    goals = {identity(ref) for cause in causes for ref in (cause.at, cause.culprit) if ref}
    chains = [edge for diagnosis in diagnoses for edge in diagnosis.chain]
    edges = leading_to(chains, goals | set(map(identity, objects)))
    drawn = fold(outermost(objects, edges), edges, causes)
    for kind, count in kinds.items():
        nodes = [node for node in drawn.nodes if node.kind == kind and not node.culprit]
        if len(nodes) == 1 and nodes[0].count > 1:  # also count the members that were not loaded
            nodes[0].count = max(nodes[0].count, count)
    return drawn


def outline(graph: Graph) -> Iterator[str]:
    """Yield one sentence for each link, with names in backticks."""

    def describe(node: Node) -> str:
        where = f" in `{node.namespace}`" if node.namespace else ""
        return (node.name if node.count > 1 else f"{node.kind} `{node.name}`") + where

    for link in graph.links:
        details = {Relation.WAITS_FOR: [], Relation.INDIRECT: ["indirectly"]}.get(link.why, [link.why.label])
        details += [f"`{link.finalizer}`"] if link.finalizer else []
        why = f" ({', '.join(details)})" if details else ""
        verb = "wait" if link.source.count > 1 else "waits"
        blame = ": the culprit" if link.target.culprit else ""
        yield f"{describe(link.source)} {verb} for {describe(link.target)}{why}{blame}."
