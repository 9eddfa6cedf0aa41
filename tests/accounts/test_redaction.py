"""The logic, on made-up diagnoses. test_routes.py checks it on what the engine really says."""

from datetime import UTC, datetime

import msgspec
import pytest
from msgspec.structs import replace

from dashboard.accounts.redaction import is_hidden, redact, redact_cause
from dashboard.accounts.scope import Scope
from dashboard.config.schema import Team
from dashboard.diagnosis.kubectl import show
from dashboard.diagnosis.types import (
    Action,
    Cause,
    Code,
    Confidence,
    Controller,
    Diagnosis,
    Edge,
    Evidence,
    Remedy,
    Risk,
    State,
)
from watcher.records import Ref

SHOP = Scope(teams=(Team(name="shop", namespaces=("shop",)),))
SPACE = Ref("v1", "Namespace", None, "shop", "u0")
BUCKET = Ref("example.com/v1", "Bucket", "shop", "main", "u1")
OPERATOR = Ref("apps/v1", "Deployment", "secret-ns", "secret-op", "secret-uid")
NEIGHBOUR = Ref("example.com/v1", "Bucket", "secret-bank", "secret-ledger", "u3")
FINALIZER = "storage/cleanup"

CAUSE = Cause(
    code=Code.CONTROLLER_DOWN,
    at=BUCKET,
    confidence=Confidence.LIKELY,
    summary="Bucket `main` waits for `secret-op`, which runs on secretive hardware.",
    reason="Deployment `secret-op` is secretly down",
    advice="Page the secretary.",
    incident="down secret-ns/secret-op",
    finalizer=FINALIZER,
    culprit=OPERATOR,
    controller=Controller(OPERATOR, "down", Confidence.LIKELY, replicas=7, images=("secretimage:1",)),
    evidence=(
        Evidence(f"Finalizer `{FINALIZER}` is still on it.", command=show(BUCKET)),
        Evidence("Warning: secret-op-7d9f-x2 at hook.secret-ns.svc failed", command=show(BUCKET)),
        Evidence("It ran secretimage.", about=OPERATOR),
        Evidence("Evidence that does not say whose secrets it tells."),
    ),
)


def remedy(action, ref, **fields):
    words = {"title": "Fix `main`", "consequence": "It goes.", "command": show(ref)} | fields
    return Remedy(id=action.value, action=action, object=ref, risk=Risk.LOW, cause=CAUSE.code, **words)


NOW = datetime(2026, 1, 1, tzinfo=UTC)
DIAGNOSIS = Diagnosis(
    object=SPACE,
    state=State.STUCK,
    since=NOW,
    stuck_at=NOW,
    critical_at=NOW,
    summary="Namespace `shop` waits, because Deployment `secret-op` is secretly down.",
    chain=(Edge(SPACE, BUCKET, "contains"), Edge(BUCKET, OPERATOR, "finalized by", finalizer=FINALIZER)),
    causes=(CAUSE,),
    remedies=(
        remedy(Action.SCALE_UP, OPERATOR, recommended=True, releases=(NEIGHBOUR,), reverted_by="secretool"),
        remedy(Action.MANUAL, BUCKET, consequence="Ask the secretary."),
        remedy(Action.REMOVE_FINALIZER, BUCKET, refused="`secretpod` runs.", releases=(SPACE, NEIGHBOUR)),
    ),
    unchecked=("Whether `secrethook` applies.",),
)


@pytest.mark.parametrize("scope", [Scope(everything=True), Scope(teams=(Team(name="all", clusters=("dev",)),))])
def test_someone_who_has_the_whole_cluster_sees_it_unchanged(scope):
    assert redact(DIAGNOSIS, "dev", scope) is DIAGNOSIS


@pytest.mark.parametrize("code", Code)
def test_nothing_from_outside_the_scope_is_left_whatever_the_cause(code):
    remedies = tuple(replace(each, cause=code) for each in DIAGNOSIS.remedies)
    shown = redact(replace(DIAGNOSIS, causes=(replace(CAUSE, code=code),), remedies=remedies), "dev", SHOP)

    assert b"secret" not in msgspec.json.encode(shown)


def test_it_still_says_what_kind_of_thing_is_in_the_way():
    shown = redact(DIAGNOSIS, "dev", SHOP)

    [cause] = shown.causes
    assert shown.summary == (
        "Namespace `shop` waits for Bucket `main`, because its controller, a Deployment outside your scope, "
        "is not running."
    )
    assert (cause.at, cause.culprit.kind, cause.controller.status) == (BUCKET, "Deployment", "down")
    assert (is_hidden(cause.culprit), is_hidden(cause.at), cause.controller.replicas) == (True, False, None)
    assert shown.chain[1].target == cause.culprit
    assert [piece.text for piece in cause.evidence] == [
        f"Finalizer `{FINALIZER}` is still on it.",
        "Warning: (hidden) at hook.(hidden).svc failed",
        "Some evidence is about objects outside your scope, and is hidden.",
    ]
    assert redact_cause(CAUSE, "dev", SHOP) == cause


def test_a_remedy_outside_the_scope_is_refused_and_one_inside_is_kept():
    scale, _, remove = redact(DIAGNOSIS, "dev", SHOP).remedies

    assert (scale.recommended, scale.command, bool(scale.refused)) == (True, "", True)
    assert (remove.object, remove.command, remove.releases) == (BUCKET, show(BUCKET), (SPACE,))


def test_a_cause_inside_the_scope_keeps_its_words_but_not_other_namespaces_names():
    said = "Role `secret/r` lets `system:serviceaccount:secret:sa` in namespace `secret` update Bucket `shop/main`."
    evidence = (Evidence(said, command="kubectl -n secret get roles"), Evidence("It has the annotation `a-b/c`."))
    cause = replace(CAUSE, culprit=None, controller=None, summary="It is `main`.", evidence=evidence)

    shown = redact_cause(cause, "dev", SHOP)

    assert shown.summary == cause.summary
    assert shown.evidence == (
        Evidence("Role (hidden) lets (hidden) in namespace (hidden) update Bucket `shop/main`."),
        evidence[1],
    )


def test_a_hidden_object_does_not_hide_one_s_own_of_the_same_name():
    twin = Ref("apps/v1", "Deployment", "elsewhere", "main", "u9")

    shown = redact_cause(replace(CAUSE, culprit=twin, controller=None), "dev", SHOP)

    assert shown.summary.startswith("Bucket `main` is held")
    assert shown.evidence[0].command == show(BUCKET)
