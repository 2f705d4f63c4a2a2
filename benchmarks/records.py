"""Record matching: the canopy paper's table, accuracy with nothing tuned, Splink, and a million people."""

import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from benchmarks.common import Options, Table, peak_bytes, rate, seconds
from benchmarks.people import people
from stream_canopy import config
from stream_canopy.config import Settings
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import settle
from stream_canopy.spaces.documents import Documents

Rows = list[dict[str, Any]]

EXAMPLE = Path(__file__).parent.parent / "examples" / "citations.yaml"
BATCH = 10_000
COLUMNS = {
    "cora_1879": "author,title,date,venue",
    "febrl3": "given_name,surname,street_number,address_1,address_2,suburb,postcode,state,"
    "date_of_birth,soc_sec_id",
    "chicago_childcare": "Site name,Address,Zip,Phone",
    "dblp_acm": "title,authors,venue,year",
    "musicbrainz_20k": "number,title,length,artist,album,year,language",
}
SPLINK_CUTS = (0.5, 0.05, 0.2, 0.8, 0.95, 0.99)


class Scores(NamedTuple):
    """Over pairs of records. The error is the share of all pairs that are wrongly together or apart."""

    f1: float
    error: float
    precision: float
    recall: float


class Outcome(NamedTuple):
    clusters: list[str]
    comparisons: int
    seconds: float


def run(options: Options) -> Iterator[Table]:
    match(config.build({"input.kind": "record"}), [people(300)[0]])  # loads the kernels
    sets = {name: _read(path, name) for name in COLUMNS if (path := options.find(f"records/{name}.csv.gz"))}
    if options.quick:
        sets = {name: (rows[:300], labels[:300]) for name, (rows, labels) in sets.items()}
    if "cora_1879" in sets:
        yield _paper_table(*sets["cora_1879"])
    if sets:
        yield _accuracy(sets)
        if not options.quick:
            yield _beside_splink(sets)
    yield _scale([2_000] if options.quick else [100_000, 1_000_000])


