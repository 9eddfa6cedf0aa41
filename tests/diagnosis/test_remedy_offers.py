"""When the remedies for pauses, rollouts, webhooks and nodes are offered, and what the manual advice hands over."""

import json
import shlex
from datetime import timedelta

import pytest
import yaml

from limbo import kinds
from limbo.diagnosis.core.kubectl import DRY_RUN_NOTE
from limbo.diagnosis.remedies.webhooks.conditions import MANAGED, expression
from limbo.diagnosis.rules.controllers.revisions import REPLICA_SET
from limbo.records import DryRun, PolicyRule, Role
from tests.diagnosis.fake import BUCKET, NOW, ago
from tests.diagnosis.test_admission import RULE, SERVICE, policy, revive, webhook


def offers(cluster, record):
    return {remedy.action: remedy for remedy in reversed(cluster.diagnose(record).remedies)}


def test_resuming_is_recommended_for_a_paused_object(cluster):
    cluster.operator()

    resume = offers(cluster, cluster.bucket(annotations={"example.com/paused": "true"}))["resume"]

    assert (resume.recommended, resume.risk) == (True, "medium")


class TestRollBack:
    def stage(self, cluster, *containers, leader=None, progress="ReplicaSetUpdated"):
        """Give the operator one revision for each container. The pod of the last one crashes."""
        operator = cluster.operator(ready=False)
        cluster.serve(REPLICA_SET)
        for number, container in enumerate(containers, 1):
            template = {"spec": {"containers": [container]}}
            meta = {
                "annotations": {"deployment.kubernetes.io/revision": str(number)},
                "ownerReferences": [{"uid": operator.uid}],
            }
            cluster.add(REPLICA_SET, f"storage-r{number}", "operators", spec={"template": template}, more_meta=meta)
        deployment = cluster.whole[operator.uid][1]
        deployment["spec"]["template"] = template
        deployment["status"]["conditions"] = [{"type": "Progressing", "status": "True", "reason": progress}]
        crashing = {"containerStatuses": [{"name": "manager", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}
        cluster.add(kinds.POD, f"storage-r{number}-abcde", "operators", labels={"app": "storage"}, status=crashing)
        if leader:
            lease = {"holderIdentity": f"storage-r{leader}-fghij_1", "renewTime": ago(hours=2).isoformat()}
            cluster.add(kinds.LEASE, "storage-lock", "operators", spec=lease)
        return cluster.bucket()

    def test_it_skips_a_revision_that_never_led(self, cluster):
        bucket = self.stage(cluster, {"image": "a:1"}, {"image": "a:2"}, {"image": "a:3"}, leader=1)

        remedy = offers(cluster, bucket)["roll-back-controller"]

        assert remedy.recommended
        assert remedy.command.endswith("--to-revision=1")
        assert any("from `a:1` to `a:3`" in piece.text for piece in cluster.diagnose(bucket).causes[0].evidence)

    def test_it_is_not_recommended_if_nothing_shows_that_the_revision_worked(self, cluster):
        bucket = self.stage(cluster, {"image": "a:1"}, {"image": "a:2"})

        assert not offers(cluster, bucket)["roll-back-controller"].recommended

    def test_it_is_not_offered_if_the_current_revision_was_ready_once(self, cluster):
        bucket = self.stage(cluster, {"image": "a:1"}, {"image": "a:2"}, leader=2, progress="NewReplicaSetAvailable")

        assert "roll-back-controller" not in offers(cluster, bucket)

    def test_an_added_variable_is_removed_without_repeating_the_others(self, cluster):
        kept, added = {"name": "PASSWORD", "value": "hunter2"}, {"name": "NEW", "value": "1"}
        bucket = self.stage(cluster, {"env": [kept]}, {"env": [added, kept]}, leader=1)

        changes = json.loads(offers(cluster, bucket)["roll-back-controller"].params)

        assert changes == [{"op": "remove", "path": "/spec/template/spec/containers/0/env/0"}]

    def test_a_changed_env_value_is_never_stored_and_leaves_only_the_command(self, cluster):
        old, new = ({"env": [{"name": "PASSWORD", "value": value}]} for value in ("hunter2", "hunter3"))
        bucket = self.stage(cluster, old, new, leader=1)

        assert "hunter" not in repr(cluster.diagnose(bucket))
        assert "--to-revision=1" in offers(cluster, bucket)["manual"].command


class TestWebhooks:
    @pytest.fixture
    def bucket(self, cluster):
        cluster.operator()
        return cluster.bucket()

    def exempted(self, cluster, record):
        return json.loads(offers(cluster, record)["exempt-from-webhook"].params)

    def test_the_exemption_is_recommended_and_deleting_the_configuration_is_not(self, cluster, bucket):
        webhook(cluster)

        found = offers(cluster, bucket)

        assert found["exempt-from-webhook"].recommended
        assert (found["delete-webhook"].recommended, found["delete-webhook"].risk) == (False, "high")

    def test_it_covers_other_objects_only_in_a_terminating_namespace(self, cluster, bucket):
        webhook(cluster)
        cluster.bucket("other")
        assert [ref["name"] for ref in self.exempted(cluster, bucket)["objects"]] == ["main"]

        cluster.delete(cluster.namespace("shop"))
        assert [ref["name"] for ref in self.exempted(cluster, bucket)["objects"]] == ["main", "other"]

    def test_a_working_webhook_of_the_same_configuration_is_left_alone(self, cluster, bucket):
        backends = {"dead": SERVICE, "also-dead": SERVICE, "outside": {"url": "https://hooks.example.com"}}
        hooks = [{"name": name, "clientConfig": client, "rules": [RULE]} for name, client in backends.items()]
        cluster.add(kinds.VALIDATING_WEBHOOKS, "guard", top={"webhooks": hooks})

        assert self.exempted(cluster, bucket)["webhooks"] == ["also-dead", "dead"]
        assert "delete-webhook" not in offers(cluster, bucket)

    def test_an_exemption_changes_the_diagnosis_only_of_its_object(self, cluster, bucket):
        condition = {"name": f"{MANAGED}1", "expression": expression("UPDATE", "", [bucket.uid])}
        webhook(cluster, matchConditions=[condition])

        assert "webhook-unreachable" not in cluster.codes(bucket)
        assert cluster.codes(cluster.bucket("other")) == ["webhook-unreachable"]

    def test_it_is_not_offered_without_match_conditions(self, cluster, bucket):
        webhook(cluster)
        del cluster.served[kinds.POLICY]

        assert offers(cluster, bucket).keys() == {"manual", "delete-webhook", "remove-finalizer"}

    def test_neither_is_offered_against_a_deliberate_denial(self, cluster, bucket):
        webhook(cluster)
        revive(cluster)
        cluster.answer = DryRun(403, 'admission webhook "guard.example.com" denied the request: no')

        assert cluster.codes(bucket) == ["admission-denied"]
        assert offers(cluster, bucket).keys() == {"manual", "remove-finalizer"}


class TestPods:
    def pod(self, cluster, ready, overdue, **spec):
        cluster.add(kinds.NODE, "a", spec=spec, status={"conditions": [{"type": "Ready", "status": ready}]})
        return cluster.add(
            kinds.POD, "web", "shop", spec={"nodeName": "a"}, deletion_timestamp=NOW - overdue, grace_seconds=30
        )

    def test_a_taint_needs_the_word_that_the_node_is_off_and_leaves_a_follow_up(self, cluster):
        taint = offers(cluster, self.pod(cluster, "Unknown", timedelta(hours=1)))["taint-node"]

        assert (taint.recommended, taint.risk, taint.attest) == (False, "high", "Node `a` is switched off.")
        assert "out-of-service-" in taint.follow_up

    @pytest.mark.parametrize(("version", "offered"), [("v1.25.16-gke.1", False), ("v1.26.0", True)])
    def test_a_taint_is_offered_only_where_kubernetes_acts_on_it(self, cluster, version, offered):
        cluster.version = lambda: version
        found = offers(cluster, self.pod(cluster, "Unknown", timedelta(hours=1)))

        assert ("taint-node" in found, "taint" in found["manual"].consequence) == (offered, offered)

    def test_a_node_is_not_tainted_twice(self, cluster):
        pod = self.pod(cluster, "Unknown", timedelta(hours=1), taints=[{"key": "node.kubernetes.io/out-of-service"}])

        assert "taint-node" not in offers(cluster, pod)

    def test_on_a_ready_node_force_is_offered_only_after_the_threshold_and_never_recommended(self, cluster):
        pod = self.pod(cluster, "True", timedelta(minutes=4))
        assert not offers(cluster, pod)

        found = offers(cluster, cluster.delete(pod))
        assert {action: remedy.recommended for action, remedy in found.items()} == {
            "manual": True,
            "force-delete-pod": False,
        }


def manifests(remedy):
    (line,) = (line for line in remedy.command.splitlines() if line.startswith("printf"))
    return list(yaml.safe_load_all("\n".join(shlex.split(line)[2:-2])))


def test_a_lost_role_and_binding_are_handed_over_as_they_were(cluster):
    cluster.operator()
    cluster.rights = False
    for kind in (kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING):
        cluster.remove(cluster.records(kind)[0])

    role, binding = manifests(cluster.diagnose(cluster.bucket()).remedies[0])

    assert role["rules"] == [{"apiGroups": [BUCKET.group], "resources": ["buckets"], "verbs": ["update", "watch"]}]
    assert binding["subjects"] == [{"kind": "ServiceAccount", "name": "storage", "namespace": "operators"}]


def test_a_lost_wildcard_role_is_not_handed_back(cluster):
    cluster.operator()
    cluster.rights = False
    cluster.change(cluster.records(kinds.CLUSTER_ROLE)[0], detail=Role((PolicyRule(("*",), ("*",), ("*",)),)))
    cluster.remove(cluster.records(kinds.CLUSTER_ROLE_BINDING)[0])

    assert "printf" not in repr(cluster.diagnose(cluster.bucket()).remedies)


def test_a_removed_workload_is_handed_over_with_its_chart_and_what_history_lacks(cluster):
    cluster.remove(cluster.operator(ready=False, labels={"helm.sh/chart": "storage-operator-1.2.3_build.4"}))

    advice = cluster.diagnose(cluster.bucket()).remedies[0]

    assert manifests(advice)[0]["spec"]["template"]["spec"]["containers"][0]["image"] == "image:1"
    assert "chart `storage-operator` version `1.2.3+build.4`" in advice.consequence
    assert "no arguments, environment" in advice.consequence
    assert DRY_RUN_NOTE in advice.command


def test_a_policy_s_evidence_names_only_the_label_that_it_matches_by(cluster):
    cluster.operator()
    policy(cluster, objectSelector={"matchExpressions": [{"key": "tier", "operator": "Exists"}]})

    (cause,) = cluster.diagnose(cluster.bucket(labels={"tier": "gold", "app": "shop"})).causes

    assert "Its objectSelector matches because Bucket `main` is labelled `tier=gold`." in [
        piece.text for piece in cause.evidence
    ]
