"""A made-up stream for the demo: groups of points that appear, drift, split and flare up."""

import threading
import time
from collections.abc import Iterator
from itertools import count

import msgspec
import numpy as np

from stream_canopy.broker import Sender
from stream_canopy.formats.wire import Outgoing

# The defaults would serve, but a person watching wants to see things happen within a minute.
SETTINGS = (
    "refine.every=2s",
    "refine.half_life=20s",
    "canopy.t1=3",
    "canopy.t2=2",
    "canopy.expire_after=45s",
    "monitor.spike_window=8s",
)

_TICK = 0.1
_PLACES = np.array([(-24, 9), (-6, 16), (14, 13), (27, -2), (9, -13), (-13, -12), (0, 1), (-30, -9)], float)


def points(seconds: float, size: int, random: np.random.Generator) -> np.ndarray:
    """The stream at that time after its start."""
    places, shares = _PLACES.copy(), np.ones(len(_PLACES))
    shares[4:] = seconds > np.array([5, 10, 16, 24])
    shares[2] *= 12 if 40 < seconds % 90 < 50 else 1
    places[3, 1] += 6 * np.sin(seconds / 60)
    groups = np.repeat(np.arange(len(places)), random.poisson(size * shares / len(places)))
    found = places[groups] + random.normal(scale=1.5, size=(len(groups), 2))
    # The first group parts in two and joins up again.
    gap = 6 * max(0.0, -np.sin(seconds / 40 + 2))
    found[:, 1] += (groups == 0) * random.choice([-gap, gap], len(groups))
    return random.permutation(found).round(3)


def feed(sender: Sender, topic: str, rate: int, stop: threading.Event) -> None:
    started, random, numbers = time.monotonic(), np.random.default_rng(0), count()
    while not stop.wait(_TICK):
        messages = list(_messages(points(time.monotonic() - started, round(rate * _TICK), random), numbers))
        sender.send(Outgoing(topic, [None] * len(messages), messages))


def _messages(vectors: np.ndarray, numbers: Iterator[int]) -> Iterator[bytes]:
    for vector in vectors.tolist():
        number = next(numbers)
        broken = number % 2500 == 1999  # to show what becomes of a bad message
        yield msgspec.json.encode({"id": f"p{number}", "vector": "oops" if broken else vector})
