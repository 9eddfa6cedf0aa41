"""Replaces a file in one step, so that no reader sees it half written and a failure leaves the old one whole."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path


def replace_file(path: Path, content: bytes, *, keep_permissions: bool = False) -> None:
    """Write `content` to `path`. Only its owner can read the new file, unless it keeps the old one's permissions."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")  # hidden, so a folder of kubeconfigs ignores it
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            if keep_permissions:
                old = path.stat()
                os.fchmod(descriptor, old.st_mode)
                if os.geteuid() == 0:  # under sudo, the user must still own the file
                    os.fchown(descriptor, old.st_uid, old.st_gid)
        Path(draft).replace(path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
