"""Splink, set up for each data set in the way that its tutorial teaches, on one DuckDB thread."""

from collections.abc import Callable
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
import splink.comparison_library as compare
from splink import DuckDBAPI, Linker, SettingsCreator, block_on


class Recipe(NamedTuple):
    comparisons: list
    blocks: list[tuple[str, ...]]  # pairs that agree on all of one of these are scored
    sure: list[tuple[str, ...]]  # pairs that agree on these give the prior
    training: list[tuple[str, ...]]


def _exact(column: str) -> object:
    return compare.ExactMatch(column).configure(term_frequency_adjustments=True)


def _similar(column: str) -> object:
    return compare.JaroWinklerAtThresholds(column, [0.95, 0.88, 0.7])


RECIPES = {
    "febrl3": Recipe(
        [
            compare.NameComparison("given_name"),
            compare.NameComparison("surname"),
            *map(compare.DamerauLevenshteinAtThresholds, ("date_of_birth", "soc_sec_id", "postcode")),
            *map(_similar, ("address_1", "suburb")),
            _exact("street_number"),
        ],
        [("soc_sec_id",), ("given_name",), ("surname",), ("date_of_birth",), ("postcode",)],
        [("soc_sec_id",), ("given_name", "surname", "date_of_birth")],
        [("date_of_birth",), ("postcode",)],
    ),
    "musicbrainz_20k": Recipe(
        [*map(_similar, ("title", "artist", "album")), _exact("number"), _exact("year")],
        [("substr(title, 1, 10)",), ("substr(album, 1, 10)",), ("artist",), ("right(title, 10)",)],
        [("title", "artist"), ("album", "number")],
        [("artist",), ("substr(title, 1, 12)",)],
    ),
}


def train(name: str, table: pd.DataFrame) -> Callable[[float], np.ndarray]:
    """Trains and scores. What it returns gives each row's cluster at a match probability."""
    recipe = RECIPES[name]
    table = table.apply(lambda column: column.str.strip().str.lower()).replace(["", "null"], None)
    database = DuckDBAPI(duckdb.connect(config={"threads": 1}))
    settings = SettingsCreator(
        link_type="dedupe_only",
        comparisons=recipe.comparisons,
        blocking_rules_to_generate_predictions=[block_on(*columns) for columns in recipe.blocks],
    )
    linker = Linker(database.register(table.assign(unique_id=range(len(table)))), settings, log_level="ERROR")
    linker.training.estimate_probability_two_random_records_match(
        [block_on(*columns) for columns in recipe.sure], recall=0.8
    )
    linker.training.estimate_u_using_random_sampling(seed=0)
    for columns in recipe.training:
        linker.training.estimate_parameters_using_expectation_maximisation(block_on(*columns))
    scored = linker.inference.predict(threshold_match_probability=0.01)

    def clusters(probability: float) -> np.ndarray:
        found = linker.clustering.cluster_pairwise_predictions_at_threshold(scored, probability)
        return found.as_duckdbpyrelation().order("unique_id").fetchnumpy()["cluster_id"]

    return clusters
