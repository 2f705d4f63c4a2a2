"""Runs the suites, prints their tables, and can write them into the benchmarks page."""

import os

# Every contestant gets one thread unless a row says otherwise. The libraries read these as they load.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

import re  # noqa: E402
import subprocess  # noqa: E402
import sys  # noqa: E402
from importlib import import_module  # noqa: E402
from pathlib import Path  # noqa: E402

import click  # noqa: E402

from benchmarks.common import Options, Table  # noqa: E402

SUITES = (
    "engine",
    "daemon",
    "scale",
    "groups",
    "quality",
    "agreement",
    "refinement",
    "text",
    "records",
    "upserts",
    "files",
    "queries",
)
PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"


def write(table: Table) -> None:
    place = re.compile(rf"(<!-- {table.key} -->\n).*?(<!-- end -->)", re.DOTALL)
    page, found = place.subn(lambda match: f"{match[1]}{table.markdown()}\n{match[2]}", PAGE.read_text())
    if not found:
        raise click.ClickException(f"{PAGE.name} has no place marked <!-- {table.key} -->")
    PAGE.write_text(page)


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
@click.option("--data", type=click.Path(exists=True, path_type=Path), help="The folder of public data sets.")
@click.option("--quick", is_flag=True, help="Use tiny inputs, to check that the suites run.")
@click.option("--write", "to_page", is_flag=True, help="Put the tables into docs/benchmarks.md.")
def main(suites: tuple[str, ...], data: Path | None, quick: bool, to_page: bool) -> None:
    """Run the named suites, or all of them."""
    if len(suites) != 1:
        # A process for each, so that none inherits another's memory or threads.
        flags = [*(["--data", str(data)] if data else []), *["--quick"] * quick, *["--write"] * to_page]
        for suite in suites or SUITES:
            subprocess.run([sys.executable, "-m", "benchmarks", suite, *flags], check=True)
        return
    for suite in suites:
        for table in import_module(f"benchmarks.{suite}").run(Options(data, quick)):
            click.echo(f"\n{table.key}\n{table.markdown()}")
            if to_page:
                write(table)


if __name__ == "__main__":
    main()
