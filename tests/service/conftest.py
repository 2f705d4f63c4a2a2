import pytest

from tests.service.harness import Rig


@pytest.fixture
def rig(redis_server, name):
    """Makes a Rig on the in-memory Kafka; t1 and t2 are 3 and 2 unless given."""

    def make(given=None, **options):
        return Rig(redis_server.url, name, {"canopy.t1": 3, "canopy.t2": 2} | (given or {}), **options)

    return make
