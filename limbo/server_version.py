"""Compares an API server's version, such as `v1.32.9-eks-1`, with a release of Kubernetes."""

import re

OLDEST_SUPPORTED = (1, 21)


def is_before(version: str, release: tuple[int, int]) -> bool:
    """An unknown version counts as new."""
    found = re.match(r"v?(\d+)\.(\d+)", version)
    return found is not None and (int(found[1]), int(found[2])) < release
