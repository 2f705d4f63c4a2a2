"""Models that the real worker has built, as fixtures."""

import uuid

import pytest

from stream_canopy import Client
from tests.service.harness import Rig, blobs

THRESHOLDS = {"canopy.t1": 3, "canopy.t2": 2}


def client_of(rig):
    return Client(rig.given["redis.url"], rig.name)


@pytest.fixture
def rig(redis_server, name):
    """Makes an empty model."""
    return lambda given=None: Rig(redis_server.url, name, THRESHOLDS | (given or {}))


@pytest.fixture(scope="session")
def blobs_rig(redis_server):
    """Three clusters of 2-D vectors, and three messages that are no records. Shared, so left as it is."""
    rig = Rig(redis_server.url, f"blobs-{uuid.uuid4().hex[:8]}", THRESHOLDS | {"input.time": "at"})
    rig.send_vectors(blobs(150), times=range(1_600_000_000, 1_600_000_150))
    rig.send([b"\xff\xfe", {"vector": [1, 2, 3], "at": 1_600_000_000}, None])
    rig.run()
    return rig
