"""Installed outside the checkout, with nothing but its declared dependencies, `limbo up` does the main job."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.job import QUICK_ALERTS, Webhook, main_job
from tests.support.server import Limbo, environment

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_a_wheel(folder):
    """Built from just what the Dockerfile copies, by way of the source archive."""
    source = folder / "source"
    source.mkdir()
    for line in (ROOT / "Dockerfile").read_text().splitlines():
        for name in line.split()[1:-1] if line.startswith("COPY") and "--from" not in line else ():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    run(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder, source)
    shutil.rmtree(source)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        tops = {name.partition("/")[0] for name in archive.namelist() if ".dist-info/" not in name}
    assert tops == {"dashboard", "watcher"}
    return wheel


def from_a_git_url(folder):
    """Of the working tree, committed afresh, so that it tests what is here and works in an unpacked archive too."""
    git = ["git", f"--git-dir={folder}/limbo.git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, "init", "--bare")
    run(*git, f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
    run(*git, f"--work-tree={ROOT}", "commit", "--no-gpg-sign", "--no-verify", "-m", "Snapshot", cwd=ROOT)
    return f"git+file://{folder}/limbo.git"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """Shared, so that the dependencies are compiled once."""
    folder = tmp_path_factory.mktemp("venv")
    run(find_uv_bin(), "venv", "--python", sys.executable, folder)
    return folder


@pytest.mark.parametrize("source", [from_a_wheel, from_a_git_url])
def test_an_installed_limbo_does_the_main_job(source, venv, plane, stage, tmp_path):
    run(find_uv_bin(), "pip", "uninstall", "--python", venv / "bin/python", "kube-limbo", cwd=tmp_path)
    run(find_uv_bin(), "pip", "install", "--python", venv / "bin/python", source(tmp_path), cwd=tmp_path)
    command, env = [str(venv / "bin/limbo")], {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}
    env |= {"LIMBO_CACHE_DIR": tmp_path / "empty", "LIMBO_BIN_DIR": ""}  # or the demo would find binaries, and run
    assert list(venv.glob("lib/*/site-packages/dashboard/causes.md"))

    with Webhook() as webhook:
        flags = ["--remediation", f"--alert-webhook={webhook.url}"]
        with Limbo(plane, *flags, config=QUICK_ALERTS, env=env, command=command) as limbo:
            main_job(limbo, stage, webhook)
            assert "Usage" in limbo.run("--help").stdout
            assert "`demo` extra" in limbo.run("demo", "--port=0", check=False).stderr


def test_manage_py_finds_no_missing_migration_and_nothing_unfit_for_production(tmp_path):
    env = environment(LIMBO_DATA_DIR=tmp_path, LIMBO_URL="https://limbo.example.com")
    manage = [sys.executable, ROOT / "manage.py"]

    assert "No changes" in run(*manage, "makemigrations", "--check", "--dry-run", env=env)
    assert "no issues" in run(*manage, "check", "--deploy", "--fail-level=WARNING", env=env)
