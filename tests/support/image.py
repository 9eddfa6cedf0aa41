"""What the Dockerfile gives a container, for tests that run its command as a plain process."""

import json
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]


def instruction(name):
    """The argument of the Dockerfile's last such instruction."""
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [line.partition(" ")[2] for line in lines if line.startswith(f"{name} ")][-1]


def variables(port, folder):
    """The image's own, moved to loopback and to a folder that exists."""
    given = dict(pair.split("=", 1) for pair in shlex.split(instruction("ENV")) if not pair.startswith("PATH="))
    assert json.loads(instruction("ENTRYPOINT")) == ["limbo"]
    assert (given["LIMBO_HOST"], given["LIMBO_PORT"], given["LIMBO_HEALTH_PORT"]) == ("0.0.0.0", "8000", "8000")
    here = {"LIMBO_HOST": "127.0.0.1", "LIMBO_PORT": port, "LIMBO_HEALTH_PORT": port, "LIMBO_DATA_DIR": folder}
    return given | {name: str(value) for name, value in here.items()}
