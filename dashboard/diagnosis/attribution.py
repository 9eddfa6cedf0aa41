"""Which workload is behind a finalizer. No one clue settles it, so they are weighed together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from dashboard.diagnosis import likeness, rights, words
from dashboard.diagnosis.candidates import Candidate, by_account, by_token, candidates
from dashboard.diagnosis.kubectl import on, show
from dashboard.diagnosis.leases import leases_of
from dashboard.diagnosis.rights import Aim, Grant
from dashboard.diagnosis.sight import Sight, remembered
from dashboard.diagnosis.types import Confidence, Evidence
from watcher.records import Kind

# A rule that names a custom kind is enough alone; so is the catalog's name, or the field manager's. Likeness is not.
ENOUGH = 3.0
# A lead smaller than this over a workload with another account is only a guess.
CLEAR_LEAD = 1.0


class Question(NamedTuple):
    """With no finalizer, it asks who reconciles the kind."""

    kind: Kind
    finalizer: str
    manager: str
    namespace: str | None


@dataclass(frozen=True, slots=True)
class Clue:
    sort: str  # of several of one sort, only the heaviest counts
    weight: float
    evidence: Evidence | None = None


@dataclass(frozen=True, slots=True)
class Attribution:
    candidate: Candidate | None = None
    confidence: Confidence = Confidence.GUESS
    evidence: tuple[Evidence, ...] = ()
    rivals: tuple[Candidate, ...] = ()  # equally good, so none is named
    spare_role: Grant | None = None  # a role that names the kind, and is bound to nobody


Clues = Iterator[tuple[Candidate, Clue]]


@remembered
def attribute(sight: Sight, question: Question) -> Attribution:
    if sight.before:
        return _carried_over(sight, attribute(sight.before, question))
    entry = sight.catalog.lookup(question.finalizer, question.kind) if question.finalizer else None
    if entry and entry.workload:
        return _as_configured(sight, entry.workload)
    gathered: dict[Candidate, dict[str, Clue]] = {}
    anywhere = question._replace(namespace=None)
    for candidate, clue in (*_from_rights(sight, question), *_from_names(sight, anywhere)):
        mine = gathered.setdefault(candidate, {})
        if clue.sort not in mine or clue.weight > mine[clue.sort].weight:
            mine[clue.sort] = clue
    scores = {candidate: _score(sight, question, candidate, clues) for candidate, clues in gathered.items()}
    ranked = sorted((it for it in scores if scores[it] >= ENOUGH), key=lambda it: (-scores[it], it.namespace, it.name))
    if not ranked:
        spare = (grant for grant, weight in _weighed_grants(sight, question) if not grant.account and weight >= ENOUGH)
        return Attribution(spare_role=next(spare, None))
    best, *others = ranked
    tied = [it for it in others if scores[it] == scores[best]]
    if any(it.workload for it in tied):
        return Attribution(rivals=(best, *tied))
    clues = sorted(gathered[best].values(), key=lambda clue: (-clue.weight, clue.sort))
    close = any(scores[best] - scores[it] < CLEAR_LEAD and it.account != best.account for it in others)
    solid = any(clue.weight >= ENOUGH for clue in clues) or (scores[best] > ENOUGH and "rights" in gathered[best])
    confidence = Confidence.LIKELY if solid and not close else Confidence.GUESS
    return Attribution(best, confidence, tuple(clue.evidence for clue in clues if clue.evidence))


def _carried_over(sight: Sight, real: Attribution) -> Attribution:
    """An imagined deletion must not move the blame to a survivor."""
    now = {it.workload.uid: it for it in candidates(sight) if it.workload}

    def same(candidate: Candidate) -> Candidate:
        return now.get(candidate.workload.uid, candidate) if candidate.workload else candidate

    return replace(real, candidate=real.candidate and same(real.candidate), rivals=tuple(map(same, real.rivals)))


def _as_configured(sight: Sight, workload: str) -> Attribution:
    said = (Evidence(f"The config file names `{workload}` as this finalizer's controller."),)
    named = (it for it in candidates(sight) if it.workload and it.workload.ref.path == workload)
    namespace, _, name = workload.partition("/")
    return Attribution(next(named, Candidate((namespace, name))), Confidence.CERTAIN, said)


def _score(sight: Sight, question: Question, candidate: Candidate, clues: dict[str, Clue]) -> float:
    held = leases_of(sight, candidate.namespace, candidate.name) if candidate.workload else []
    controller = bool(held) or any(map(likeness.sounds_like_a_controller, candidate.names))
    if clues.keys() <= {"finalizer", "group"} and not (controller and candidate.workload):
        return 0  # an application that is merely named after the thing that it uses
    subject = likeness.tokens(question.finalizer) | _group_tokens(question.kind)
    for lease in held:
        if likeness.tokens(lease.ref.name) & subject:
            said = f"It holds Lease `{lease.ref.path}`, which is named after the same thing."
            clues["lease"] = Clue("lease", 1, Evidence(said, command=show(lease.ref), about=lease.ref))
    total = sum(clue.weight for clue in clues.values())
    if total < ENOUGH:
        return total
    # What follows only ranks those that qualify: one that is here before one that was, a leader before its sidekicks.
    here = 0 if candidate.gone else 1.5 if candidate.workload else 0.25
    at_home = candidate.namespace == question.namespace
    return (
        total
        + here
        + 0.3 * bool(held)
        + 0.2 * controller
        + 0.1 * at_home
        + 0.4 * (not likeness.sounds_like_a_sidekick(candidate.name))
    )


def _group_tokens(kind: Kind) -> frozenset[str]:
    return frozenset() if likeness.built_in(kind.group) else likeness.tokens(f"{kind.group} {kind.kind}")


def _belongs_to_kind(finalizer: str, kind: Kind) -> bool:
    domain = finalizer.partition("/")[0]
    return domain.endswith(kind.group) or bool(likeness.tokens(finalizer) & _group_tokens(kind))


@remembered
def _is_a_guest(sight: Sight, kind: Kind, finalizer: str, manager: str) -> bool:
    """Someone else's finalizer on an operator's kind: that operator's rights then say little."""
    if not finalizer or _belongs_to_kind(finalizer, kind):
        return False
    if likeness.manager_tokens(manager) or likeness.is_deploy_tool(manager):
        return True
    others = {name for record in sight.records(kind) for name in record.finalizers}
    return any(_belongs_to_kind(name, kind) for name in others)


