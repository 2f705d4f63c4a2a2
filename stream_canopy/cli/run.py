"""`run`: the daemon."""

import signal
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import click

from stream_canopy.cli.common import with_settings
from stream_canopy.config import Settings

if TYPE_CHECKING:
    from stream_canopy.service.worker import Worker


@click.command()
@click.option("--until-idle", is_flag=True, help="Stop at the end of the topic, after a last refinement.")
@with_settings
def run_command(settings: Settings, until_idle: bool) -> None:
    """Cluster the input topic. Start more of these to share its partitions."""
    from stream_canopy.service import logs
    from stream_canopy.service.daemon import open_worker

    logs.configure(settings.monitor.log_format)
    worker = open_worker(settings)
    stop_on_signals(worker)
    sys.setswitchinterval(0.0005)  # each step of a transaction waits for the loop to let go of the GIL
    with _monitoring(settings, worker):
        worker.run(until_idle)


def stop_on_signals(worker: "Worker") -> None:
    def stop(number: int, _: object) -> None:
        worker.stopping = True
        signal.signal(number, usual[number])  # a second one ends it at once, which is safe too

    usual: dict[int, Any] = {
        number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)
    }


def _monitoring(settings: Settings, worker: "Worker") -> AbstractContextManager[object]:
    if settings.monitor.port is None:
        return nullcontext()
    from stream_canopy.service.monitor import monitoring

    return monitoring(settings, worker.vitals)
