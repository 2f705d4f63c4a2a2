"""Runs jobs in a process of their own, so that no refinement can hold up the loop or its heartbeats."""

import multiprocessing
import os
import signal
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple, Protocol

from stream_canopy.config import Settings
from stream_canopy.errors import CanopyError, Unavailable
from stream_canopy.memory import tune_process
from stream_canopy.service import logs
from stream_canopy.service.jobs import Jobs
from stream_canopy.service.partitions import Progress
from stream_canopy.store.connection import Store
from stream_canopy.store.plans import Superseded


class Outcome(NamedTuple):
    result: Any = None
    failure: str | None = None


class Refiner(Protocol):
    def start(self, job: str, progress: Progress) -> None:
        """`job` is a method of Jobs."""

    def outcome(self) -> Outcome | None:
        """None while the job is running."""

    def close(self) -> None:
        """Abandons the job, and frees the copy of the model. The next `start` begins afresh."""


def attempt(jobs: Jobs, job: str, progress: Progress) -> Outcome:
    try:
        return Outcome(getattr(jobs, job)(progress))
    except (Superseded, Unavailable):
        return Outcome()
    except CanopyError as error:
        return Outcome(failure=str(error))
    except Exception:
        return Outcome(failure=traceback.format_exc())


class RefinerProcess:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._child: tuple[BaseProcess, Connection] | None = None

    def start(self, job: str, progress: Progress) -> None:
        if self._child is None:
            # A fork would copy the Kafka client's threads in mid-step.
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(self._settings, theirs), daemon=True)
            process.start()
            theirs.close()
            self._child = process, ours
        with suppress(OSError):  # `outcome` reports a process that has died
            self._child[1].send((job, progress))

    def outcome(self) -> Outcome | None:
        assert self._child
        process, pipe = self._child
        try:
            return pipe.recv() if pipe.poll() else None
        except (EOFError, OSError):
            self.close()
            return Outcome(failure=f"its process ended with status {process.exitcode}; is memory short?")

    def close(self) -> None:
        if self._child:
            process, pipe = self._child
            process.kill()
            process.join()
            pipe.close()
            self._child = None


def _serve(settings: Settings, pipe: Connection) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # these are for the worker, which ends this process
        signal.signal(number, signal.SIG_IGN)
    os.nice(5)
    logs.configure(settings.monitor.log_format)
    tune_process()
    jobs = Jobs(settings, Store(settings))
    with suppress(EOFError, OSError):  # the worker has died
        while True:
            pipe.send(attempt(jobs, *pipe.recv()))
