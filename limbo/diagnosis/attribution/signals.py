"""Finds the signals that link a workload to a finalizer: its RBAC permissions, its names and its Lease."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from limbo import kinds
from limbo.config.schema import CatalogEntry
from limbo.diagnosis.attribution import names, rbac, weights
from limbo.diagnosis.attribution.candidates import Candidate, by_account, by_token, candidates
from limbo.diagnosis.attribution.leases import leases_of
from limbo.diagnosis.attribution.rbac import Account, Grant, RuleSpecificity
from limbo.diagnosis.attribution.weights import ENOUGH, SignalType
from limbo.diagnosis.core import text
from limbo.diagnosis.core.context import Context, memoized
from limbo.diagnosis.core.grouping import grouped
from limbo.diagnosis.core.kubectl import on, show
from limbo.diagnosis.core.model import Evidence
from limbo.records import GroupKind


class AttributionQuery(NamedTuple):
    """Asks which workload handles a finalizer. With an empty finalizer, it asks which one reconciles the kind."""

    kind: GroupKind
    finalizer: str
    manager: str  # the field manager that added the finalizer, or that created the object's dependents
    namespace: str | None
    driver: str = ""  # the CSI driver that the object names


class Signal(NamedTuple):
    type: SignalType
    weight: float
    evidence: Evidence | None = None


Signals = Iterator[tuple[Candidate, Signal]]


def entry_for(context: Context, query: AttributionQuery) -> CatalogEntry | None:
    return context.catalog.lookup(query.finalizer, query.kind) if query.finalizer else None


def _kind_tokens(kind: GroupKind) -> frozenset[str]:
    return frozenset() if names.is_built_in(kind.group) else names.tokens(f"{kind.group} {kind.kind}")


def _is_named_after_kind(context: Context, finalizer: str, kind: GroupKind) -> bool:
    if names.is_in_domain(finalizer, kind.group):
        return True
    shared = names.tokens(finalizer) & _kind_tokens(kind)
    # `audit.acme.io` and `sql.acme.io` have only their vendor in common.
    vendor = names.tokens(".".join(kind.group.split(".")[-2:]))
    sibling = shared <= vendor and names.domain_tokens(finalizer) - vendor
    return bool(shared) and not (sibling and not context.catalog.lookup(finalizer, kind))


@memoized
def _other_operators(context: Context, kind: GroupKind, finalizer: str) -> list[Account] | None:
    """Return the ServiceAccounts of the other operators that the finalizer is named after.

    The list is empty if that operator was uninstalled. Return None if the kind's own operator could own the finalizer.
    """
    entry = context.catalog.lookup(finalizer, kind)
    if not (resource := context.resource(kind)) or (entry and entry.runs == "shared"):
        return None

    def writers(subresource: str = "", least: RuleSpecificity = RuleSpecificity.GROUP) -> set[Account]:
        return {
            grant.account
            for grant, specificity in rbac.grants_on(context, kind.group, resource.plural + subresource, rbac.UPDATE)
            if grant.account and specificity >= least and not rbac.is_for_users(grant)
        }

    def matches_name(candidate: Candidate) -> bool:
        leases = leases_of(context, candidate.namespace, candidate.name)
        by_lease = any(names.lease_is_named_after(lease.ref.name, finalizer) for lease in leases)
        return by_lease or names.mostly_shared(names.domain_tokens(finalizer), candidate.tokens)

    by_group = rbac.accounts_by_group(context)
    known = {*by_group, *(served.group for served in context.resources())}
    groups = [group for group in known if not names.is_built_in(group) and names.is_in_domain(finalizer, group)]
    operators = {account for group in groups for account in by_group.get(group, ())}
    named = {account for account in writers() if any(map(matches_name, by_account(context).get(account, ())))}
    named |= operators & writers(least=RuleSpecificity.EVERYTHING)
    uninstalled = groups and not operators  # an uninstall usually leaves the CRDs
    own = writers("/status") or writers("/finalizers")
    return sorted(named) if own and (named or uninstalled) and own.isdisjoint(named) else None


@memoized
def _is_third_party_finalizer(context: Context, kind: GroupKind, finalizer: str, manager: str) -> bool:
    """Return True if the kind is a custom one, and a program other than its operator added the finalizer."""
    if not finalizer or names.is_built_in(kind.group) or _is_named_after_kind(context, finalizer, kind):
        return False
    if names.manager_tokens(manager) or names.is_deploy_tool(manager):
        return True
    if _other_operators(context, kind, finalizer) is not None:
        return True
    return _has_own_finalizer(context, kind)


@memoized
def _has_own_finalizer(context: Context, kind: GroupKind) -> bool:
    return any(_is_named_after_kind(context, name, kind) for name in context.finalizers_on(kind))


def is_shared_kind(context: Context, query: AttributionQuery) -> bool:
    """Return True if several programs update the kind, so that permission to update it is only a weak signal."""
    return names.is_built_in(query.kind.group) or _is_third_party_finalizer(context, *query[:3])


def _grants_in_any_namespace(context: Context, query: AttributionQuery) -> Iterator[tuple[Grant, float]]:
    if not (resource := context.resource(query.kind)):
        return
    shared = is_shared_kind(context, query)
    verbs = rbac.UPDATE if query.finalizer else rbac.OBSERVE
    for grant, specificity in rbac.grants_on(context, resource.group, resource.plural, verbs):
        if specificity is RuleSpecificity.EVERYTHING or rbac.is_for_users(grant):
            yield grant, weights.WILDCARD_RULE
            continue
        weight = weights.RULE_FOR_KIND if specificity is RuleSpecificity.KIND else weights.RULE_FOR_GROUP
        if grant.account and rbac.operates_other_groups(context, grant.account, resource.group):
            weight = weights.RULE_OF_CLIENT
        weight = weights.RULE_FOR_SHARED_KIND if shared else weight - weights.DELETED_GRANT * bool(grant.lost)
        on_finalizers = grant.specificity(resource.group, f"{resource.plural}/finalizers", rbac.UPDATE)
        yield grant, weight + weights.FINALIZERS_SUBRESOURCE * (on_finalizers is RuleSpecificity.KIND)


def weighted_grants(context: Context, query: AttributionQuery) -> list[tuple[Grant, float]]:
    """Return the grants on the kind that apply in the object's namespace, each with its weight."""
    return [pair for pair in _grants_in_any_namespace(context, query) if pair[0].covers(query.namespace)]


