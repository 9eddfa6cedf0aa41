"""Chains, waiting, leftovers' look-alikes, and what a diagnosis costs."""

from datetime import timedelta

import pytest

from limbo import kinds
from limbo.diagnosis import chain
from limbo.diagnosis.core.batching import OBJECTS_PER_REQUEST
from limbo.diagnosis.integrations.delivery.kapp import KAPP_IDENTITY
from limbo.records import (
    HELM_NAMESPACE,
    HELM_RELEASE,
    KAPP_APP,
    BlindSpot,
    GroupKind,
    OwnerReference,
    Workload,
)
from tests.diagnosis.fake import BUCKET, NOW, FakeCluster, ago, owner_link

FOREGROUND = {"finalizers": ("foregroundDeletion",), "deletion_timestamp": ago(hours=1)}
GHOST = OwnerReference("ghosts.example.com/v1", "Ghost", "boo", "uid-ghost")


def test_ten_thousand_siblings_are_one_edge_one_cause_and_a_few_requests(cluster):
    cluster.operator(replicas=0)
    for n in range(10_000):
        cluster.bucket(f"b{n}")
    found = cluster.diagnose(cluster.delete(cluster.namespace("shop")))
    assert [(edge.why, edge.count) for edge in found.chain] == [("contains", 10_000), ("finalized by", 1)]
    assert [(cause.code, cause.count) for cause in found.causes] == [("controller-down", 10_000)]
    assert cluster.requests < 25 + 10_000 / OBJECTS_PER_REQUEST


def ownership_chain(cluster, depth):
    links = [cluster.add(kinds.CONFIG_MAP, "c0", "shop", **FOREGROUND)]
    for n in range(1, depth):
        last = {"finalizers": ("nobody.io/hold",)} if n == depth - 1 else {}
        links.append(
            cluster.add(kinds.CONFIG_MAP, f"c{n}", "shop", owners=(owner_link(links[-1]),), **FOREGROUND | last)
        )
    return links


def test_every_object_of_a_deep_chain_gets_the_cause_at_its_end_in_linear_work(monkeypatch):
    steps, analysis, counts = [], chain._analysis, []
    monkeypatch.setattr(chain, "_analysis", lambda *args: (steps.append(1), analysis(*args))[1])
    for depth in (150, 300):
        links, steps[:] = ownership_chain(cluster := FakeCluster(), depth), []
        found = {one.object: one for one in cluster.engine().diagnose_all()}
        assert {(cause.code, cause.at) for one in found.values() for cause in one.causes} == {
            ("controller-unknown", links[-1].ref)
        }
        assert sum(edge.count for edge in found[links[0].ref].chain if edge.target.kind == "ConfigMap") == depth - 1
        counts.append(len(steps))
    assert counts[1] < 2.3 * counts[0]


def child_of(cluster, parent, **fields):
    held = {"finalizers": ("nobody.io/hold",), "deletion_timestamp": ago(minutes=59)} | fields
    return cluster.add(kinds.CONFIG_MAP, "child", "shop", owners=(owner_link(parent),), **held)


def test_an_operator_that_waits_for_a_dependent_which_it_deleted_is_not_silent(cluster):
    cluster.operator()
    child = child_of(cluster, parent := cluster.bucket())
    found = cluster.diagnose(parent)
    assert (found.state, [(it.code, it.at) for it in found.causes]) == ("stuck", [("controller-unknown", child.ref)])
    assert ("owns", child.ref) in [(edge.why, edge.target) for edge in found.chain]
    assert all(it.object != parent.ref and it.action != "restart-controller" for it in found.remedies)


@pytest.mark.parametrize("asked", ["earlier", "by its namespace"])
def test_a_dependent_that_the_operator_did_not_delete_does_not_clear_it(cluster, asked):
    cluster.operator()
    child_of(cluster, parent := cluster.bucket(), deletion_timestamp=ago(hours=2 if asked == "earlier" else 1))
    if asked != "earlier":
        cluster.delete(cluster.namespace("shop"))
    silent, unknown = cluster.diagnose(parent).causes
    assert (silent.code, unknown.code) == ("controller-silent", "controller-unknown")
    assert "ConfigMap `child`" in silent.evidence[0].text


