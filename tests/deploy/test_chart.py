"""Installs the chart with real Helm. The sandbox runs no containers, so the pod's command runs as a process."""

import contextlib
import json
import shlex
import subprocess
from dataclasses import dataclass

import pytest
import yaml

from dashboard.sandbox import binaries, builders, scenarios
from dashboard.sandbox.kube import Ref
from dashboard.sandbox.scenarios import apiserver, builtin, controllers
from limbo.config.load import load_config
from limbo.diagnosis.remedies.base import remedy_types
from tests.cli import running
from tests.support import image, unique, until
from tests.support.job import behind_a_stopped_operator, main_job
from tests.support.server import Limbo

pytestmark = pytest.mark.slow
CHART = image.ROOT / "deploy" / "limbo"
IMAGE = "--set=image.repository=registry.example.com/limbo"


def helm(*words, kubeconfig="/dev/null", check=True):
    command = [binaries.find(binaries.HELM) / "helm", f"--kubeconfig={kubeconfig}", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def rendered(*flags):
    return [
        document for document in yaml.safe_load_all(helm("template", "limbo", CHART, IMAGE, *flags).stdout) if document
    ]


def config_of(documents, folder):
    (folder / "limbo.yaml").write_text(next(d for d in documents if d["kind"] == "ConfigMap")["data"]["limbo.yaml"])
    return load_config(folder / "limbo.yaml")


def test_it_passes_lint():
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, IMAGE).stdout


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "Set image.repository"),
        ([IMAGE, "--set=remediation.enable=true"], "enable"),
        ([IMAGE, "--set=rbac.extraGroups={*}"], "extraGroups"),
        ([IMAGE, "--set=rbac.logNamespaces={*}"], "logNamespaces"),
        ([IMAGE, "--set=scaleOut.enabled=true"], "Set scaleOut.secret"),
        ([IMAGE, "--set=ingress.enabled=true"], "Set url"),
        ([IMAGE, "--set=serviceMonitor.enabled=true"], "LIMBO_METRICS_TOKEN"),
        ([IMAGE, "--set=persistence.size=5GB"], "persistence.size"),
    ],
)
def test_a_mistake_in_the_values_is_named(flags, said):
    done = helm("template", CHART, *flags, check=False)

    assert done.returncode != 0
    assert said in done.stderr


@pytest.mark.parametrize("exclude", [["*.example.com"], "*.example.com"])
def test_the_switches_apply_only_to_the_cluster_that_limbo_runs_in(tmp_path, exclude):
    clusters = [{"name": "hub", "exclude": exclude}, {"name": "edge", "kubeconfig": "/etc/limbo/edge"}]
    documents = rendered(f"--set-json=config.clusters={json.dumps(clusters)}", "--set=remediation.impersonate=true")

    settled = [(cluster.exclude, cluster.impersonate) for cluster in config_of(documents, tmp_path).clusters]
    assert settled == [(("*.example.com", "secrets"), True), ((), False)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("persistence.size=5Gi", "2048Mi"),
        ("persistence.size=500M,config.retention.history=7d", "190Mi"),
        ("persistence.size=1.5Gi", "614Mi"),
        ("persistence.size=1Gi,config.retention.history_size=100Mi", "100Mi"),
        ("persistence.size=1Gi,scaleOut.enabled=true,scaleOut.secret=stores", "2Gi"),
    ],
)
def test_history_fits_the_volume_by_default(tmp_path, values, expected):
    assert config_of(rendered(f"--set={values}"), tmp_path).retention.history_size == expected


def test_a_config_change_restarts_the_pod_only_to_read_a_new_variable():
    def pod(stuck_after, url):
        config = {"stuck_after": stuck_after, "alerts": {"receivers": [{"name": "a", "type": "webhook", "url": url}]}}
        documents = rendered(f"--set-json=config={json.dumps(config)}")
        return next(d for d in documents if d["kind"] == "Deployment")["spec"]["template"]

    before = pod("5m", "${HOOK}")

    assert pod("9m", "${HOOK}/limbo") == before
    assert pod("5m", "${OTHER_HOOK}") != before
    # The kubelet never updates a file that is mounted with subPath.
    assert not any("subPath" in mount for mount in before["spec"]["containers"][0]["volumeMounts"])


