"""What every server of the tests shares: a folder, a log, and a process to stop, kill and start again."""

import random
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

HOST = "127.0.0.1"
_handed_out = set()


class NotInstalled(Exception):
    """A program that a server needs is not on this machine."""


def program(name):
    if path := shutil.which(name):
        return path
    raise NotInstalled(f"{name} is not on the PATH")


def free_port():
    # Below the ephemeral range, so that no client takes the port while its server restarts.
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        if port not in _handed_out:
            _handed_out.add(port)
            return port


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