@pytest.mark.parametrize(
    "fields", [{"deletion_timestamp": None}, {"created": ago(minutes=1), "deletion_timestamp": ago(seconds=1)}]
)
def test_a_dependent_that_stays_or_was_born_since_does_not_excuse_silence(cluster, fields):
    cluster.operator()
    child_of(cluster, parent := cluster.bucket(), **fields)
    assert cluster.codes(parent) == ["controller-silent"]


def test_objects_that_own_each_other_do_not_excuse_each_other(cluster):
    cluster.operator()
    first = cluster.bucket("first")
    cluster.change(first, owners=(owner_link(cluster.bucket("second", owners=(owner_link(first),))),))
    assert cluster.codes(first) == ["controller-silent"]


def test_the_odd_one_among_many_siblings_is_still_found(cluster):
    cluster.operator(replicas=0)
    for n in range(200):
        cluster.bucket(f"b{n}")
    odd = cluster.bucket("z", managers={"other.example.org/hold": "cmdb-sync"}, finalizer="other.example.org/hold")
    found = cluster.diagnose(cluster.delete(cluster.namespace("shop")))
    assert [(cause.code, cause.count) for cause in found.causes] == [
        ("controller-down", 200),
        ("controller-unknown", 1),
    ]
    assert odd.ref in [edge.target for edge in found.chain]


def test_a_chain_deeper_than_the_stack_ends_at_its_cause(cluster):
    top = owner = cluster.add(kinds.CONFIG_MAP, "top", "shop", **FOREGROUND)
    for n in range(1100):
        owner = cluster.add(kinds.CONFIG_MAP, f"c{n}", "shop", owners=(owner_link(owner),), **FOREGROUND)
    last = cluster.bucket(owners=(owner_link(owner),))
    found = cluster.diagnose(top)
    assert [cause.at for cause in found.causes] == [last.ref] == [found.chain[-1].target]


def test_a_circle_that_is_not_all_ownership_is_still_flagged(cluster):
    cluster.serve(BUCKET, namespaced=False)
    bucket = cluster.add(BUCKET, "b", **FOREGROUND)
    held = {"finalizers": ("customresourcecleanup.apiextensions.k8s.io",), "deletion_timestamp": ago(hours=1)}
    cluster.add(kinds.CRD, cluster.served[BUCKET].name, owners=(owner_link(bucket),), **held)
    assert cluster.codes(bucket) == ["unexplained"]


def test_a_dependent_that_does_not_block_holds_nobody(cluster):
    owner = cluster.add(kinds.CONFIG_MAP, "owner", "shop", **FOREGROUND)
    cluster.bucket(owners=(owner_link(owner, blocks=False),))
    assert cluster.codes(owner) == ["unexplained"]


def test_an_owner_that_the_collector_is_merely_slow_to_reach_is_not_stuck(cluster):
    cluster.now += timedelta(seconds=40)
    owner = cluster.add(
        kinds.CONFIG_MAP,
        "a",
        "shop",
        annotations={"kube-limbo/stuck-after": "1s"},
        **FOREGROUND | {"deletion_timestamp": NOW},
    )
    cluster.add(BUCKET, "b", "shop", owners=(owner_link(owner),))
    assert cluster.diagnose(owner).state == "deleting"


def test_a_namespace_that_was_just_cured_is_finishing_and_not_unexplained(cluster):
    space = cluster.delete(cluster.add(kinds.NAMESPACE, "shop", spec={"finalizers": ["kubernetes"]}))
    states = [
        cluster.engine().diagnose_with_dependencies(space, cleared)[0].state
        for cleared in (ago(seconds=10), ago(minutes=10))
    ]
    assert states == ["deleting", "stuck"]


