"""`limbo fix` with a kubeconfig, and the commands with --server, on a real control plane."""

import json
import re
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from dashboard.sandbox import builders as build
from dashboard.sandbox.kube import Ref
from limbo.cli.connection import Connection
from limbo.cli.fixing.local import LocalFixer
from limbo.config.errors import UsageError
from tests.cli import running
from tests.remediation.harness import FINALIZER, held
from tests.rescue.test_command import deployment, policy, volume_and_claim
from tests.support import unique, until
from tests.support.server import Limbo

STRIP = ("--action=remove-finalizer", "--reason=its controller was retired", "--yes")


@pytest.fixture(scope="module")
def server(plane):
    with Limbo(plane, "--remediation") as limbo:
        yield limbo


@pytest.fixture(scope="module")
def space(stage):
    return build.namespace(stage, unique("fix")).name


@pytest.fixture(scope="module")
def supply(stage, space, server):
    """Stuck ConfigMaps, one for each test that changes one."""
    refs = [held(stage, space) for _ in range(4)]
    server.finding(refs[-1])
    return refs


@pytest.fixture
def direct(plane, tmp_path):
    def run(*words):
        saving = [f"--save={tmp_path}"] if words[0] == "fix" else []
        return running.limbo(plane.kubeconfig, *words, "--stuck-after=2s", *saving)

    return run


@pytest.fixture
def remote(server, tmp_path):
    def run(*words, user="asker"):
        token = server.token("operator", user)
        return running.limbo(tmp_path / "no-kubeconfig", *words, LIMBO_SERVER=server.url, LIMBO_TOKEN=token)

    return run


def named(ref):
    return f"cm/{ref.name}", f"--namespace={ref.namespace}"


def test_a_fix_leaves_a_private_backup_and_an_event(stage, supply, direct):
    ref = supply.pop()

    done = direct("fix", *named(ref), *STRIP, f"--confirm={ref.name}", "--wait", "-ojson")

    result = json.loads(done.stdout)
    assert (done.returncode, result["result"], stage.admin.get(ref)) == (0, "deleted", None), done.stderr
    assert f"PATCH /api/v1/namespaces/{ref.namespace}/configmaps/{ref.name}" in done.stderr
    backup = Path(result["steps"][0]["backup"])
    assert yaml.safe_load(backup.read_text())["data"] == {"colour": "green"}
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    [event] = stage.admin.items(Ref("v1", "Event", "", ref.namespace), fieldSelector=f"involvedObject.name={ref.name}")
    assert re.fullmatch(r"limbo fix, run by (?!context).*Reason: its controller was retired", event["message"])
    assert direct("fix", *named(ref)).returncode == 0


@pytest.mark.parametrize("change", ["finalizer", "folder"])
def test_nothing_is_written_if_the_object_changed_after_the_question_or_there_is_no_backup(
    plane, stage, space, server, tmp_path, change
):
    ref = held(stage, space, finalizers=(FINALIZER, "example.org/other"))
    server.finding(ref)
    connection = Connection(space, str(plane.kubeconfig), stuck_after="1s")
    fixer = LocalFixer(connection, [f"cm/{ref.name}"], tmp_path / "backups")
    diagnosis = fixer.explain().diagnosis
    shown = fixer.preview(diagnosis, next(offer for offer in diagnosis.remedies if offer.finalizer == FINALIZER))
    assert not shown.failure

    if change == "finalizer":
        stage.admin.strip(ref, "example.org/other")
        assert "finalizers changed after the preview" in fixer.apply(shown, "why").detail
    else:
        (tmp_path / "backups").touch()
        with pytest.raises(UsageError, match="backup cannot be saved"):
            fixer.apply(shown, "why")

    assert FINALIZER in stage.admin.get(ref)["metadata"]["finalizers"]


def test_a_protected_namespace_needs_a_server(stage, supply, direct, tmp_path):
    ref = supply[0]
    (tmp_path / "limbo.yaml").write_text(f"remediation: {{protected_namespaces: [{ref.namespace}]}}")

    done = direct("fix", *named(ref), *STRIP, f"--confirm={ref.name}", f"--config={tmp_path / 'limbo.yaml'}")

    assert done.returncode == 1
    assert "is protected" in done.stdout
    assert stage.admin.get(ref)