def test_on_openshift_it_sets_only_the_ids_that_the_user_chose():
    def ids(*flags):
        pod = next(d for d in rendered(*flags) if d["kind"] == "Deployment")["spec"]["template"]["spec"]
        return [pod["securityContext"].get(key) for key in ("runAsUser", "runAsGroup", "fsGroup", "runAsNonRoot")]

    openshift = "--api-versions=security.openshift.io/v1"
    assert ids() == [10001, 10001, 10001, True]
    assert ids(openshift) == [None, None, None, True]
    assert ids(openshift, "--set=podSecurityContext.fsGroup=1000680000") == [None, None, 1000680000, True]


@dataclass
class Release:
    plane: object
    namespace: str

    def helm(self, *words):
        return helm(*words, f"--namespace={self.namespace}", kubeconfig=self.plane.kubeconfig)

    def set(self, *values):
        done = self.helm("upgrade", "--install", "limbo", CHART, IMAGE, *(f"--set={value}" for value in values))
        assert "violate PodSecurity" not in done.stderr

    def may(self, verb, resource, group="", namespace=""):
        resource, _, subresource = resource.partition("/")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace}
        spec = {"user": f"system:serviceaccount:{self.namespace}:limbo", "resourceAttributes": asked}
        review = Ref("authorization.k8s.io/v1", "SubjectAccessReview")
        return self.plane.admin.create(review, spec=spec)["status"]["allowed"]

    def objects(self, kind, api_version="apps/v1"):
        return self.plane.admin.items(Ref(api_version, kind, "", self.namespace))

    @contextlib.contextmanager
    def running(self):
        """Run Limbo with the pod's arguments, variables, config file and ServiceAccount token."""
        (pod,) = (deployment["spec"]["template"]["spec"] for deployment in self.objects("Deployment"))
        (container,) = pod["containers"]
        assert container["args"] == ["up"]
        token = self.plane.admin.token_for(Ref("v1", "ServiceAccount", pod["serviceAccountName"], self.namespace))
        kubeconfig = self.plane.write_kubeconfig(self.plane.dir / self.namespace, token)
        config = self.plane.admin.get(Ref("v1", "ConfigMap", "limbo", self.namespace))["data"]["limbo.yaml"]
        env = {variable["name"]: variable["value"] for variable in container["env"]}
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        assert env.pop("LIMBO_CONFIG") == f"{mounts['config']}/limbo.yaml"
        del env["LIMBO_URL"]
        with Limbo(kubeconfig, config=config, env=env) as limbo:
            yield limbo


@pytest.fixture(scope="module")
def staged(stage):
    chosen = [controllers.controller_lost_its_rights, controllers.cleanup_keeps_failing]
    chosen += [apiserver.webhook_is_dead, builtin.claim_still_mounted]
    answers = [answer for answers in scenarios.play(stage, chosen, unique()).values() for answer in answers]
    yield answers
    for answer in answers:
        answer.fix()


@pytest.fixture(scope="module")
def release(plane, stage):
    strict = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    return Release(plane, builders.namespace(stage, unique("chart"), {"labels": strict}).name)


def test_by_default_its_rbac_is_enough_to_diagnose_and_allows_no_write_and_no_secret(staged, release):
    release.set()
    until("a pod that the restricted policy admits", lambda: release.objects("Pod", "v1"))

    with release.running() as limbo:
        for answer in staged:
            (cause,) = limbo.finding(answer.subject, answer.cause)["causes"]
            assert answer.culprit.matches(cause["culprit"])
        assert [spot["resource"] for spot in limbo.get("/findings")["blind_spots"]] == ["secrets"]
    forbidden = [("list", "secrets"), ("get", "secrets"), ("get", "pods/exec"), ("get", "nodes/proxy")]
    forbidden += [("get", "pods/log")]
    forbidden += [(verb, "configmaps") for verb in ("create", "update", "patch", "delete")]
    assert [right for right in forbidden if release.may(*right)] == []


def test_the_secrets_switch_covers_future_kinds_and_still_only_lists(release):
    release.set()
    assert not release.may("list", "things", "future.example.com")
    release.set("rbac.secrets=true")

    assert until(
        "rights", lambda: release.may("list", "secrets") and release.may("watch", "things", "future.example.com")
    )
    assert not release.may("get", "pods/exec")
    assert not release.may("patch", "things", "future.example.com")


def test_logs_can_be_granted_in_some_namespaces_or_in_all(release):
    release.set("rbac.logNamespaces={kube-system}")
    assert until("rights", lambda: release.may("get", "pods/log", namespace="kube-system"))
    assert not release.may("get", "pods/log", namespace="default")

    release.set("rbac.logs=true")
    assert until("rights", lambda: release.may("get", "pods/log"))
    assert not release.may("get", "pods/exec")