def from_rbac(context: Context, query: AttributionQuery) -> Signals:
    action = f"{'update' if query.finalizer else 'watch'} {text.plural(query.kind.kind)}"
    grants = weighted_grants(context, query)
    for grant, weight in grants:
        if grant.account:
            signal_type = SignalType.RBAC if weight > weights.WILDCARD_RULE else SignalType.WILDCARD
            yield from _from_grant(context, grant, signal_type, weight, action)
            continue
        role, stem = grant.role.ref, grant.role.name.removesuffix("-role")
        message = f"{text.qualified(role)} has rules to {action}. It is named like this workload, but has no binding."
        evidence = Evidence(message, None, show(role), role)
        exact = [named for named in candidates(context) if named.workload and stem in (named.name, named.account[1])]
        signal = Signal(SignalType.RBAC if exact else SignalType.ROLE, weight - weights.UNBOUND_ROLE, evidence)
        for candidate in exact or _with_all_tokens(context, names.tokens(stem)):
            if exact or (candidate.workload and candidate.has_controller_name):
                yield candidate, signal
    if not any(grant.account and weight >= ENOUGH for grant, weight in grants):
        yield from _from_partial_permissions(context, query, action)
    if query.kind == kinds.NAMESPACE and query.finalizer and not query.manager:
        weight = weights.FINALIZE_NAMESPACES
        for grant, specificity in rbac.grants_on(context, "", "namespaces/finalize", rbac.UPDATE):
            if specificity is RuleSpecificity.KIND:
                yield from _from_grant(context, grant, SignalType.RBAC, weight, "finalize Namespaces")


def _for_accounts(context: Context, accounts: Iterable[Account], signal: Signal) -> Signals:
    """Give the signal to every candidate that uses one of the ServiceAccounts."""
    return ((candidate, signal) for account in accounts for candidate in by_account(context).get(account, ()))