def _weighed_grants(sight: Sight, question: Question) -> Iterator[tuple[Grant, float]]:
    if not (resource := sight.resource(question.kind)):
        return
    # Half the operators in a cluster may update ConfigMaps or Services.
    says_little = likeness.built_in(resource.group) or _is_a_guest(sight, *question[:3])
    verbs = rights.UPDATE if question.finalizer else rights.OBSERVE
    for grant, aim in rights.grants_on(sight, resource.group, resource.plural, verbs):
        if not grant.covers(question.namespace):
            continue
        if aim is Aim.EVERYTHING:
            yield grant, 0.5
            continue
        finalizes = grant.aim(resource.group, f"{resource.plural}/finalizers", rights.UPDATE) is Aim.KIND
        weight = 1.0 if says_little else 4.0 if aim is Aim.KIND else 3.5
        yield grant, weight + 0.5 * finalizes - (0.5 if grant.lost and not says_little else 0)


def _from_rights(sight: Sight, question: Question) -> Clues:
    what = f"{'update' if question.finalizer else 'watch'} {words.plural(question.kind.kind)}"
    for grant, weight in _weighed_grants(sight, question):
        role = words.placed(grant.role.ref)
        if grant.account:
            whose = f"its service account `{'/'.join(grant.account)}`"
            said = f"{role} {'used to let' if grant.lost else 'lets'} {whose} {what}."
            command = "" if grant.lost else show(grant.role.ref)
            evidence = Evidence(said, command=command, about=grant.binding and grant.binding.ref)
            yield from ((it, Clue("rights", weight, evidence)) for it in by_account(sight).get(grant.account, ()))
        else:
            said = f"{role} allows its holder to {what}. It is named like this workload, and bound to nobody."
            evidence = Evidence(said, command=show(grant.role.ref), about=grant.role.ref)
            stem = grant.role.name.removesuffix("-role")
            alike = [it for it in candidates(sight) if it.workload and stem in (it.name, it.account[1])]
            for candidate in alike or _having_all(sight, likeness.tokens(stem), controllers=True):
                yield candidate, Clue("rights", weight - 0.5, evidence)