def test_the_remediation_switch_suffices_for_the_main_job_and_opens_no_secret(release, stage):
    staged = behind_a_stopped_operator(stage)
    release.set("remediation.enabled=true")

    with release.running() as limbo:
        main_job(limbo, stage, staged=staged)
    assert release.may("update", "namespaces/finalize")
    assert release.may("patch", staged[1].plural, staged[1].group)
    for action, remedy_type in remedy_types().items():
        for verb, group, resource in remedy_type.permissions:
            where = (staged[1].plural, staged[1].group) if resource == "*" else (resource, group)
            assert release.may(verb, *where), f"{action} needs {verb} on {where}"
    assert not any(release.may(verb, "secrets") for verb in ("get", "list", "patch"))
    assert not release.may("impersonate", "users")


def test_scaled_out_it_runs_every_part_and_one_beat_behind_an_ingress(release):
    ingress = ["ingress.enabled=true", "ingress.tlsSecret=tls", "url=https://tools.example.com/limbo"]
    release.set(
        "scaleOut.enabled=true",
        "scaleOut.secret=stores",
        "kubeconfigSecret=others",
        "env.LIMBO_RATE_USER=2000000",
        *ingress,
    )

    specs = [deployment["spec"] for deployment in release.objects("Deployment")]
    containers = [spec["template"]["spec"]["containers"][0] for spec in specs]
    replicas = {container["args"][0]: spec["replicas"] for container, spec in zip(containers, specs, strict=True)}
    assert replicas == {"web": 2, "watch": 2, "worker": 2, "beat": 1}
    assert {"name": "LIMBO_RATE_USER", "value": "2000000"} in containers[0]["env"]
    (rule,) = release.objects("Ingress", "networking.k8s.io/v1")[0]["spec"]["rules"]
    assert (rule["host"], rule["http"]["paths"][0]["path"]) == ("tools.example.com", "/limbo")


def test_with_only_its_rbac_the_printed_token_lets_limbo_read_the_cluster(plane, stage):
    release = Release(plane, builders.namespace(stage, unique("remote")).name)
    notes = release.helm("install", "limbo", CHART, "--set=rbac.only=true,rbac.secrets=true").stdout
    _, *words = shlex.split(next(line for line in notes.splitlines() if "kubectl" in line))
    command = [plane.bin / "kubectl", f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.dir}/cache", *words]
    token = until("a token", lambda: (done := subprocess.run(command, capture_output=True)).returncode == 0 and done)
    kubeconfig = plane.write_kubeconfig(plane.dir / release.namespace, token.stdout.decode())

    assert json.loads(running.limbo(kubeconfig, "scan", "-ojson").stdout)["blind_spots"] == []
    installed = {document["kind"] for document in yaml.safe_load_all(release.helm("get", "manifest", "limbo").stdout)}
    assert installed == {"ServiceAccount", "Secret", "ClusterRole", "ClusterRoleBinding"}


def test_uninstalling_leaves_only_the_data_volume_and_a_new_install_uses_it(release, plane):
    def kubectl(*words):
        command = [plane.bin / "kubectl", f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.dir}/cache", *words]
        return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())

    def left():
        kinds = "all,configmaps,secrets,serviceaccounts,pvc,ingresses,endpointslices,leases,roles,rolebindings"
        inside = kubectl("get", kinds, f"--namespace={release.namespace}", "--output=name")
        outside = kubectl("get", "clusterroles,clusterrolebindings", "--output=name")
        return inside | {name for name in outside if release.namespace in name}

    release.set("remediation.enabled=true")
    manifest = yaml.safe_load_all(release.helm("get", "manifest", "limbo").stdout)
    assert {document["kind"].lower() for document in manifest} <= {name.split("/")[0].split(".")[0] for name in left()}
    release.helm("uninstall", "limbo")

    empty = {"serviceaccount/default", "configmap/kube-root-ca.crt"}
    assert until("only the claim", lambda: left() == empty | {"persistentvolumeclaim/limbo"})
    (claim,) = release.objects("PersistentVolumeClaim", "v1")
    release.set("persistence.keep=false")
    assert release.objects("PersistentVolumeClaim", "v1")[0]["metadata"]["uid"] == claim["metadata"]["uid"]
