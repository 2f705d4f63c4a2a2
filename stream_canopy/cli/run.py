"""`run`: the daemon."""

import gc
import logging
import signal

import click

from stream_canopy.cli.common import with_settings
from stream_canopy.config import Settings


@click.command()
@click.option("--until-idle", is_flag=True, help="Stop at the end of the topic, after a last refinement.")
@with_settings
def run_command(settings: Settings, until_idle: bool) -> None:
    """Cluster the input topic. Start more of these to share its partitions."""
    from stream_canopy.service.daemon import open_worker

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("stream_canopy").setLevel(logging.INFO)
    worker = open_worker(settings)

    def stop(number: int, _: object) -> None:
        worker.stopping = True
        signal.signal(number, signal.SIG_DFL)  # a second one ends it at once, which is safe too

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    # A batch makes objects by the ten thousand and no cycles; collecting as often as usual costs a third.
    gc.freeze()
    gc.set_threshold(200_000)
    worker.run(until_idle)
