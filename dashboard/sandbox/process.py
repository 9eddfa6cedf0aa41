"""Child processes that never outlive their parent."""

from __future__ import annotations

import contextlib
import os
import random
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

# Below the ephemeral range, so that no outgoing connection takes a server's port while it restarts.
PORTS = range(15000, 32000)


def free_port() -> int:
    """Return a free TCP port. No other call returns it, in any process, until this process exits."""
    for port in random.SystemRandom().choices(PORTS, k=100):
        with socket.socket() as probe, socket.socket(type=socket.SOCK_DGRAM) as claim, contextlib.suppress(OSError):
            # The UDP port with the same number is the lock. It stays bound, and does not hinder a TCP server.
            claim.bind(("127.0.0.1", port))
            probe.bind(("127.0.0.1", port))
            claim.detach()
            return port
    raise OSError("Found no free port on 127.0.0.1.")


class Process:
    """A command that runs in its own process group. It can be stopped, frozen and started again."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: int | None = None,
    ) -> None:
        self.command, self.log, self.cwd, self.env, self.user = [str(word) for word in command], log, cwd, env, user
        self._child: subprocess.Popen[bytes] | None = None
        self._reaper: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        if self._child is None:
            raise ProcessLookupError(f"{self.command[0]} was never started")
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def returncode(self) -> int | None:
        return self._child.poll() if self._child else None

    def output(self) -> str:
        """Return everything that the command has printed, including before a restart."""
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def start(self) -> Process:
        self.kill()
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                cwd=self.cwd,
                env=self.env,
                user=self.user,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # The reaper kills the group when its stdin closes, which happens even if this process gets kill -9.
        # PR_SET_PDEATHSIG is not enough: it fires when the starting thread ends, misses grandchildren, and needs Linux.
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", 'read _; kill -s KILL -- "-$0"', str(self._child.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        return self

    def wait(self, seconds: float) -> int | None:
        """Wait for the command to exit. Return its exit code, or None if it is still running after `seconds`."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._child.wait(seconds) if self._child else None
        return None

    def stop(self, seconds: float = 30, how: signal.Signals = signal.SIGTERM) -> int | None:
        """Send a signal, kill the command if it has not exited after `seconds`, and return its exit code."""
        if self.running:
            self.thaw()
            os.kill(self.pid, how)
            self.wait(seconds)
        self.kill()
        return self.returncode

    def kill(self) -> None:
        if self._child and self._reaper:
            self._signal(signal.SIGKILL)
            self._child.wait()
            self._reaper.kill()
            self._reaper.communicate()
            self._reaper = None

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)
