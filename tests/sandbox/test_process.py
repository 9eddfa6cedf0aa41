import subprocess
import sys
import threading

import psutil
import pytest

from dashboard.sandbox.process import Process, free_port
from tests.support import until

pytestmark = pytest.mark.usefixtures("servers")

PARENT = """
import pathlib, sys, time
from dashboard.sandbox.process import Process
print(Process(["sh", "-c", "sleep 600 & wait"], pathlib.Path(sys.argv[1])).start().pid, flush=True)
time.sleep(600)
"""


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_children_and_theirs_die_when_the_parent_is_killed(tmp_path):
    with subprocess.Popen([sys.executable, "-c", PARENT, tmp_path / "log"], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        (grandchild,) = until("grandchild", child.children)
        parent.kill()

    assert until("their end", lambda: ended(child) and ended(grandchild), 30)


def test_a_child_outlives_the_thread_that_started_it_and_stops_even_when_frozen(tmp_path):
    process = Process(["sleep", "600"], tmp_path / "log")
    starter = threading.Thread(target=process.start)
    starter.start()
    starter.join()
    process.freeze()
    until("freeze", lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)

    assert process.stop() == -15


def test_a_port_that_is_not_in_use_yet_is_not_given_to_another_process():
    script = f"from dashboard.sandbox import process; process.PORTS = [{free_port()}]; process.free_port()"

    assert "no free port" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
