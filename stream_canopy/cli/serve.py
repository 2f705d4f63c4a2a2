"""`serve`: the dashboard and the HTTP API."""

import signal
from contextlib import suppress

import click
from msgspec.structs import replace

from stream_canopy.cli.common import with_settings
from stream_canopy.config import Settings


@click.command("serve")
@click.option("--host", help="The address to listen on (web.host). Any but loopback needs web.token.")
@click.option("--port", type=click.IntRange(0, 65535), help="The port (web.port); 0 picks a free one.")
@with_settings
def serve_command(settings: Settings, host: str | None, port: int | None) -> None:
    """Serve the dashboard and a read-only HTTP API."""
    from stream_canopy.web import Server

    web = replace(
        settings.web, host=host or settings.web.host, port=settings.web.port if port is None else port
    )
    server = Server(replace(settings, web=web))
    click.echo(f"Dashboard: {server.url}\nAPI:       {server.url}docs")
    # uvicorn stops gracefully and then raises the signal again.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        server.run()
