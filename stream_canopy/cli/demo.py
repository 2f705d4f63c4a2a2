"""`demo`: the real daemon on embedded servers, with a generated stream."""

import shlex
import sys
import threading
import time
import webbrowser
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_canopy import config
from stream_canopy.cli.common import given_settings, settings_options
from stream_canopy.cli.run import stop_on_signals
from stream_canopy.cli.wording import cell
from stream_canopy.errors import CanopyError

if TYPE_CHECKING:
    from stream_canopy.client import Client
    from stream_canopy.service.embedded import Servers

_CLUSTERS_SHOWN = 10


@click.command()
@click.option("--rate", type=click.IntRange(0, 20_000), default=1000, help="Records a second, roughly.")
@click.option("--seconds", type=click.FloatRange(0), help="Stop after this long. By default, at Ctrl-C.")
@click.option("--browser/--no-browser", default=None, help="Open the dashboard. By default, on a terminal.")
@settings_options
def demo_command(
    rate: int,
    seconds: float | None,
    browser: bool | None,
    overrides: tuple[str, ...],
    config_file: Path | None,
) -> None:
    """Watch clusters form, with no servers of your own. Nothing is kept afterwards."""
    from stream_canopy import broker
    from stream_canopy.client import Client
    from stream_canopy.service import demo
    from stream_canopy.service.daemon import open_worker
    from stream_canopy.service.embedded import embedded_servers
    from stream_canopy.web import Server

    done = threading.Event()
    with ExitStack() as stack:
        servers = stack.enter_context(embedded_servers())
        # The environment is left out: it is likely to describe real servers.
        file, typed = given_settings(config_file, overrides)
        settings = config.load(file, None, ("web.port=0", *demo.SETTINGS, *typed, *servers.overrides()))
        sender, topic = stack.enter_context(broker.open_sender(settings)), settings.kafka.topics.input
        url, worker = stack.enter_context(Server(settings)).url, open_worker(settings)
        click.echo(_welcome(servers, url, topic, settings.name))
        if sys.stdout.isatty() if browser is None else browser:
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

        def watch() -> None:
            _show(Client.from_settings(settings), seconds, done)
            worker.stopping = True

        for work in (lambda: demo.feed(sender, topic, rate, done), watch):
            (thread := threading.Thread(target=work)).start()
            stack.callback(thread.join)
        stack.callback(done.set)
        stop_on_signals(worker)
        worker.run()


def _welcome(servers: "Servers", url: str, topic: str, name: str) -> str:
    program = shlex.quote(sys.argv[0]) if sys.argv[0].endswith("stream-canopy") else "stream-canopy"
    return f"""\
Dashboard  {url}
Kafka      {servers.bootstrap_servers}  (input topic: {topic})
Redis      {servers.redis_url}

From another terminal:
  export STREAM_CANOPY_KAFKA__BOOTSTRAP_SERVERS={servers.bootstrap_servers}
  export STREAM_CANOPY_REDIS__URL={servers.redis_url} STREAM_CANOPY_NAME={name}
  echo '{{"id": "mine", "vector": [40, 20]}}' | {program} feed -
  {program} match '[40, 20]'
  {program} clusters

Ctrl-C stops the demo and removes the servers.
"""


def _show(client: "Client", seconds: float | None, done: threading.Event) -> None:
    """A table that redraws on a terminal; elsewhere, a line every few seconds."""
    from rich.live import Live

    ends, drawn = time.monotonic() + (float("inf") if seconds is None else seconds), sys.stdout.isatty()
    with Live(auto_refresh=False) if drawn else ExitStack() as live:
        while not done.wait(0.5 if drawn else 2) and time.monotonic() < ends:
            with suppress(CanopyError):
                status = client.status()
                totals = (
                    f"{status[total]:,} {total}" for total in ("records", "canopies", "clusters", "rejected")
                )
                line = f"{status['state']}: {', '.join(totals)}"
                if isinstance(live, Live):
                    live.update(_table(line, client.clusters(limit=_CLUSTERS_SHOWN)), refresh=True)
                else:
                    click.echo(line)


def _table(title: str, clusters: list[dict[str, Any]]) -> Any:
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    table = Table("cluster", "size", "", "canopies", "center", "last event", box=None, pad_edge=False)
    for cluster in clusters:
        bar = Text("█" * round(20 * cluster["size"] / max(1, clusters[0]["size"])), "cyan")
        facts = (len(cluster["canopies"]), cluster["center"], cluster["event"])
        table.add_row(
            cluster["cluster"], cell("size", cluster["size"]), bar, *(Text(cell("", f, 30)) for f in facts)
        )
    return Group(Text(title, "bold"), table)