def score(labels: Sequence[Any], clusters: Sequence[Any]) -> Scores:
    def pairs(keys: np.ndarray) -> int:
        sizes = np.unique(keys, return_counts=True)[1]
        return int(sizes @ (sizes - 1)) // 2

    truth, found = (np.unique(keys, return_inverse=True)[1] for keys in (labels, clusters))
    real, claimed, right = pairs(truth), pairs(found), pairs(truth * len(found) + found)
    return Scores(
        2 * right / max(real + claimed, 1),
        (real + claimed - 2 * right) / (len(truth) * (len(truth) - 1) // 2),
        right / claimed if claimed else 1.0,
        right / real if real else 1.0,
    )


def match(settings: Settings, batches: Iterable[Rows]) -> Outcome:
    """Settles on the first batch, learns and refines, as `cluster FILE` does. Decoding is not timed."""
    models: list[LocalModel] = []
    ids: list[str] = []

    def learn(rows: Rows) -> None:
        if not models:
            models.append(LocalModel(settle(settings, Documents(rows))))
        values, rejected = models[0].shape.space.read(Documents(rows))
        assert not rejected, rejected
        ids.extend(map(str, range(len(ids), len(ids) + len(rows))))
        models[0].learn(Batch(ids[-len(rows) :], values, np.zeros(len(rows))))

    taken = sum(seconds(lambda rows=rows: learn(rows)) for rows in batches)
    (model,) = models
    taken += seconds(model.conclude)
    clusters = model.model.clusters_of(Batch(ids, np.empty(0, object), np.zeros(len(ids))))
    return Outcome(clusters, model.report.distances, taken)


def _read(path: Path, name: str) -> tuple[Rows, np.ndarray]:
    import pandas as pd  # not in the process whose memory is measured

    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    return table[COLUMNS[name].split(",")].to_dict("records"), table["label"].to_numpy(str)


def _batches(rows: Rows) -> list[Rows]:
    return [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]


def _only_columns(name: str) -> Settings:
    return config.build({"input.kind": "record", "input.fields": COLUMNS[name].split(",")})


def _paper_table(rows: Rows, labels: np.ndarray) -> Table:
    table = Table("records-paper", ["method", "F1", "error", "precision", "recall", "time", "comparisons"])
    keys: list[str] = []
    outcomes = {
        "canopies": match(config.load(EXAMPLE, {}), [rows]),
        # No cosine distance reaches 2, so one canopy holds everything.
        "all pairs": match(config.load(EXAMPLE, {}, ["canopy.t1=2", "canopy.t2=2"]), [rows]),
        "same author and year": Outcome(keys, 0, seconds(lambda: keys.extend(map(_author_and_year, rows)))),
        "no matching": Outcome(list(map(str, range(len(rows)))), 0, 0.0),
    }
    for method, outcome in outcomes.items():
        f1, error, precision, recall = score(labels, outcome.clusters)
        figures = [f"{f1:.3f}", f"{error:.2%}", f"{precision:.3f}", f"{recall:.3f}"]
        table.rows.append([method, *figures, f"{outcome.seconds:.2f} s", f"{outcome.comparisons:,}"])
    return table


def _author_and_year(row: dict[str, str]) -> str:
    """The first author's surname, taken as the last word that is no initial before a comma or an "and"."""
    names = re.findall(r"[a-z]{3,}", re.split(r",|&| and ", row["author"].lower())[0])
    return str([names[-1:], re.findall(r"\d{4}", row["date"])[:1]])


def _accuracy(sets: dict[str, tuple[Rows, np.ndarray]]) -> Table:
    columns = ["set", "settings", "F1, published order", "F1, shuffled", "precision", "recall", "time"]
    table = Table("records-accuracy", columns)
    runs = [(name, "only the columns", _only_columns(name)) for name in sets]
    if "cora_1879" in sets:
        runs.insert(0, ("cora_1879", EXAMPLE.name, config.load(EXAMPLE, {})))
    for name, described, settings in runs:
        rows, labels = sets[name]
        outcome, shuffled = match(settings, _batches(rows)), []
        for seed in range(3):
            order = np.random.default_rng(seed).permutation(len(rows))
            found = match(settings, _batches([rows[row] for row in order]))
            shuffled.append(score(labels[order], found.clusters).f1)
        f1, _, precision, recall = score(labels, outcome.clusters)
        figures = [f"{figure:.3f}" for figure in (f1, min(shuffled), precision, recall)]
        table.rows.append([name, described, *figures, f"{outcome.seconds:.2f} s"])
    return table


def _beside_splink(sets: dict[str, tuple[Rows, np.ndarray]]) -> Table:
    import pandas as pd

    from benchmarks.splink_peer import RECIPES, train

    columns = ["set", "our F1", "our time", "Splink's F1", "at its best cut", "Splink's time", "speed-up"]
    table = Table("records-splink", columns)

    def compared(name: str, rows: Rows, labels: np.ndarray) -> list[str]:
        ours, frame, trained, found = match(_only_columns(name), _batches(rows)), pd.DataFrame(rows), [], []
        taken = seconds(lambda: trained.append(train(name, frame)))
        taken += seconds(lambda: found.append(trained[0](SPLINK_CUTS[0])))
        theirs = [score(labels, clusters).f1 for clusters in (*found, *map(trained[0], SPLINK_CUTS[1:]))]
        figures = [f"{score(labels, ours.clusters).f1:.3f}", f"{ours.seconds:.2f} s", f"{theirs[0]:.3f}"]
        return [name, *figures, f"{max(theirs):.3f}", f"{taken:.2f} s", f"{taken / ours.seconds:.1f}x"]

    table.rows = [compared(name, *sets[name]) for name in RECIPES if name in sets]
    return table


def _scale(sizes: Sequence[int]) -> Table:
    columns = ["records", "records a second", "time", "peak memory", "comparisons", "precision", "recall"]
    table = Table("records-scale", columns)
    for size in sizes:
        # A process each, so that the peak memory is the engine's and not the generator's.
        with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
            batches, entities = pool.submit(_packed_people, size).result()
            outcome, peak = pool.submit(_match_packed, batches).result()
        scores = score(entities, outcome.clusters)
        speed = [rate(size / outcome.seconds), f"{outcome.seconds:.1f} s", f"{peak / 1e9:.2f} GB"]
        accuracy = [f"{outcome.comparisons:,}", f"{scores.precision:.3f}", f"{scores.recall:.3f}"]
        table.rows.append([f"{size:,}", *speed, *accuracy])
    return table


def _packed_people(size: int) -> tuple[list[bytes], np.ndarray]:
    rows, entities = people(size)
    return list(map(msgspec.msgpack.encode, _batches(rows))), entities


def _match_packed(batches: list[bytes]) -> tuple[Outcome, int]:
    settings = config.build({"input.kind": "record"})
    match(settings, [people(300)[0]])  # loads the kernels
    outcome = match(settings, map(msgspec.msgpack.decode, batches))
    return outcome, peak_bytes()
