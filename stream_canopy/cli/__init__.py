"""The `stream-canopy` command. A command's module loads its heavy libraries only when it runs."""

import atexit
import gc
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from stream_canopy.cli.common import printable
from stream_canopy.errors import CanopyError
from stream_canopy.memory import tune_process

# command -> its module in this package, where the function is named `<command>_command`
_COMMANDS = {
    "demo": "demo",
    "run": "run",
    "feed": "feed",
    "cluster": "cluster",
    "tune": "tune",
    "status": "queries",
    "canopies": "queries",
    "clusters": "queries",
    "members": "queries",
    "match": "queries",
    "lookup": "queries",
    "events": "queries",
    "serve": "serve",
    "rebuild": "state",
    "export": "state",
    "import": "state",
    "reset": "state",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            import_module(f"{__name__}.{_COMMANDS[cmd_name]}"), f"{cmd_name}_command"
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        ctx.call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
        tune_process()
        atexit.register(gc.freeze)  # spares a last collection
        try:
            return super().invoke(ctx)
        except CanopyError as error:
            raise click.ClickException(printable(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-c", "--config", "config_file", type=click.Path(path_type=Path), hidden=True)
@click.option("--set", "overrides", multiple=True, hidden=True)
@click.version_option(package_name="stream-canopy")
def main(config_file: Path | None, overrides: tuple[str, ...]) -> None:
    """Cluster a live Kafka stream with no k given, and query the clusters from Redis."""