def test_an_exemption_is_taken_off_by_its_own_run_or_by_the_next(plane, stage, direct, tmp_path):
    space = build.namespace(stage, unique("hooked")).name
    ref, other = held(stage, space), held(stage, space)
    config = Ref("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", space)
    hook = {
        "name": "check.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": space, "name": "uninstalled"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]}],
    }
    stage.admin.create(config, webhooks=[hook])
    fixer = LocalFixer(Connection(space, str(plane.kubeconfig), stuck_after="1s"), [f"cm/{ref.name}"], tmp_path)

    def conditions():
        return stage.admin.get(config)["webhooks"][0].get("matchConditions")

    def exempted(run=fixer):
        """Return False if it is not offered yet, or if a guard refuses because the new diagnosis is still changing."""
        found = run.explain().diagnosis
        offer = next((offer for offer in found.remedies if offer.action == "exempt-from-webhook"), None)
        return bool(offer) and run.apply(run.preview(found, offer), "why").state == "applied"

    try:
        until("the exemption", exempted)  # and then this run is killed
        [(name, terms)] = stage.admin.get(config)["metadata"]["annotations"].items()
        expired = json.dumps(json.loads(terms) | {"expires": "2020-01-01T00:00:00Z"})
        stage.admin.merge(config, {"metadata": {"annotations": {name: expired}}})
        assert "no longer needed" in direct("fix", f"ns/{space}").stderr
        assert conditions()

        # The finalizer has no controller, so this exemption cannot finish the deletion.
        words = ("--action=exempt-from-webhook", f"--confirm={space}", "--reason=why", "--yes", "--timeout=1s")
        done = direct("fix", *named(ref), *words)

        assert (done.returncode, done.stderr.count("was taken back"), conditions()) == (1, 2, None), done.stderr
        assert "The write was made" in done.stdout

        until("the exemption", exempted)
        target = [f"cm/{other.name}"]
        second = LocalFixer(Connection(space, str(plane.kubeconfig), stuck_after="1s"), target, tmp_path)
        until("the exemption", lambda: exempted(second))
        assert (fixer.finish(), len(conditions())) == ([], 1), "a run leaves another run's exemption in place"
    finally:
        stage.admin.delete(config)


def test_a_server_gives_the_same_output_and_exit_codes(supply, space, server, direct, remote, tmp_path):
    def comparable(done):
        text = re.sub(r"Terminating for .*|\([^()]* ago\)|--server \S+ ", "", done.stdout)
        return done.returncode, text, done.stderr.partition("error: ")[2]

    (tmp_path / "space.yaml").write_text(f"{{apiVersion: v1, kind: Namespace, metadata: {{name: {space}}}}}")
    questions = [
        ("explain", *named(supply[0])),
        ("explain", f"ns/{space}"),
        ("explain", "cm/zzzzzzzz", "-n", space),
        ("scan", "-n", space),
        ("preflight", "-f", str(tmp_path / "space.yaml")),
    ]
    server.token("operator", "asker")
    with ThreadPoolExecutor(2) as pool:
        local_answers, answers = pool.map(
            lambda run: [comparable(run(*words)) for words in questions], (direct, remote)
        )

    assert answers == local_answers
    assert [answer[0] for answer in answers] == [1, 0, 2, 1, 1]
    assert json.loads(remote("scan", "--risks", "-ojson").stdout)["risks_unchecked"]


def test_a_fix_through_a_server_waits_for_a_second_person(stage, supply, server, remote):
    ref = supply.pop()
    with ThreadPoolExecutor(1) as pool:
        fixing = pool.submit(remote, "fix", *named(ref), *STRIP, f"--confirm={ref.name}", "--wait", "--timeout=90s")
        waiting = until("plan", lambda: fixing.done() or server.items("/plans", state="needs-approval"), 90)
        assert not fixing.done(), fixing.result()
        link = f"{server.url}/plans/{waiting[0]['id']}"

        own, unasked = remote("approve", link, "--yes"), remote("approve", link, user="approver")
        assert (own.returncode, unasked.returncode, bool(stage.admin.get(ref))) == (1, 2, True), own.stderr
        approved = remote("approve", str(waiting[0]["id"]), "--yes", user="approver")

    done = fixing.result()
    assert (approved.returncode, done.returncode, stage.admin.get(ref)) == (0, 0, None), done.stderr
    assert all(words in approved.stdout for words in ("its controller was retired", "PATCH /api/v1/", "asker"))
    assert link in done.stderr
    assert "approver approved it" in done.stdout


def test_a_rescue_through_a_server_keeps_the_volume_with_a_plan(stage, server, remote, tmp_path):
    volume, claim = volume_and_claim(stage, build.namespace(stage, unique("rescue")).name)
    deployment(stage, claim)
    stage.admin.delete(claim)
    server.finding(claim, "in-use")

    done = remote("rescue", "pvc/data", "-n", claim.namespace, "--yes", f"--save={tmp_path / 'saved'}")

    assert (done.returncode, policy(stage, volume)) == (0, "Retain"), done.stdout + done.stderr
    assert "kubectl apply" in done.stdout
    assert [plan["action"] for plan in server.items("/plans")].count("keep-data") == 1


def test_a_declined_plan_ends_the_wait(stage, supply, server, remote):
    ref = supply.pop()
    with ThreadPoolExecutor(1) as pool:
        fixing = pool.submit(remote, "fix", *named(ref), *STRIP, f"--confirm={ref.name}", "--timeout=90s")
        [plan] = until("plan", lambda: server.items("/plans", state="needs-approval"), 90)
        server.post(f"/plans/{plan['id']}/cancel", {"reason": "not today"})

    assert (fixing.result().returncode, bool(stage.admin.get(ref))) == (1, True)
    assert "not today" in fixing.result().stdout
