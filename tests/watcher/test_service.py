"""The watcher on a real control plane that is in good health."""

import base64
import json
import logging
import threading

import pytest
from django.apps import apps

from dashboard.sandbox import builders as p
from dashboard.sandbox.kube import Ref
from dashboard.sandbox.process import free_port
from limbo.diagnosis.core.dependencies import ObjectChange
from limbo.kube import listwatch
from tests.support import unique, until
from tests.watcher.harness import (
    Running,
    buried,
    cluster,
    coverage,
    covered,
    fresh,
    item,
    stored,
    target,
    timeline,
    tombstone,
)
from watcher.models import Cluster, Coverage, Event, Item, Tombstone
from watcher.service import Target
from watcher.store import revisions
from watcher.watch import reflector, supervisor

pytestmark = pytest.mark.django_db(transaction=True)

HOLD = "example.com/hold"


@pytest.fixture
def watcher(plane):
    with Running(target(plane.kubeconfig)) as running:
        fresh()
        yield running


@pytest.fixture(scope="module")
def space(stage):
    return p.namespace(stage, unique("watched")).name


def config_map(space):
    return Ref("v1", "ConfigMap", unique("map"), space)


def kind_with(stage, space, *metas):
    """A new kind, and one object of it for each piece of metadata."""
    kind = p.crd(stage, f"{unique()}.example.com/v1", "Widget")
    return kind, [stage.admin.create(p.one(kind, f"w{n}", space), meta) for n, meta in enumerate(metas)]


@pytest.mark.postgres
def test_everything_is_stored_by_the_time_that_the_cluster_is_fresh(plane, space, monkeypatch):
    monkeypatch.setattr(listwatch, "PAGE", 7)
    maps = [plane.admin.create(config_map(space)) for _ in range(20)]

    with Running(target(plane.kubeconfig, exclude=("secrets", "*.batch"))):
        row = fresh()
        states = dict(Coverage.objects.values_list("name", "state"))

        assert all(map(item, maps))
    assert (row.server, row.version[:3], abs(row.clock_offset) < 1) == (plane.url, "v1.", True)
    assert {states[name] for name in ("pods", "namespaces", "deployments.apps")} == {"watching"}
    assert {states[name] for name in ("secrets", "jobs.batch")} == {"excluded"}
    assert {states[name] for name in ("events", "leases.coordination.k8s.io", "componentstatuses")} == {"unfollowed"}
    assert not Coverage.objects.filter(served_as=None).exclude(kind="").exists()
    assert not Item.objects.filter(kind__in=["Secret", "Lease", "Event"]).exists()
    assert not cluster().fresh


@pytest.mark.postgres
def test_a_deletion_is_followed_from_the_finalizers_arrival_to_its_end(watcher, plane, space):
    ref = config_map(space)
    obj = plane.admin.create(ref, {"labels": {"app": "web"}})
    plane.admin.acting_as("keeper").merge(ref, {"metadata": {"finalizers": [HOLD, "example.com/last"]}})
    plane.admin.delete(ref)
    plane.admin.strip(ref, HOLD)
    plane.admin.strip(ref, "example.com/last")

    gone = buried(obj).gone
    assert timeline(obj) == [
        f"added {HOLD}",
        "added example.com/last",
        "requested",
        f"released {HOLD}",
        "released example.com/last",
        "gone",
    ]
    assert (gone.witnessed, gone.held, gone.record.labels) == (True, (HOLD, "example.com/last"), {"app": "web"})
    assert gone.record.managers == {"example.com/last": "keeper"}


def test_what_is_not_stored_still_moves_a_stamp(watcher, plane, space):
    ref = Ref("v1", "PodTemplate", unique(), space)
    obj = plane.admin.create(ref, template={"spec": {"containers": [{"name": "app", "image": "example.com/app"}]}})
    row = stored(obj)
    before = until("watch of warnings", lambda: (stamps := cluster().stamps).get("Event") and stamps)
    Item.objects.filter(pk=row.pk).update(mark="untouched")

    plane.admin.merge(ref, {"template": {"spec": {"hostname": "other"}}})
    p.warn(plane.admin, obj, "DeleteFailed", "no")

    until("stamps", lambda: all(cluster().stamps[kind] != before[kind] for kind in ("PodTemplate", "Event")))
    assert item(obj).mark == "untouched"
    changed = revisions.between(row.cluster_id, before, cluster().stamps)
    assert ObjectChange(row.uid, space, ref.name) in set(changed["PodTemplate"]) & set(changed["Event"])


