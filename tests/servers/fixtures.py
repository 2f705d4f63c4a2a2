"""A pytest plugin: shared servers, and a model name that keeps tests apart on them."""

import os
import uuid

import pytest

from tests.servers.kafka import Kafka, KafkaServer
from tests.servers.process import NotInstalled
from tests.servers.redis import RedisServer, redis_or_valkey


@pytest.fixture(scope="session")
def kafka():
    """Shared, so never stopped by a test. TEST_KAFKA_ADDRESS names a running broker to use instead."""
    if address := os.environ.get("TEST_KAFKA_ADDRESS"):
        yield Kafka(address)
    else:
        with KafkaServer() as server:
            yield server


@pytest.fixture(scope="session")
def redis_server():
    with RedisServer(binary=redis_or_valkey()) as server:
        yield server


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A test whose server is not installed is skipped."""
    if call.excinfo and call.excinfo.errisinstance(NotInstalled):
        reason = str(call.excinfo.value)
        call.excinfo = pytest.CallInfo.from_call(lambda: pytest.skip(reason), call.when).excinfo
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_skip_in_ci((yield))


def _fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"CI allows no skipped tests. {report.longrepr[2]}"
    return report
