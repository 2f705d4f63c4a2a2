"""Finds the citations that mean the same paper. Run it with `python examples/deduplicate_citations.py`."""

import json
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

CONFIG = Path(__file__).with_name("citations.yaml")
PAPERS = """\
McCallum, Nigam, Ungar|Efficient clustering of high-dimensional data sets|2000|Proceedings of KDD
Fellegi, Sunter|A theory for record linkage|1969|Journal of the American Statistical Association
Dempster, Laird, Rubin|Maximum likelihood from incomplete data via the EM algorithm|1977|JRSS B
Shannon|A mathematical theory of communication|1948|Bell System Technical Journal
Shannon|Prediction and entropy of printed English|1951|Bell System Technical Journal
Lloyd|Least squares quantization in PCM|1982|Transactions on Information Theory"""


def careless_citation(paper: str, luck: random.Random) -> dict[str, str]:
    citation = dict(zip(("author", "title", "date", "venue"), paper.split("|"), strict=True))
    typo = luck.randrange(len(citation["title"]))
    citation["title"] = citation["title"][:typo] + citation["title"][typo + 1 :]
    citation["author"] = luck.choice([str, str.upper])(citation["author"])
    citation["date"] = luck.choice(["{}", "({})."]).format(citation["date"])
    if luck.random() < 0.3:
        del citation[luck.choice(["date", "venue"])]
    return citation


def main() -> None:
    luck = random.Random(0)
    citations = [careless_citation(paper, luck) for paper in PAPERS.splitlines() * 5]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "citations.jsonl")
        file.write_text("\n".join(map(json.dumps, citations)))
        command = [sys.executable, "-m", "stream_canopy", "cluster", "-c", CONFIG, file]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout

    # One line for each citation, in the same order.
    papers = defaultdict(list)
    for citation, line in zip(citations, printed.splitlines(), strict=True):
        papers[json.loads(line)["cluster"]].append(citation)
    for cluster, cited in papers.items():
        print(f"{cluster}: {len(cited)} citations, such as {cited[0]['title']!r}")


if __name__ == "__main__":
    main()
