"""Hides the part of a diagnosis that lies outside a viewer's scope, but still says what kind of thing is in the way.

A cause that leaves the scope is worded anew from its code, so nothing of its sentences can slip through. In the text
that is kept, the names of hidden objects are struck out besides.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from django.utils.crypto import salted_hmac
from msgspec.structs import replace

from dashboard.accounts.scope import Scope
from dashboard.diagnosis.types import Action, Cause, Code, Diagnosis, Evidence, Remedy
from watcher.records import Ref

HIDDEN = "(hidden)"
ASK = "Ask an admin, or the team that owns it."
WITHHELD = Evidence("Some evidence is about objects outside your scope, and is hidden.")

# To follow "because". {it} is the culprit.
REASONS = {
    Code.NAMESPACE_GONE: "its namespace was removed while it was still there",
    Code.WEBHOOK_UNREACHABLE: "a webhook of {it} cannot be reached",
    Code.ADMISSION_DENIED: "{it} refuses the write",
    Code.API_UNAVAILABLE: "{it} is unavailable",
    Code.CONVERSION_FAILING: "the conversion webhook of {it} fails",
    Code.RECREATE_LOOP: "{it} keeps making new dependents",
    Code.OWNERSHIP_CYCLE: "its owners wait for each other",
    Code.PAUSED: "it is paused",
    Code.CONTROLLER_DOWN: "its controller, {it}, is not running",
    Code.CONTROLLER_FORBIDDEN: "its controller, {it}, may no longer update it",
    Code.CONTROLLER_GONE: "its controller, {it}, is gone",
    Code.CLEANUP_FAILING: "its controller, {it}, fails to clean up",
    Code.CONTROLLER_SILENT: "its controller, {it}, is running but does nothing",
    Code.NODE_LOST: "it runs on {it}, which is not ready",
    Code.IN_USE: "{it} still uses it",
    Code.SELF_DEADLOCK: "its controller, {it}, is part of the deletion that waits for it",
    Code.CONTROLLER_UNKNOWN: "no controller for its finalizer was found",
    Code.OWNER_KIND_GONE: "its owner's kind is gone",
    Code.INVALID_OWNER: "its owner reference cannot be resolved",
    Code.LEAKED: "the owner that its annotations name is gone",
    Code.NEVER_DELETED: "the app whose label it inherited is gone",
    Code.UNEXPLAINED: "of something that Limbo cannot explain",
}


def redact(diagnosis: Diagnosis, cluster: str, scope: Scope) -> Diagnosis:
    if scope.allows(cluster, None):
        return diagnosis
    refs = [diagnosis.object, *(end for edge in diagnosis.chain for end in (edge.source, edge.target))]
    refs += [ref for cause in diagnosis.causes for ref in _refs(cause)]
    refs += [ref for remedy in diagnosis.remedies for ref in (remedy.object, *remedy.releases)]
    finalizers = [*diagnosis.finalizers, *(cause.finalizer or "" for cause in diagnosis.causes)]
    veil = Veil(cluster, scope, refs, finalizers)
    causes = tuple(map(veil.cause, diagnosis.causes))
    leaving = [new for old, new in zip(diagnosis.causes, causes, strict=True) if veil.leaves(old)]
    codes = {cause.code for cause in leaving}
    return replace(
        diagnosis,
        object=veil.ref(diagnosis.object),
        summary=" ".join(dict.fromkeys(c.summary for c in causes[:2])) if leaving else veil.text(diagnosis.summary),
        chain=tuple(replace(e, source=veil.ref(e.source), target=veil.ref(e.target)) for e in diagnosis.chain),
        causes=causes,
        remedies=tuple(veil.remedy(remedy, remedy.cause in codes) for remedy in diagnosis.remedies),
        unchecked=tuple(dict.fromkeys(map(veil.strictly, diagnosis.unchecked))),
    )


def redact_cause(cause: Cause, cluster: str, scope: Scope) -> Cause:
    if scope.allows(cluster, None):
        return cause
    return Veil(cluster, scope, _refs(cause), [cause.finalizer or ""]).cause(cause)


def is_hidden(ref: Ref) -> bool:
    """Whether `redact` put it in place of another; there is nothing to link it to."""
    return ref.uid.startswith("hidden-")


def _refs(cause: Cause) -> Iterator[Ref]:
    workload = cause.controller.workload if cause.controller else None
    yield from filter(None, (cause.at, cause.culprit, workload, *(piece.about for piece in cause.evidence)))


def _opaque(*parts: str) -> str:
    """Keyed, so that a guess at a name cannot be checked against it."""
    return "hidden-" + salted_hmac("redaction", "\0".join(parts), algorithm="sha256").hexdigest()[:16]


def _any_of(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"


class Veil:
    """Knows which of one diagnosis's names a viewer may read."""

    def __init__(self, cluster: str, scope: Scope, refs: Iterable[Ref], finalizers: Iterable[str]) -> None:
        self.cluster, self.scope = cluster, scope
        self.known, secret = set(finalizers), set()
        for ref in refs:
            names = {ref.name, ref.path, ref.namespace or "", ref.uid}
            (self.known if self.sees(ref) else secret).update(names)
            self.known.update((ref.kind, str(ref.key)))
        self.known.discard("")
        # A workload's name also begins those of its pods and its Lease.
        hidden = rf"(?:{_any_of(secret - self.known - {''})})(?:-\w+)*"
        self.names = re.compile(rf"(?<![\w-])(?:({_any_of(self.known)})(?![\w-])|{hidden}(?![\w-]))")

    def sees(self, ref: Ref | None) -> bool:
        return ref is None or self.scope.allows(self.cluster, ref.scope)

    def leaves(self, cause: Cause) -> bool:
        workload = cause.controller.workload if cause.controller else None
        return not all(map(self.sees, (cause.at, cause.culprit, workload)))

    def ref(self, ref: Ref) -> Ref:
        if self.sees(ref):
            return ref
        return Ref(ref.api_version, ref.kind, None, HIDDEN, _opaque(self.cluster, ref.uid or str(ref)))

    def text(self, text: str) -> str:
        return self.names.sub(lambda found: found[1] or HIDDEN, text)

    def strictly(self, text: str) -> str:
        """Strikes out, too, every name in backticks that is not known to be in scope."""
        return self.text(re.sub(r"`([^`]*)`", lambda found: found[0] if found[1] in self.known else HIDDEN, text))

    def command(self, command: str) -> str:
        """Half a command is a trap, so it goes whole."""
        namespaces = re.findall(r"(?:\s-n|--namespace)[ =]([\w-]+)", command)
        inside = all(self.scope.allows(self.cluster, namespace) for namespace in namespaces)
        return command if inside and self.text(command) == command else ""

    def phrase(self, ref: Ref | None) -> str:
        if ref is None:
            return "something outside your scope"
        if self.sees(ref):
            return f"{ref.kind} `{ref.name}`"
        return f"{'an' if ref.kind.startswith(tuple('AEIO')) else 'a'} {ref.kind} outside your scope"

    def cause(self, cause: Cause) -> Cause:
        shown = [piece for piece in cause.evidence if self.sees(piece.about or cause.at)]
        evidence = tuple(replace(p, text=self.text(p.text), command=self.command(p.command)) for p in shown)
        cause_shown = replace(
            cause,
            at=self.ref(cause.at),
            culprit=cause.culprit and self.ref(cause.culprit),
            evidence=evidence if len(shown) == len(cause.evidence) else (*evidence, WITHHELD),
            incident=_opaque(self.cluster, cause.incident),
        )
        if not self.leaves(cause):
            summary, reason, advice = map(self.text, (cause.summary, cause.reason, cause.advice))
            return replace(cause_shown, summary=summary, reason=reason, advice=advice)
        controller = cause.controller
        if controller and controller.workload and not self.sees(controller.workload):
            controller = type(controller)(self.ref(controller.workload), controller.status, controller.confidence)
        reason = REASONS[cause.code].format(it=self.phrase(cause.culprit))
        held = self.phrase(cause.at)
        summary = f"{held[0].upper()}{held[1:]} is held because {reason}."
        return replace(cause_shown, summary=summary, reason=reason, advice=ASK, controller=controller)

    def remedy(self, remedy: Remedy, cause_leaves: bool) -> Remedy:
        remedy = replace(remedy, releases=tuple(filter(self.sees, remedy.releases)))
        if not self.sees(remedy.object) or (cause_leaves and remedy.action == Action.MANUAL):
            manual = remedy.action == Action.MANUAL
            what = f"`{remedy.action}` on {self.phrase(remedy.object)}"
            return Remedy(
                id=remedy.id,
                action=remedy.action,
                object=self.ref(remedy.object),
                title="Ask the team that owns the cause" if manual else f"Ask for {what}",
                risk=remedy.risk,
                consequence=f"The fix lies outside your scope, so its details are hidden. {ASK}",
                command="",
                cause=remedy.cause,
                recommended=remedy.recommended,
                refused=None if manual else "It changes an object outside your scope.",
            )
        words = self.strictly if cause_leaves else self.text
        return replace(
            remedy,
            title=words(remedy.title),
            consequence=words(remedy.consequence),
            command=self.command(remedy.command),
            refused=remedy.refused and words(remedy.refused),
            abandons=self.text(remedy.abandons),
            attest=words(remedy.attest),
        )