def test_a_restart_reconciles_what_changed_meanwhile_and_changes_every_stamp(plane, space):
    went, asked = config_map(space), config_map(space)
    objects = [plane.admin.create(went), plane.admin.create(asked, {"finalizers": [HOLD]})]
    with Running(target(plane.kubeconfig)):
        before = fresh().stamps
    for ref in (went, asked):
        plane.admin.delete(ref)

    with Running(target(plane.kubeconfig)):
        stamps = fresh().stamps

        assert (tombstone(objects[0]).witnessed, item(objects[1]).deleting) == (False, True)
    assert not Event.objects.get(uid=objects[1]["metadata"]["uid"]).witnessed
    assert not before.items() & stamps.items()
    plane.admin.strip(asked, HOLD)


def test_a_watch_that_runs_out_is_resumed_without_a_list_or_a_gap(plane, space, monkeypatch):
    lists, watches = [], []
    real_list, real_watch = listwatch.list_pages, listwatch.watch
    monkeypatch.setattr(listwatch, "WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(listwatch, "list_pages", lambda s, r, *a, **k: lists.append(r.name) or real_list(s, r, *a, **k))
    monkeypatch.setattr(listwatch, "watch", lambda s, r, *a, **k: watches.append(r.name) or real_watch(s, r, *a, **k))
    objects = []

    def churn():
        objects.append(plane.admin.create(ref := config_map(space)))
        plane.admin.delete(ref)
        return watches.count("configmaps") > 3

    with Running(target(plane.kubeconfig, exclude=("*.*",))):
        fresh()
        listed = lists.count("configmaps")
        until("resumed watches", churn)

        assert all(buried(obj).witnessed for obj in objects)
        assert lists.count("configmaps") == listed


@pytest.mark.postgres
def test_a_secrets_values_reach_neither_the_database_nor_the_log(plane, space, caplog):
    caplog.set_level(logging.DEBUG)
    value = unique("hunter")
    encoded = base64.b64encode(value.encode()).decode()
    copies = dict.fromkeys(
        ["kubectl.kubernetes.io/last-applied-configuration", "kapp.k14s.io/original"],
        json.dumps({"data": {"password": encoded}, "stringData": {"password": value}}),
    )
    refs = [Ref("v1", "Secret", unique(), space) for _ in range(3)]
    listed = plane.admin.create(refs[0], {"annotations": copies}, data={"password": encoded})
    with Running(target(plane.kubeconfig)):
        fresh()
        watched, deleted = (
            plane.admin.create(r, {"annotations": copies}, data={"password": encoded}) for r in refs[1:]
        )
        plane.admin.delete(refs[2])
        assert all([stored(listed), stored(watched), buried(deleted)])

    everything = caplog.text + str([list(m.objects.values()) for m in apps.get_app_config("watcher").get_models()])
    assert refs[2].name in everything
    assert [text for text in (value, encoded, plane.admin.token) if text in everything] == []


def test_a_new_kind_is_followed_at_once_and_deleting_it_leaves_only_history(watcher, stage, space):
    kind, (brief, held, *plain) = kind_with(stage, space, {}, {"finalizers": [HOLD]}, *[{}] * 20)
    name = p.crd_of(kind).name
    covered(name, "watching")
    stage.admin.delete(Ref.of(brief))
    assert buried(brief).witnessed

    stage.admin.delete(p.crd_of(kind))
    until("request", lambda: item(held).deleting)
    stage.admin.strip(Ref.of(held), HOLD)

    until("end of the kind", lambda: not coverage(name))
    assert all(tombstone(obj).witnessed for obj in (held, *plain))
    assert not Item.objects.filter(group=kind.group).exists()


def test_the_objects_of_a_force_deleted_kind_are_out_of_sight_until_it_returns(watcher, stage, space):
    kind, (held,) = kind_with(stage, space, {"finalizers": [HOLD]})
    definition = p.crd_of(kind)
    stored(held)
    stage.admin.delete(definition)
    until("request", lambda: item(held).deleting)
    until("forcing", lambda: stage.admin.strip(definition, "customresourcecleanup.apiextensions.k8s.io"))

    assert covered(definition.name, "unserved").blind_spot.kind == "Widget"
    assert item(held)
    assert not tombstone(held)

    p.crd(stage, kind.api_version, kind.kind)
    covered(definition.name, "watching")
    stage.admin.strip(Ref.of(held), HOLD)
    assert buried(held).witnessed


def test_kinds_that_went_while_nobody_watched_are_told_apart(plane, stage, space):
    (deleted, (went,)), (hidden, (kept,)) = (kind_with(stage, space, {}) for _ in range(2))
    with Running(target(plane.kubeconfig)):
        fresh()
    stage.admin.delete(p.crd_of(deleted))
    unserve = [{"op": "replace", "path": "/spec/versions/0/served", "value": False}]
    stage.admin.call("PATCH", p.crd_of(hidden).path, unserve, "application/json-patch+json")
    p.gone(stage, p.crd_of(deleted), Ref.of(kept))

    with Running(target(plane.kubeconfig)):
        fresh()

        assert (coverage(p.crd_of(deleted).name), tombstone(went).witnessed) == (None, False)
        assert (coverage(p.crd_of(hidden).name).state, item(kept).name) == ("unserved", "w0")
    stage.admin.delete(p.crd_of(hidden))


def test_with_few_rights_the_rest_is_blind_until_it_is_granted(plane, stage, space, tmp_path, monkeypatch):
    monkeypatch.setattr(reflector, "POLL_EVERY", 0.5)
    monkeypatch.setattr(supervisor, "RBAC_DELAY", 0.5)
    name, ref = unique("reader"), config_map(space)
    rules = [
        {"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["*"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]},
    ]
    kubeconfig = plane.write_kubeconfig(tmp_path / "config", p.account(stage, name, rules))
    obj = plane.admin.create(ref)

    with Running(target(kubeconfig)):
        fresh()
        assert (coverage("pods").state, coverage("events").state) == ("forbidden", "unfollowed")
        assert 'cannot list resource "pods"' in coverage("pods").reason
        assert "cannot be watched" in covered("configmaps", "watching").reason

        stored(obj)
        plane.admin.delete(ref)
        assert not buried(obj).witnessed

        rules.append({"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]})
        plane.admin.merge(Ref("rbac.authorization.k8s.io/v1", "ClusterRole", name), {"rules": rules})
        assert covered("pods", "watching").reason == ""


def test_an_expired_token_makes_the_cluster_stale_until_its_file_has_a_new_one(plane, stage, tmp_path):
    everything, name = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]}], unique("reader")
    token_file = tmp_path / "token"
    token_file.write_text("expired")
    kubeconfig = plane.write_kubeconfig(tmp_path / "config", {"tokenFile": str(token_file)})

    with Running(target(kubeconfig)):
        assert "rejected the credentials" in until("error", lambda: cluster().error)
        token_file.write_text(p.account(stage, name, everything))

        assert fresh().error == ""


def test_a_client_certificate_is_presented(plane, tmp_path):
    pair = (base64.b64encode(pem).decode() for pem in plane.client_certificate("admin", ["system:masters"]))
    user = dict(zip(("client-certificate-data", "client-key-data"), pair, strict=True))

    with Running(target(plane.write_kubeconfig(tmp_path / "config", user))):
        fresh()
        assert coverage("secrets").state == "watching"


def test_clusters_that_are_dead_slow_or_misconfigured_say_why_and_hold_up_no_other(plane, tmp_path):
    dead = plane.write_kubeconfig(tmp_path / "dead", "token")
    dead.write_text(dead.read_text().replace(plane.url, f"https://127.0.0.1:{free_port()}"))
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "false", "interactiveMode": "Never"}
    failing = plane.write_kubeconfig(tmp_path / "plugin", {"exec": plugin})
    done = threading.Event()
    slow = [Target(f"slow-{n}", done.wait) for n in range(10)]
    broken = [target(dead, "dead"), target(failing, "plugin"), target(tmp_path / "missing", "missing")]

    with Running(*slow, *broken, target(plane.kubeconfig, "well")):
        fresh("well")
        errors = {each.name: until("error", lambda name=each.name: cluster(name).error) for each in broken}

        assert [row.name for row in Cluster.objects.all() if row.fresh] == ["well"]
    done.set()
    assert "connection refused" in errors["dead"]
    assert "false" in errors["plugin"]
    assert "missing" in errors["missing"]


@pytest.mark.postgres
def test_two_watchers_share_the_clusters_and_one_takes_over_from_the_other(plane, space):
    targets = [target(plane.kubeconfig, name) for name in ("east", "west")]

    def holders():
        return {row.holder if row.fresh else None for row in map(cluster, ("east", "west"))}

    with Running(*targets):
        until("both", lambda: None not in holders())
        with Running(*targets):
            until("sharing", lambda: len(holders() - {None}) == 2)
        until("takeover", lambda: None not in holders() and len(holders()) == 1)
        obj = plane.admin.create(ref := config_map(space))
        plane.admin.delete(ref)

        until("tombstones", lambda: Tombstone.objects.filter(uid=obj["metadata"]["uid"], witnessed=True).count() == 2)
