"""What must hold on any cluster at all."""

import random
from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from limbo import kinds
from limbo.diagnosis.core.causes import LEFTOVERS, CauseCode
from limbo.diagnosis.core.dependencies import OTHER_DELETIONS, ObjectChange
from limbo.diagnosis.integrations.delivery.kapp import KAPP_IDENTITY
from limbo.records import KAPP_APP, SDK_OWNER, SDK_OWNER_KIND, OwnerReference
from tests.diagnosis.fake import BUCKET, CLEANUP, NOW, FakeCluster, ago, owner_link

KINDS = (BUCKET, kinds.CONFIG_MAP, kinds.POD, kinds.PVC, kinds.CLUSTER_ROLE)
FINALIZERS = ("foregroundDeletion", "foregroundDeletion", "orphan", CLEANUP, "kubernetes.io/pvc-protection", "x.io/y")
HIDEABLE = (
    *KINDS,
    kinds.NAMESPACE,
    kinds.DEPLOYMENT,
    kinds.CLUSTER_ROLE_BINDING,
    kinds.CRD,
    kinds.NODE,
    kinds.SERVICE_ACCOUNT,
)
ABSENCES = {
    *LEFTOVERS,
    CauseCode.NAMESPACE_GONE,
    CauseCode.CONTROLLER_GONE,
    CauseCode.SELF_DEADLOCK,
    CauseCode.NODE_LOST,
    CauseCode.CONTROLLER_DOWN,
    CauseCode.CONTROLLER_FORBIDDEN,
}

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
seeds = st.integers(0, 2**32)


def marks(dice):
    return dice.choice(
        [
            {},
            {},
            {"annotations": {SDK_OWNER: f"a/o{dice.randrange(12)}", SDK_OWNER_KIND: str(BUCKET)}},
            {"labels": {KAPP_APP: "1"}},
            {"labels": {KAPP_APP: "1"}, "annotations": {KAPP_IDENTITY: "x"}},
        ]
    )


def world(seed):
    """Owner references are random, so there are cycles, self-owners and references across scopes."""
    dice, cluster = random.Random(seed), FakeCluster()
    cluster.add(kinds.NODE, "n", status={"conditions": [{"type": "Ready", "status": dice.choice(["True", "Unknown"])}]})
    workload = cluster.operator(
        home=dice.choice(["a", "operators"]), ready=dice.random() < 0.5, replicas=dice.randrange(2)
    )
    objects = []
    for n in range(dice.randrange(1, 13)):
        kind = dice.choice(KINDS)
        spec = {
            "nodeName": "n",
            "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": f"o{dice.randrange(12)}"}}],
        }
        home = None if kind == kinds.CLUSTER_ROLE else dice.choice("ab")
        born = dice.choice([ago(days=1), ago(days=1), ago(seconds=30)])
        objects.append(cluster.add(kind, f"o{n}", home, spec=spec, created=born, **marks(dice)))
    links = [*map(owner_link, objects), OwnerReference("ghosts.example.com/v1", "Ghost", "boo", "uid-ghost")]
    for record in objects:
        cluster.change(record, owners=tuple(dict.fromkeys(dice.choices(links, k=dice.randrange(3)))))
        if dice.random() < 0.6:
            held = tuple(dict.fromkeys(dice.choices(FINALIZERS, k=dice.randrange(3))))
            grace = dice.choice([0, 30]) if record.group_kind == kinds.POD else 0
            when = (
                NOW + timedelta(seconds=20)
                if grace and dice.random() < 0.5
                else dice.choice([ago(hours=1), ago(seconds=9)])
            )
            cluster.delete(record, when, finalizers=held, grace_seconds=grace)
    for space in cluster.records(kinds.NAMESPACE):
        if space.name in "ab" and dice.random() < 0.4:
            cluster.delete(space)
    for record in (workload, *objects, *cluster.records(kinds.NAMESPACE, name="b")):
        if dice.random() < 0.2:
            cluster.remove(record, remembered=dice.random() < 0.7)
    return cluster


