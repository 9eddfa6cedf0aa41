import json
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

from dashboard.sandbox import builders
from dashboard.sandbox.kube import Ref
from dashboard.sandbox.process import free_port
from limbo.cli.main import build
from tests.support import unique, until
from tests.support.server import environment


def rule(verbs, groups="*", resources="*"):
    return {"verbs": verbs.split(), "apiGroups": groups.split(" "), "resources": resources.split()}


READ = rule("get list watch")
REVIEW = rule("create", "authorization.k8s.io", "subjectaccessreviews")
HOOKS = "alerts:\n  receivers:\n  - {name: a, type: webhook, url: 'http://127.0.0.1/a'}\n"


@pytest.fixture
def check(tmp_path):
    """Runs `limbo check` with a config file of this text. No kubeconfig but those named can be found."""

    def check(*arguments, config=None):
        if config is not None:
            (tmp_path / "limbo.yaml").write_text(config)
            arguments += ("--config", tmp_path / "limbo.yaml")
        env = {"KUBECONFIG": str(tmp_path / "none"), "KUBERNETES_SERVICE_HOST": None}
        env |= dict.fromkeys(("LIMBO_CONFIG", "LIMBO_KUBECONFIG", "LIMBO_CONTEXT", "LIMBO_REMEDIATION"))
        return CliRunner().invoke(build(["check"]), ["check", *map(str, arguments)], env=env)

    return check


@pytest.fixture(scope="module")
def identity(private_plane, private_stage, tmp_path_factory):
    """The kubeconfig of a new service account. On the shared plane, other tests would cause blind spots."""

    def identity(*rules):
        name = unique("check")
        token = builders.account(private_stage, name, [*rules, rule("get", "", "limitranges")])
        mine = private_plane.admin.acting_as("check", token)
        probe = {"spec": {"resourceAttributes": {"verb": "get", "resource": "limitranges"}}}
        reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        until("the new rights", lambda: mine.call("POST", reviews, probe)["status"]["allowed"])
        return private_plane.write_kubeconfig(tmp_path_factory.mktemp("identity") / name, token)

    return identity


@pytest.fixture(scope="module")
def reader(identity):
    return identity(READ, REVIEW)


def lines(result, level):
    return "\n".join(line for line in result.stdout.splitlines() if line.startswith(f"  {level} "))


def test_a_mistake_in_the_file_is_one_line_and_exit_2(check):
    result = check(config="\nstuck-after: 5m")

    assert result.exit_code == 2
    assert result.stderr.endswith("limbo.yaml:2: stuck-after: unknown key. Did you mean 'stuck_after'?\n")
    assert len(result.output.splitlines()) == 1


def test_offline_needs_a_file_but_no_cluster(check):
    assert check("--offline", config="stuck_after: 5m").exit_code == 0
    assert check("--offline").exit_code == 2
    assert check(config="stuck_after: 5m").exit_code == 2


def test_receivers_may_be_skipped_where_their_variables_are_not_at_hand(check):
    config = HOOKS.replace("http://127.0.0.1/a", "${NOT_SET_ANYWHERE}")

    assert "NOT_SET_ANYWHERE is not set" in check("--offline", config=config).stderr
    assert check("--offline", "--skip-receivers", config=config).exit_code == 0


def test_settings_that_can_never_apply_are_warnings(check):
    routes = "  routes: [{receivers: []}, {receivers: [], clusters: b}]\n"
    result = check("--offline", config=HOOKS + routes + "thresholds: [{warning: 1m}, {warning: 2m, kinds: Pod}]")

    assert result.exit_code == 0
    for warning in ("receiver 'a'", "alerts.routes[0] matches every alert", "thresholds[0] matches every object"):
        assert warning in lines(result, "warning")


@pytest.mark.parametrize(("key", "warned"), [("u+an-api-key", True), ("a1" * 16, False)])
def test_a_malformed_pagerduty_key_is_a_warning(check, key, warned):
    result = check("--offline", config=f"alerts: {{receivers: [{{name: a, type: pagerduty, routing_key: {key}}}]}}")

    assert ("routing_key of receiver 'a'" in lines(result, "warning")) == warned
    assert key not in result.output


def test_the_command_prints_the_schema_without_loading_django():
    command = [sys.executable, "-X", "importtime", "-m", "limbo.cli", "check", "--schema"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=environment())

    assert "thresholds" in json.loads(done.stdout)["properties"]
    assert "dashboard.commands.cluster_check" in done.stderr
    assert "django" not in done.stderr


def test_a_reader_of_everything_passes(check, reader):
    result = check("--kubeconfig", reader)

    assert result.exit_code == 0, result.output
    assert f"as system:serviceaccount:default:{reader.name}." in result.stdout
    assert "Can list and watch all" in result.stdout
    assert "Can read controllers' logs" in lines(result, "ok")
    assert not lines(result, "warning")


def test_an_unsupported_kubernetes_is_a_warning(check, reader, monkeypatch):
    monkeypatch.setattr("dashboard.commands.cluster_check.OLDEST_SUPPORTED", (2, 0))

    assert "is older than 2.0" in lines(check("--kubeconfig", reader), "warning")


def test_a_missing_permission_to_read_logs_is_only_a_note(check, identity):
    result = check("--kubeconfig", identity(rule("list watch"), REVIEW))

    assert (result.exit_code, lines(result, "warning")) == (0, "")
    assert "Grant `get` on pods/log" in lines(result, "note")


