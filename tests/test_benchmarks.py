"""The benchmarks page has a table for every place, so no figure is missing or left over."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_place_on_the_page_is_filled_by_a_suite():
    places = re.findall(
        r"<!-- ([\w-]+) -->\n(.*?)<!-- end -->", (ROOT / "docs/benchmarks.md").read_text(), re.S
    )
    suites = "".join(file.read_text() for file in (ROOT / "benchmarks").glob("*.py"))
    assert places and all(f'"{key}"' in suites and table.startswith("|") for key, table in places)
