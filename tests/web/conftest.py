import pytest

from tests.client.models import blobs_rig, rig  # noqa: F401
from tests.web.serving import serving


@pytest.fixture(scope="session")
def site(blobs_rig):  # noqa: F811
    with serving(blobs_rig) as site:
        yield site
