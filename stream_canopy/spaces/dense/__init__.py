"""Vectors of numbers, under the euclidean, cosine, manhattan or haversine distance."""

from stream_canopy.spaces.dense.space import DenseSpace

__all__ = ["DenseSpace"]
