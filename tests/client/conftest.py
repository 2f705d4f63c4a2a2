from tests.client.models import blobs_rig, rig  # noqa: F401