def _having_all(sight: Sight, wanted: frozenset[str], controllers: bool = False) -> list[Candidate]:
    found = [it for it in by_token(sight).get(min(wanted, default=""), ()) if wanted <= it.tokens]
    if controllers:
        return [it for it in found if it.workload and any(map(likeness.sounds_like_a_controller, it.names))]
    return found


def _having_any(sight: Sight, wanted: Iterable[str]) -> dict[Candidate, list[str]]:
    found: dict[Candidate, list[str]] = {}
    for token in sorted(wanted):
        for candidate in by_token(sight).get(token, ()):
            found.setdefault(candidate, []).append(token)
    return found


@remembered
def _from_names(sight: Sight, question: Question) -> list[tuple[Candidate, Clue]]:
    found = [*_from_catalog(sight, question), *_from_manager(sight, question), *_from_domain(sight, question)]
    entry = sight.catalog.lookup(question.finalizer, question.kind) if question.finalizer else None
    telling = frozenset() if entry and entry.runs == "shared" else likeness.tokens(question.finalizer)
    for candidate, shared in _having_any(sight, telling).items():
        said = Evidence(f"Its name or image shares {words.coded(shared)} with the finalizer.")
        weight = 2 if likeness.mostly_shared(telling, candidate.tokens) else 1.25
        found.append((candidate, Clue("finalizer", weight + 0.25 * min(len(shared) - 1, 3), said)))
    # A guest's controller has nothing to do with the kind's name.
    if not _is_a_guest(sight, *question[:3]):
        found += [(candidate, Clue("group", 1)) for candidate in _having_any(sight, _group_tokens(question.kind))]
    return found


def _from_catalog(sight: Sight, question: Question) -> Clues:
    entry = sight.catalog.lookup(question.finalizer, question.kind) if question.finalizer else None
    if not entry or not entry.controllers:
        return
    said = Evidence(f"The catalog gives this finalizer to {entry.owner or 'a controller'}, which is usually so named.")
    for candidate in candidates(sight):
        if candidate.workload and any(fnmatchcase(candidate.name, pattern) for pattern in entry.controllers):
            yield candidate, Clue("catalog", 3, said)


def _from_manager(sight: Sight, question: Question) -> Clues:
    manager = question.manager
    did = "added the finalizer" if question.finalizer else "made its dependents"
    for candidate in _having_all(sight, likeness.manager_tokens(manager)):
        exact = manager in candidate.names
        said = f"The field manager that {did} is `{manager}`, which {'is' if exact else 'resembles'} its name."
        workload = candidate.workload and candidate.workload.ref
        command = on("get", workload, "-o", "wide") if workload and not candidate.gone else ""
        yield candidate, Clue("manager", 4 if exact else 2.5, Evidence(said, command=command))


def _from_domain(sight: Sight, question: Question) -> Clues:
    """An operator that puts its finalizer on other people's kinds usually names it after an API group of its own."""
    domain = question.finalizer.partition("/")[0]
    for group, accounts in rights.accounts_by_group(sight).items():
        ours = "." in group and (domain == group or domain.endswith(f".{group}"))
        if ours and group != question.kind.group and not likeness.built_in(group):
            said = Evidence(
                f"Its service account may write to API group `{group}`, after which the finalizer is named."
            )
            for account in accounts:
                yield from ((it, Clue("domain", 2.5, said)) for it in by_account(sight).get(account, ()))