def test_each_missing_right_to_read_is_a_blind_spot(check, identity):
    narrow = identity(rule("list watch", "", "pods events"), rule("list", "apps", "deployments"))

    result = check("--kubeconfig", narrow, "-v")

    assert result.exit_code == 3
    _, unlisted, unwatched, unreviewed = result.stdout.split("  blind ")
    assert " secrets," in unlisted
    assert " pods," not in unlisted
    names, allowing = unwatched.splitlines()[-2:]
    assert names.endswith(" deployments.apps")
    assert yaml.safe_load(allowing) == [rule("list watch", "apps", "deployments")]
    assert "Grant `create` on subjectaccessreviews" in unreviewed
    assert "more (-v lists them)" in check("--kubeconfig", narrow).stdout


def test_a_kind_that_is_excluded_needs_no_right(check, identity):
    kubeconfig = identity(rule("list watch", ""), REVIEW)

    result = check("--kubeconfig", kubeconfig, config="exclude: ['*.*']")

    assert result.exit_code == 0, result.output
    assert "Excluded by the config file" in result.stdout


def test_credentials_that_can_list_nothing_are_an_error(check, identity):
    result = check("--kubeconfig", identity())
    assert (result.exit_code, "Forbidden to list" in lines(result, "error")) == (2, True)


def test_one_bad_cluster_does_not_hide_the_others(check, reader, private_plane, tmp_path):
    private_plane.write_kubeconfig(tmp_path / "expired", "not-a-token")
    (tmp_path / "down").write_text(reader.read_text().replace(private_plane.url, f"https://127.0.0.1:{free_port()}"))
    paths = {"absent": "absent", "expired": "expired", "down": "down", "good": reader}

    result = check(config="clusters:\n" + "".join(f"- {{name: {n}, kubeconfig: {p}}}\n" for n, p in paths.items()))

    absent, expired, down, good = result.stdout.split("\nCluster ")[1:]
    assert result.exit_code == 2
    assert f"{tmp_path}/absent" in absent
    assert "rejected the credentials" in expired
    assert "Cannot reach" in down
    assert "Can list and watch all" in good
    assert "not-a-token" not in result.output


def test_remediation_with_read_only_credentials_is_an_error(check, reader):
    result = check("--kubeconfig", reader, "--remediation")
    assert (result.exit_code, "no cluster-wide write permissions" in lines(result, "error")) == (2, True)


def test_remedies_are_checked_with_the_credentials_that_would_write(check, reader, identity):
    def with_writer(path):
        return check(config=f"clusters: [{{name: a, kubeconfig: {reader}, write_kubeconfig: {path}, remediation: on}}]")

    assert "can apply every remedy" in with_writer(identity(rule("*"))).stdout
    assert "credentials for remedies do not work" in lines(with_writer("absent"), "error")
    partial = with_writer(identity(rule("patch")))
    assert partial.exit_code == 0
    assert "needs `delete`" in lines(partial, "warning")
    assert "namespaces/finalize" in partial.stdout
    assert "needs `patch`" not in partial.stdout


def test_remediation_needs_the_reader_to_get_what_it_changes(check, identity):
    result = check("--kubeconfig", identity(rule("list watch create update patch delete")), "--remediation")

    assert "Grant the reader `get`" in lines(result, "warning")
    assert len(lines(result, "warning").splitlines()) == 1


def test_impersonation_needs_no_right_to_patch_or_delete(check, reader, identity):
    config = "clusters: [{name: a, remediation: true, impersonate: true}]"
    rights = rule("impersonate", "", "users groups"), rule("create", "", "events")
    allowed = check("--kubeconfig", identity(READ, REVIEW, *rights), config=config)

    assert (allowed.exit_code, lines(allowed, "warning")) == (0, "")
    assert "Grant `impersonate`" in lines(check("--kubeconfig", reader, config=config), "warning")


def test_names_that_match_nothing_in_the_clusters_get_a_suggestion(check, reader):
    config = """
        clusters: [{name: prod}, {name: staging}]
        exclude: [deployments, secrets]
        thresholds: [{clusters: [prdo, 'stag*'], kinds: [ConfigMpa, pvc], warning: 1m}]
    """
    warnings = lines(check("--kubeconfig", reader, config=config), "warning")

    assert "'prod' and 'staging' use the same API server" in warnings
    assert "thresholds[0].clusters: 'prdo' matches nothing. Did you mean 'prod'?" in warnings
    assert "'ConfigMpa' matches nothing. Did you mean 'ConfigMap'?" in warnings
    assert "exclude: 'deployments' matches nothing. Did you mean 'deployments.apps'?" in warnings
    assert len(warnings.splitlines()) == 4


def test_a_dead_api_service_is_a_blind_spot_unless_its_group_is_excluded(check, reader, private_plane):
    admin, group = private_plane.admin, f"{unique()}.example.com"
    service = Ref("apiregistration.k8s.io/v1", "APIService", f"v1.{group}")
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    admin.create(service, spec=spec | {"service": {"name": "absent", "namespace": "default"}})
    try:
        until("the blind spot", lambda: f"Cannot discover {group}/v1" in lines(check("--kubeconfig", reader), "blind"))
        assert check("--kubeconfig", reader).exit_code == 3
        assert check("--kubeconfig", reader, config=f"exclude: ['*.{group}']").exit_code == 0
    finally:
        admin.delete(service)
        until("discovery to recover", lambda: check("--kubeconfig", reader).exit_code == 0)
