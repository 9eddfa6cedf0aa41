"""The requests that diagnosis makes on demand: full objects, logs, access reviews and dry runs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property, partial

from limbo import kinds
from limbo.diagnosis.core.reader import ClusterReader, FullName
from limbo.kube.client import MERGE_PATCH, Client
from limbo.kube.decode import JSON, METADATA_ONLY
from limbo.kube.errors import ApiError, KubeError
from limbo.kube.versions import in_any_version
from limbo.records import AccessReview, APIResource, Container, DryRun, GroupKind, Json, ObjectRecord
from limbo.sources.compressed import list_compressed

_REVIEWS = "/apis/authorization.k8s.io/v1"
# The authorizer's message. Admission returns 403 too, and only an admission denial says something about the deletion.
_RBAC_DENIAL = re.compile(r'is forbidden: User ".*" cannot \w+ resource')
LOG_LINES, LOG_BYTES = 2000, 4 * 2**20


class LiveReader(ClusterReader):
    """The `upstream` of the sources that have an API server. It holds no records of its own."""

    def __init__(
        self, client: Client, resources: Mapping[GroupKind, APIResource], dry_runs: bool = False, logs: bool = True
    ) -> None:
        self._client, self._resources, self._dry_runs, self._logs = client, resources, dry_runs, logs
        self.name, self.now = client.credentials.name, client.now()

    def resources(self) -> Mapping[GroupKind, APIResource]:
        return self._resources

    def version(self) -> str:
        return self._version

    @cached_property
    def _version(self) -> str:
        return self._client.server_version()

    def list_full(
        self, kind: GroupKind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> list[Json] | None:
        resource = self._resources.get(kind)
        if resource is None or kind == kinds.SECRET:
            return None

        def read(served: APIResource, retry_for: float) -> list[Json]:
            try:
                return self._client.list_full(served, namespace, labels, fields, retry_for)
            except ApiError as error:
                # RBAC may allow `get` where it forbids `list`, for example on the user's own Namespace.
                named = re.fullmatch(r"metadata\.name=([^,\\]+)", fields)
                if error.status != 403 or not named or labels or (served.namespaced and not namespace):
                    raise
                return list(filter(None, [self._client.get(served, namespace, named[1])]))

        try:
            return in_any_version(resource, read)
        except KubeError:
            return None

    def full_by_name(self, kind: GroupKind, namespace: str | None, fields: str) -> Mapping[FullName, Json] | None:
        if (resource := self._resources.get(kind)) is None or kind == kinds.SECRET:
            return None
        try:
            return in_any_version(resource, partial(list_compressed, self._client, namespace, fields))
        except KubeError:
            return None

    def log(self, container: Container) -> str | None:
        if not self._logs or not (pods := self._resources.get(kinds.POD)):
            return None
        query = {"container": container.name, "previous": str(container.previous).lower(), "timestamps": "true"}
        query |= {"tailLines": str(LOG_LINES), "limitBytes": str(LOG_BYTES)}
        path = f"{pods.path(container.namespace, container.pod)}/log"
        try:
            return self._client.send("GET", path, query=query, accept="*/*", retry_for=0).decode(errors="replace")
        except KubeError:
            return None

    def allowed(self, access: AccessReview) -> bool | None:
        spec = {
            "user": access.user,
            "groups": access.user_groups,
            "resourceAttributes": {
                "verb": access.verb,
                "group": access.group,
                "resource": access.resource,
                "subresource": access.subresource,
                "namespace": access.namespace or "",
                "name": access.name or "",
            },
        }
        # A namespace admin can create only a LocalSubjectAccessReview.
        local = [f"{_REVIEWS}/namespaces/{access.namespace}/localsubjectaccessreviews"] if access.namespace else []
        for path in (f"{_REVIEWS}/subjectaccessreviews", *local):
            try:
                return bool(self._client.request("POST", path, body={"spec": spec}).get("status", {}).get("allowed"))
            except KubeError as error:
                if error.status != 403:
                    break
        return None

    def dry_run(self, record: ObjectRecord, finalizer: str | None) -> DryRun | None:
        resource = self._resources.get(record.group_kind)
        if not self._dry_runs or resource is None:
            return None
        try:
            return in_any_version(resource, partial(self._dry_run, record, finalizer))
        except KubeError:
            return None

    def _dry_run(
        self, record: ObjectRecord, finalizer: str | None, resource: APIResource, retry_for: float
    ) -> DryRun | None:
        """Dry-run the write in one version. Return None if the result would say nothing about admission."""
        if not self._client.supports_dry_run(resource):  # each version has its own APIService
            return None
        path = resource.path(record.namespace, record.name)
        metadata = self._client.request("GET", path, accept=METADATA_ONLY, retry_for=retry_for).get("metadata") or {}
        finalizers = metadata.get("finalizers") or []
        if metadata.get("uid") != record.uid or (finalizer is not None and finalizer not in finalizers):
            return None
        body: Json
        if finalizer is None:
            # A DELETE with a body ignores its query parameters, so dryRun must be in the body.
            method, content_type = "DELETE", JSON
            body = {"dryRun": ["All"], "preconditions": {"uid": record.uid}}
        else:
            method, content_type = "PATCH", MERGE_PATCH
            remaining = [name for name in finalizers if name != finalizer]
            body = {"metadata": {"resourceVersion": metadata.get("resourceVersion"), "finalizers": remaining}}
        try:
            self._client.send(
                method, path, body=body, content_type=content_type, query={"dryRun": "All"}, accept=METADATA_ONLY
            )
        except ApiError as error:
            not_found = error.status == 404 and f'"{record.name}" not found' in error.message
            no_namespace = error.message.startswith("namespaces ") and record.group_kind != kinds.NAMESPACE
            if (
                error.status in (401, 409, 429)
                or _RBAC_DENIAL.search(error.message)
                or (not_found and not no_namespace)
            ):
                return None
            return DryRun(error.status, error.message)
        return DryRun(200)