@seeded
@given(seeds)
def test_diagnosis_ends_and_every_flagged_finding_has_a_cause_on_its_chain_and_one_usable_remedy(seed):
    cluster = world(seed)
    findings = cluster.engine().diagnose_all()
    assert {it.uid for it in cluster.deleting()} <= {it.object.uid for it in findings}
    for found in (it for it in findings if it.state != "deleting"):
        reached = {found.object, *(edge.target for edge in found.chain)}
        assert found.causes
        assert all(cause.at in reached and cause.evidence for cause in found.causes)
        assert [it.refused for it in found.remedies if it.recommended] == [None]
        removable = (it for it in found.remedies if it.action == "remove-finalizer" and not it.refused)
        for removal in removable:
            if removal.finalizer == "kubernetes.io/pvc-protection":
                assert (removal.cause, removal.object.group_kind != kinds.PVC) == ("finalizer-unhandled", True)
            else:
                assert (removal.finalizer in (CLEANUP, "x.io/y"), removal.risk) == (True, "high")


@seeded
@given(seeds, st.randoms(use_true_random=False))
def test_the_order_in_which_things_arrive_or_are_diagnosed_changes_nothing(seed, dice):
    cluster = world(seed)
    expected = {it.object.uid: it for it in cluster.engine().diagnose_all()}
    cluster.live = dict(dice.sample(list(cluster.live.items()), len(cluster.live)))
    cluster.whole = dict(dice.sample(list(cluster.whole.items()), len(cluster.whole)))
    dice.shuffle(cluster.past)
    engine = cluster.engine()
    assert {uid: found for uid, it in cluster.live.items() if (found := engine.diagnose(it))} == expected


def absences(cluster):
    findings = cluster.engine().diagnose_all()
    return {
        (cause.at.uid, cause.code)
        for it in findings
        for cause in it.causes
        if cause.code in ABSENCES and cause.at == it.object
    }


def removable(cluster):
    return {
        it.id
        for found in cluster.engine().diagnose_all()
        for it in found.remedies
        if it.action == "remove-finalizer" and not it.refused
    }


@seeded
@given(seeds, st.sets(st.sampled_from(HIDEABLE), min_size=1, max_size=3))
def test_hiding_kinds_never_makes_it_claim_that_something_is_absent(seed, hidden):
    cluster = world(seed)
    claimed = absences(cluster)
    cluster.hidden = hidden
    # That a controller is gone is still true when what would show a deadlock is hidden.
    truths = claimed | {(uid, CauseCode.CONTROLLER_GONE) for uid, code in claimed if code is CauseCode.SELF_DEADLOCK}
    # So is that it is down, when its namespace's deletion is.
    truths |= {
        (uid, CauseCode.CONTROLLER_DOWN)
        for uid, code in truths
        if code is CauseCode.CONTROLLER_GONE and kinds.NAMESPACE in hidden
    }
    assert absences(cluster) <= truths


@seeded
@given(
    seeds,
    st.sets(st.sampled_from((*kinds.WORKLOADS, kinds.POD, *kinds.ROLES, *kinds.BINDINGS)), min_size=1, max_size=3),
)
def test_hiding_a_controller_never_lifts_the_refusal_to_remove_its_finalizer(seed, hidden):
    cluster = world(seed)
    before = removable(cluster)
    cluster.hidden = hidden
    assert removable(cluster) <= before


def without_effects(found):
    """Drop what the remedies say about other deletions, which the reconciler updates separately."""
    return found and replace(found, remedies=frozenset((one.id, one.refused) for one in found.remedies))


@seeded
@given(seeds, st.integers(0, 50), st.sampled_from([0, 25, 400]))
def test_an_engine_that_is_told_what_changed_agrees_with_a_new_one(seed, pick, seconds):
    cluster = world(seed)
    engine = cluster.engine()
    before = {uid: engine.diagnose_with_dependencies(it) for uid, it in cluster.live.items()}
    victim = list(cluster.live.values())[pick % len(cluster.live)]
    cluster.remove(victim, NOW) if pick % 2 else cluster.delete(victim, NOW)
    cluster.now += timedelta(seconds=seconds)
    changed = set(ObjectChange.between(victim, cluster.live.get(victim.uid)).keys(str(victim.group_kind)))
    fresh = cluster.engine()
    engine.context.advance(cluster, {*changed, OTHER_DELETIONS})
    for uid, record in cluster.live.items():
        found, dependencies = before[uid]
        assert engine.diagnose(record) == fresh.diagnose(record)
        if changed.isdisjoint(dependencies.reads) and not (
            dependencies.requeue_at and dependencies.requeue_at <= cluster.now
        ):
            assert without_effects(found) == without_effects(fresh.diagnose(record))