def test_while_a_pod_remains_the_rest_of_a_namespace_is_not_blamed(cluster):
    cluster.operator(replicas=0)
    cluster.bucket(deletion_timestamp=None)
    deadline = NOW + timedelta(days=6)
    cluster.add(kinds.POD, "rabbit", "shop", deletion_timestamp=deadline, grace_seconds=7 * 86400)
    found = cluster.diagnose(cluster.delete(cluster.namespace("shop"), ago(days=1)))
    assert (found.state, found.waiting_until, found.causes) == ("deleting", deadline, ())


@pytest.mark.parametrize(("version", "checked"), [("v1.32.9-eks-1", True), ("v1.33.0", False), ("", False)])
def test_before_1_33_a_remaining_pod_does_not_excuse_the_rest_of_a_namespace(cluster, version, checked):
    cluster.version = lambda: version
    cluster.add(kinds.POD, "rabbit", "shop", deletion_timestamp=NOW + timedelta(days=6), grace_seconds=7 * 86400)
    cluster.add(kinds.CONFIG_MAP, "settings", "shop")
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["DELETE"]}
    hook = {"name": "guard.example.com", "rules": [rule], "failurePolicy": "Fail"}
    hook["clientConfig"] = {"service": {"namespace": "gone", "name": "guard"}}
    cluster.add(kinds.VALIDATING_WEBHOOKS, "guard", top={"webhooks": [hook]})

    assert cluster.codes(cluster.delete(cluster.namespace("shop"))) == ["webhook-unreachable"] * checked


def test_a_grace_period_does_not_hide_a_cause_beside_it(cluster):
    cluster.operator(replicas=0)
    cluster.bucket()
    cluster.add(kinds.POD, "rabbit", "shop", deletion_timestamp=NOW + timedelta(days=6), grace_seconds=7 * 86400)
    assert cluster.codes(cluster.delete(cluster.namespace("shop"))) == ["controller-down"]


def test_a_pod_on_a_lost_node_is_not_stuck_before_its_deadline(cluster):
    cluster.add(kinds.NODE, "n", status={"conditions": [{"type": "Ready", "status": "Unknown"}]})
    pod = cluster.add(
        kinds.POD, "p", "shop", spec={"nodeName": "n"}, deletion_timestamp=NOW + timedelta(hours=1), grace_seconds=7200
    )
    assert cluster.diagnose(pod).state == "deleting"


def test_an_absurd_grace_period_is_survived(cluster):
    pod = cluster.add(
        kinds.POD, "p", "shop", deletion_timestamp=NOW + timedelta(days=365 * 200), grace_seconds=2**63 - 1
    )
    assert cluster.diagnose(pod).state == "deleting"


