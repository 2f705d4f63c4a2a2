"""What every server of the tests shares: a folder, a log, and a process to stop, kill and start again."""

import atexit
import random
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

HOST = "127.0.0.1"
# Below the ephemeral range, so that no client takes a port while its server restarts.
PORTS = range(20_000, 32_000)


class NotInstalled(Exception):
    """A program that a server needs is not on this machine."""


def program(name):
    if path := shutil.which(name):
        return path
    raise NotInstalled(f"{name} is not on the PATH")


def free_port(among=PORTS):
    """A port that no other process of the tests is given, even while nothing listens on it."""
    for port in random.SystemRandom().sample(among, len(among)):
        # A server takes seconds to bind its TCP port, so the UDP port of that number marks it as taken.
        with ExitStack() as claim, socket.socket() as probe, suppress(OSError):
            claim.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((HOST, port))
            probe.bind((HOST, port))
            atexit.register(claim.pop_all().close)
            return port
    raise RuntimeError("no port is free")


def wait_until(condition, what, timeout=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return result


class Deployment(ExitStack):
    """Starts on entering the `with` block, and undoes its stack on leaving it or if it cannot start."""

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self


class Server(Deployment):
    """Its ports and files outlast `stop` and `kill`; leaving the `with` block removes them."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(prefix=f"{type(self).__name__}-"))
        self.log = self.folder / "server.log"
        self.process = None
        self.callback(self._remove)

    def command(self):
        raise NotImplementedError

    def answers(self):
        raise NotImplementedError

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait_until(self._is_up, type(self).__name__, timeout=180)

    def _is_up(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{type(self).__name__} exited:\n{self.log.read_text()[-3000:]}")
        return self.answers()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def _remove(self):
        if self.process:
            self.kill()
        shutil.rmtree(self.folder)