def _from_grant(context: Context, grant: Grant, signal_type: SignalType, weight: float, action: str) -> Signals:
    if grant.account:
        # A binding does not prove access: it outlives its ServiceAccount.
        bound = f"{'was' if grant.lost else 'is'} bound to its ServiceAccount `{'/'.join(grant.account)}`"
        message, command = f"{text.qualified(grant.role.ref)} {bound}, with a rule to {action}.", show(grant.role.ref)
        evidence = Evidence(message, None, "" if grant.lost else command, (grant.binding or grant.role).ref)
        yield from _for_accounts(context, [grant.account], Signal(signal_type, weight, evidence))


def _from_partial_permissions(context: Context, query: AttributionQuery, action: str) -> Signals:
    """Find a controller that lost its permission on the kind.

    It usually still has the permission in other namespaces, or can still watch the kind or use its subresources.
    """
    resource = context.resource(query.kind)
    if not resource or is_shared_kind(context, query):
        return
    for grant, weight in _grants_in_any_namespace(context, query):
        if weight >= ENOUGH and grant.binding and not grant.lost and not grant.covers(query.namespace):
            in_own_namespace = grant.account and grant.account[0] == grant.binding.namespace
            signal_type = SignalType.CONFINED if in_own_namespace else SignalType.RBAC
            limited = f"{action}, but only in namespace `{grant.binding.namespace}`"
            yield from _from_grant(context, grant, signal_type, weights.PARTIAL_PERMISSIONS, limited)
    for suffix, verbs in (("", rbac.WATCH), ("/status", rbac.UPDATE), ("/finalizers", rbac.OBSERVE)):
        path = resource.plural + suffix
        watches = SignalType.WATCH, weights.WATCH_ONLY, f"watch {text.plural(query.kind.kind)}"
        uses = SignalType.RBAC, weights.PARTIAL_PERMISSIONS, f"use `{path}`"
        for grant, specificity in rbac.grants_on(context, resource.group, path, verbs):
            if specificity is not RuleSpecificity.KIND or not grant.account or rbac.is_for_users(grant):
                continue
            if grant.covers(query.namespace) and not rbac.operates_other_groups(context, grant.account, resource.group):
                yield from _from_grant(context, grant, *(uses if suffix else watches))


def _with_all_tokens(context: Context, tokens: frozenset[str]) -> list[Candidate]:
    return [match for match in by_token(context).get(min(tokens, default=""), ()) if tokens <= match.tokens]


def _shared_tokens(context: Context, tokens: Iterable[str]) -> dict[Candidate, list[str]]:
    """Return each candidate that has any of the tokens, with the ones that it has."""
    return grouped((candidate, token) for token in sorted(tokens) for candidate in by_token(context).get(token, ()))


@memoized
def from_names(context: Context, query: AttributionQuery) -> list[tuple[Candidate, Signal]]:
    """Return the signals that come from comparing names."""
    sources = (_from_catalog, _from_manager, _from_domain, _from_shared_words)
    return [pair for source in sources for pair in source(context, query)]


def _from_shared_words(context: Context, query: AttributionQuery) -> Signals:
    entry = entry_for(context, query)
    tokens = frozenset() if entry and entry.runs == "shared" else names.tokens(query.finalizer)
    for candidate, shared in _shared_tokens(context, tokens).items():
        evidence = Evidence(f"Its name or image shares {text.backticked(shared)} with the finalizer.")
        most = names.mostly_shared(tokens, candidate.tokens)
        weight = weights.MOST_FINALIZER_WORDS if most else weights.SOME_FINALIZER_WORDS
        weight += weights.EXTRA_FINALIZER_WORD * min(len(shared) - 1, weights.MAX_EXTRA_FINALIZER_WORDS)
        yield candidate, Signal(SignalType.FINALIZER, weight, evidence)
    for candidate, shared in _shared_tokens(context, names.driver_tokens(query.driver)).items():
        if "csi" in candidate.tokens:
            evidence = Evidence(f"Its name or image shares {text.backticked(shared)} with driver `{query.driver}`.")
            yield candidate, Signal(SignalType.DRIVER, min(len(shared), weights.MAX_DRIVER_WORDS), evidence)
    # The kind's name says nothing about the controller of a third party's finalizer.
    if _is_third_party_finalizer(context, *query[:3]):
        evidence = Evidence("It can update this kind. The finalizer is named after it, not after the kind's operator.")
        accounts = _other_operators(context, query.kind, query.finalizer) or ()
        yield from _for_accounts(context, accounts, Signal(SignalType.DOMAIN, weights.DOMAIN_OF_WORKLOAD, evidence))
    else:
        for candidate in _shared_tokens(context, _kind_tokens(query.kind)):
            yield candidate, Signal(SignalType.GROUP, weights.GROUP_WORD)