def test_a_pod_that_was_never_scheduled_uses_no_claim(cluster):
    cluster.add(kinds.POD, "p", "shop", spec={"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "c"}}]})
    claim = cluster.add(
        kinds.PVC, "c", "shop", finalizers=("kubernetes.io/pvc-protection",), deletion_timestamp=ago(hours=1)
    )
    found = cluster.diagnose(claim)
    assert [cause.code for cause in found.causes] == ["unexplained"]
    assert all(it.refused and not it.overridable for it in found.remedies if it.action == "remove-finalizer")


def test_a_farewell_job_is_no_recreate_loop(cluster):
    owner = cluster.add(BUCKET, "b", "shop", **FOREGROUND | {"deletion_timestamp": ago(seconds=60)})
    cluster.add(kinds.POD, "farewell", "shop", owners=(owner_link(owner),), created=ago(seconds=57))
    assert cluster.codes(owner) == []


def test_children_that_were_born_late_long_ago_are_no_recreate_loop(cluster):
    owner = cluster.add(kinds.CONFIG_MAP, "owner", "shop", **FOREGROUND)
    for name in "ab":
        cluster.bucket(name, owners=(owner_link(owner),), created=ago(minutes=58), deletion_timestamp=ago(minutes=57))
    assert cluster.codes(owner) == ["controller-unknown"]


@pytest.mark.parametrize(("workload", "action"), [(True, "manual"), (False, "delete-apiservice")])
def test_an_apiservice_is_offered_for_deletion_only_if_its_backend_is_gone(cluster, workload, action):
    cluster.add(kinds.SERVICE, "metrics", "shop", spec={"selector": {"app": "metrics"}})
    if workload:
        cluster.add(kinds.DEPLOYMENT, "metrics", "shop", detail=Workload("a", 0, (), {"app": "metrics"}))
    down = {"conditions": [{"type": "Available", "status": "False", "reason": "MissingEndpoints"}]}
    cluster.add(kinds.API_SERVICE, "v1.m.io", spec={"service": {"namespace": "shop", "name": "metrics"}}, status=down)
    found = cluster.diagnose(cluster.delete(cluster.add(kinds.NAMESPACE, "x", spec={"finalizers": ["kubernetes"]})))
    assert found.remedies[0].action == action


@pytest.mark.parametrize(("stored", "codes"), [("v1beta1", ["conversion-failing"]), ("v1", ["controller-silent"])])
def test_a_dead_conversion_webhook_is_blamed_only_if_a_conversion_is_needed(cluster, stored, codes):
    cluster.operator()
    cluster.serve(BUCKET, other_versions=("v1beta1",))
    hook = {"strategy": "Webhook", "webhook": {"clientConfig": {"service": {"namespace": "a", "name": "b"}}}}
    versions = [{"name": name, "served": True, "storage": name == stored} for name in ("v1beta1", "v1")]
    cluster.add(kinds.CRD, cluster.served[BUCKET].name, spec={"conversion": hook, "versions": versions})
    assert cluster.codes(cluster.bucket()) == codes


def test_a_leftover_is_not_one_before_its_threshold_and_says_when_to_look_again(cluster):
    child = cluster.add(kinds.CONFIG_MAP, "c", "shop", owners=(GHOST,), created=ago(minutes=1))
    found, dependencies = cluster.engine().diagnose_with_dependencies(child)
    assert (found, dependencies.requeue_at) == (None, NOW + timedelta(minutes=4))


def test_a_dangling_reference_to_a_kind_that_exists_is_the_collectors_business(cluster):
    child = cluster.add(kinds.CONFIG_MAP, "c", "shop", owners=(OwnerReference("v1", "Secret", "s", "uid-none"),))
    assert cluster.diagnose(child) is None


def test_an_owner_in_a_version_that_is_no_longer_served_is_never_collected(cluster):
    owner = OwnerReference(f"{BUCKET.group}/v1alpha1", "Bucket", "b", "uid-none")
    assert cluster.codes(cluster.add(kinds.CONFIG_MAP, "c", "shop", owners=(owner,))) == ["owner-kind-gone"]


def test_a_kind_whose_discovery_fails_or_whose_crd_is_new_is_not_gone(cluster):
    child = cluster.add(kinds.CONFIG_MAP, "c", "shop", owners=(GHOST,))
    assert cluster.codes(child) == ["owner-kind-gone"]
    cluster.failing = [BlindSpot("ghosts.example.com", "", "ghosts.example.com/v1", "503")]
    assert cluster.codes(child) is None
    cluster.failing = []
    cluster.add(kinds.CRD, "ghosts.ghosts.example.com")
    assert cluster.codes(child) is None


@pytest.mark.parametrize("mark", [{"helm.sh/resource-policy": "keep"}, {"kube-limbo/keep": "true"}])
def test_what_is_kept_on_purpose_is_no_leftover(cluster, mark):
    assert cluster.codes(cluster.add(kinds.CONFIG_MAP, "c", "shop", owners=(GHOST,), annotations=mark)) is None


def test_an_inherited_label_is_fine_while_the_app_has_anything_left(cluster):
    label = {KAPP_APP: "1"}
    made = [
        cluster.add(kinds.CONFIG_MAP, name, "shop", labels=label, annotations={KAPP_IDENTITY: name}) for name in "ab"
    ]
    claim = cluster.add(kinds.PVC, "data", "shop", labels=label)
    cluster.remove(made[0])
    assert cluster.codes(claim) is None
    cluster.remove(made[1])
    assert cluster.codes(claim) == ["never-deleted"]


@pytest.mark.parametrize(
    ("kind", "owns", "hidden", "risk"),
    [
        (kinds.CONFIG_MAP, False, set(), "medium"),
        (kinds.PVC, False, set(), "high"),
        (kinds.CONFIG_MAP, True, set(), "high"),
        (kinds.CONFIG_MAP, False, {GroupKind("", "Secret")}, "high"),
    ],
)
def test_deleting_a_leftover_is_high_risk_if_it_may_take_data_along(cluster, kind, owns, hidden, risk):
    child = cluster.add(kind, "c", "shop", owners=(GHOST,))
    if owns:
        cluster.add(kinds.SECRET, "s", "shop", owners=(owner_link(child),))
    cluster.hidden = hidden
    assert cluster.diagnose(child).remedies[0].risk == risk


def test_a_namespace_or_an_owner_is_not_called_empty_while_a_kind_is_hidden(cluster):
    space = cluster.delete(cluster.add(kinds.NAMESPACE, "empty", spec={"finalizers": ["kubernetes"]}))
    owner = cluster.add(kinds.CONFIG_MAP, "owner", "shop", **FOREGROUND)
    cluster.hidden = {BUCKET}
    for found in map(cluster.diagnose, (space, owner)):
        assert "that Limbo can read" in found.summary
        assert any("buckets" in doubt.text for doubt in found.unchecked)


def test_a_conversion_that_the_namespace_reports_is_a_cause_although_none_of_the_kind_is_seen(cluster):
    cluster.serve(BUCKET, other_versions=("v2",))
    hook = {"strategy": "Webhook", "webhook": {"clientConfig": {"url": "https://127.0.0.1"}}}
    cluster.add(kinds.CRD, cluster.served[BUCKET].name, spec={"conversion": hook, "versions": [{"name": "v1"}]})
    said = {"status": "True", "message": f"conversion webhook for {BUCKET.group}/v1, Kind=Bucket failed: refused"}
    space = cluster.add(kinds.NAMESPACE, "x", spec={"finalizers": ["kubernetes"]}, status={"conditions": [said]})
    assert cluster.codes(cluster.delete(space)) == ["conversion-failing"]


def test_a_gateway_class_is_in_use_while_a_gateway_names_it(cluster):
    gateway, kind = (GroupKind("gateway.networking.k8s.io", name) for name in ("Gateway", "GatewayClass"))
    cluster.serve(gateway)
    cluster.serve(kind, namespaced=False)
    held = {"finalizers": ("gateway-exists-finalizer.gateway.networking.k8s.io",), "deletion_timestamp": ago(hours=1)}
    cluster.add(gateway, "edge", "shop", spec={"gatewayClassName": "public"})
    codes = [cluster.codes(cluster.add(kind, name, **held)) for name in ("public", "unused")]
    assert codes == [["in-use"], ["controller-unknown"]]


@pytest.mark.parametrize(("marks", "codes"), [({}, ["leaked"]), ({"argocd.argoproj.io/tracking-id": "a"}, None)])
def test_what_gitops_took_over_from_helm_has_not_leaked(cluster, marks, codes):
    cluster.remove(cluster.add(kinds.SECRET, "release", "shop", labels={"owner": "helm", "name": "shop"}))
    annotations = {HELM_RELEASE: "shop", HELM_NAMESPACE: "shop", **marks}
    assert cluster.codes(cluster.add(kinds.CONFIG_MAP, "c", "shop", annotations=annotations)) == codes
