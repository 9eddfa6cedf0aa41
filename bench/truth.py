"""What a cluster holds, read with none of Limbo's code."""

from __future__ import annotations

from dashboard.sandbox.kube import Json, Kube

# Limbo does not follow these, so its peers need not read them. The last is not stored anywhere.
_UNFOLLOWED = ("events", "leases", "componentstatuses")


def kinds(kube: Kube) -> dict[str, str]:
    """The name, as kubectl takes it, and the path of every kind that can be listed."""
    groups = kube.call("GET", "/apis")["groups"]
    roots = {"": "/api/v1"} | {f".{it['name']}": f"/apis/{it['preferredVersion']['groupVersion']}" for it in groups}
    return {
        kind["name"] + group: f"{root}/{kind['name']}"
        for group, root in roots.items()
        for kind in kube.call("GET", root)["resources"]
        if "list" in kind["verbs"] and kind["name"] not in _UNFOLLOWED
    }


def everything(kube: Kube) -> list[Json]:
    """The metadata of every object."""
    return [item["metadata"] for path in kinds(kube).values() for item in kube.call("GET", path)["items"]]
