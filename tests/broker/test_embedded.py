import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import redis

from stream_canopy import broker
from stream_canopy.broker.protocol import Position, Span
from stream_canopy.config.load import load
from stream_canopy.formats.wire import Outgoing
from stream_canopy.service.embedded import embedded_servers
from tests.broker.rig import gather, settle, values
from tests.servers.kafka import Kafka

HOST = """
import time, redis
from stream_canopy.service.embedded import embedded_servers
with embedded_servers() as servers:
    client = redis.Redis.from_url(servers.redis_url)
    try:
        print(client.info()["tcp_port"], client.config_get("dir")["dir"], flush=True)
        time.sleep(60)
    finally:
        time.sleep(0.3)
        print(client.ping())
"""


def test_the_real_broker_works_on_the_embedded_servers():
    with embedded_servers() as servers:
        settings = load(overrides=servers.overrides())
        assert servers.bootstrap_servers.startswith("127.0.0.1:")
        assert redis.Redis.from_url(servers.redis_url).config_get("bind") == {"bind": "127.0.0.1"}
        with broker.open_sender(settings) as sender:
            sender.send(Outgoing("records", [b"key"] * 2, [b"a", b"b"]))
        with closing(broker.connect(settings)) as member:
            member.prepare()
            (owned,) = settle(member)
            assert member.topic_id() is None
            assert Span(0, 2) in member.spans(owned).values()
            member.seek(dict.fromkeys(owned, 0))
            runs = gather(member, 2)
            outputs = [Outgoing("canopy.assignments", [b"key"] * 2, values(runs))]
            member.publish(outputs, {runs[0].partition: Position(2, "stamp")})
            member.confirm()
        published = Kafka(servers.bootstrap_servers).read("canopy.assignments")
        assert [message.value() for message in published] == [b"a", b"b"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_the_servers_last_until_the_block_is_left_and_leave_nothing_behind(number):
    with subprocess.Popen(
        [sys.executable, "-c", HOST],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
        # A test run in the background of a shell would pass on its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as host:
        port, folder = host.stdout.readline().split()
        # A terminal signals the whole process group.
        (os.kill if number == signal.SIGTERM else os.killpg)(host.pid, number)
        assert host.stdout.read() == "True\n"
    assert not Path(folder).exists()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(port)))