def _from_catalog(context: Context, query: AttributionQuery) -> Signals:
    if (entry := entry_for(context, query)) and (entry.controllers or entry.images):
        owner = entry.owner or "a known product"
        evidence = Evidence(
            f"This finalizer belongs to {owner}, and this workload has its controller's usual name or image."
        )
        # An unused ServiceAccount counts too: Flux's controllers share one role, and differ only by name.
        for candidate in candidates(context):
            if candidate.is_controller_in(entry):
                yield candidate, Signal(SignalType.CATALOG, weights.CATALOG_NAME, evidence)


def _what_manager_did(query: AttributionQuery) -> str:
    return f"Field manager `{query.manager}` {'added the finalizer' if query.finalizer else 'created the dependents'}"


def _from_manager(context: Context, query: AttributionQuery) -> Signals:
    manager = query.manager
    specific = names.names_one_program(manager)
    exact = [named for named in candidates(context) if manager in named.names] if specific else []
    for candidate in dict.fromkeys((*exact, *_with_all_tokens(context, names.manager_tokens(manager)))):
        same = candidate in exact
        message = f"{_what_manager_did(query)}, and this workload has {'the same' if same else 'a similar'} name."
        command = on("get", candidate.ref, "-o", "wide") if candidate.exists else ""
        weight = weights.MANAGER_EXACT if same else weights.MANAGER_SIMILAR
        yield candidate, Signal(SignalType.MANAGER, weight, Evidence(message, command=command))


def _from_domain(context: Context, query: AttributionQuery) -> Signals:
    """Find the operators of another API group, if the finalizer is named after that group."""
    for group, accounts in rbac.accounts_by_group(context).items():
        is_other = "." in group and group != query.kind.group and not names.is_built_in(group)
        if is_other and names.is_in_domain(query.finalizer, group):
            evidence = Evidence(f"The finalizer is named after API group `{group}`, which this workload can update.")
            signal = Signal(SignalType.DOMAIN, weights.DOMAIN_OF_OWN_GROUP, evidence)
            yield from _for_accounts(context, accounts, signal)


def from_leases(context: Context, query: AttributionQuery, candidate: Candidate, plausible: bool) -> Iterator[Signal]:
    """Yield the signals from the candidate's Leases.

    A generic field manager such as `manager` counts only if the candidate's permissions already make it `plausible`.
    """
    tokens = names.tokens(query.finalizer) | _kind_tokens(query.kind)
    specific = names.names_one_program(query.manager)
    for lease in leases_of(context, candidate.namespace, candidate.name):
        ref = lease.ref
        if candidate.workload and names.tokens(ref.name) & tokens:
            expired = None if lease.current(context.now) else lease.renewed
            holds = "holds" if candidate.exists and not expired else "last held"
            message = f"It {holds} Lease `{ref.path}`, which is named after the finalizer or the kind."
            yield Signal(SignalType.LEASE, weights.LEASE_NAME, Evidence(message, expired, show(ref), ref))
        if query.manager in lease.writers and not names.is_deploy_tool(query.manager) and (specific or plausible):
            message = f"{_what_manager_did(query)}, and also wrote this workload's Lease `{ref.path}`."
            weight = weights.MANAGER_EXACT if specific else weights.MANAGER_GENERIC
            yield Signal(SignalType.MANAGER, weight, Evidence(message, None, show(ref), ref))
