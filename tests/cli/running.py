"""Runs the one-shot commands as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent


def environment(kubeconfig, **more):
    """Nothing of the developer's own: no kubeconfig, proxy, colour or Limbo setting."""
    return {"PATH": os.environ["PATH"], "HOME": str(Path(kubeconfig).parent), "KUBECONFIG": str(kubeconfig)} | more


def limbo(kubeconfig, *words, **env):
    command = [BIN / "limbo", *words]
    return subprocess.run(command, env=environment(kubeconfig, **env), capture_output=True, text=True, check=False)


def report(kubeconfig, *words):
    done = limbo(kubeconfig, *words, "--stuck-after=1s", "-o", "json")
    assert done.returncode != 2, done.stderr
    return json.loads(done.stdout)
