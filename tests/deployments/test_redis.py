"""The daemon and its queries on each kind of Redis, and with the users that docs/security.md gives."""

import json
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from stream_canopy import Client, config
from stream_canopy.errors import CanopyError, Unavailable
from stream_canopy.store.connection import Store
from tests.servers.certificates import Certificates
from tests.servers.process import HOST, wait_until
from tests.servers.redis import RedisCluster, RedisSentinel, RedisServer, Sentinel, bundled_valkey
from tests.service.harness import Rig, blobs

THRESHOLDS = {"canopy.t1": 12, "canopy.t2": 8}
PAGE = Path(__file__).parents[2] / "docs" / "security.md"


def learn_three_blobs(rig, total):
    """Through a real process on real Kafka."""
    rig.send_vectors(blobs(300, seed=total))
    rig.command("run", "--until-idle")
    canopies = map(json.loads, rig.command("canopies", "--json")[0].splitlines())
    assert sum(canopy["count"] for canopy in canopies) == total
    assert len(rig.assignments()) == total
    assert len(rig.command("clusters", "--json")[0].splitlines()) == 3


def test_valkey(kafka, name):
    with RedisServer(binary=bundled_valkey()) as valkey:
        assert "valkey_version" in valkey.client.info()
        learn_three_blobs(Rig(valkey.url, name, THRESHOLDS, kafka), 300)


def test_sentinel_before_and_after_a_failover(kafka, name):
    with RedisSentinel() as servers:
        found_by_name = {
            "redis.url": f"redis://{servers.SERVICE}/0",
            "redis.sentinels": [servers.sentinel.address],
        }
        rig = Rig(servers.primary().url, name, THRESHOLDS | found_by_name, kafka)
        learn_three_blobs(rig, 300)
        client = Client.from_settings(rig.given)
        cluster = client.match([0, 0])["cluster"]
        assert servers.primary().client.wait(1, 5000) == 1
        servers.fail_over()
        learn_three_blobs(rig, 600)
        assert client.match([0, 0])["cluster"] == cluster is not None
        assert client.status()["records"] == 600


def test_cluster_through_a_node_that_does_not_hold_the_model(kafka, name):
    with RedisCluster() as cluster:
        owner = cluster.owner(f"{{{name}}}:meta")
        other = next(node for node in cluster.nodes if node is not owner)
        learn_three_blobs(Rig(other.url, name, THRESHOLDS, kafka), 300)
        assert other.client.dbsize() == 0 < owner.client.dbsize()


@pytest.mark.parametrize("upheaval", ["failover", "resharding"])
def test_a_running_worker_follows_its_model_to_another_node_of_a_cluster(kafka, name, upheaval):
    with RedisCluster("cluster-node-timeout 2000") as cluster:
        owner = cluster.owner(key := f"{{{name}}}:meta")
        other = next(node for node in cluster.nodes if node is not owner)
        heir = cluster.add_replica(owner) if upheaval == "failover" else other
        rig = Rig(owner.url, name, THRESHOLDS | {"refine.every": "1s"}, kafka)
        client = Client.from_settings(rig.given)

        def has_clustered(total):
            with suppress(Unavailable):
                return sum(row["size"] for row in client.iter_clusters()) == total

        def send_and_wait_for_the_worker_to_notice():
            rig.send_vectors(blobs(300, seed=1))
            assert any("is unavailable" in line for line in worker.stderr)

        rig.send_vectors(blobs(300))
        with rig.start("run") as worker:
            try:
                wait_until(lambda: has_clustered(300), "the first clusters", 180)
                before = client.match([0, 0])
                if upheaval == "failover":
                    written = owner.client.info()["master_repl_offset"]
                    wait_until(lambda: heir.client.info()["slave_repl_offset"] >= written, "the replica")
                    owner.kill()
                    send_and_wait_for_the_worker_to_notice()
                else:
                    cluster.move_slot(key, heir, send_and_wait_for_the_worker_to_notice)
                wait_until(lambda: has_clustered(600), "the clusters on the other node", 120)
            finally:
                worker.terminate()
                worker.communicate()
        assert worker.returncode == 0 and int(heir.client.hget(key, "records")) == 600
        assert len(rig.assignments()) == 600 and client.match([0, 0]) == before


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(certificates, tmp_path, name, mutual):
    trust = {"redis.ca_file": certificates.ca}
    identity = {"redis.cert_file": certificates.client_cert, "redis.key_file": certificates.client_key}
    with RedisServer(f"tls-auth-clients {'yes' if mutual else 'no'}", tls=certificates) as server:
        rig = Rig(server.url, name, THRESHOLDS | {"redis.url": server.tls_url})
        rig.send_vectors(blobs(100))
        rig.run(trust | (identity if mutual else {}))
        assert sum(rig.counts().values()) == 100
        with Client.from_settings(rig.given | trust | (identity if mutual else {})) as client:
            assert client.match([0, 0])["cluster"] in rig.clusters() and list(client.events())

        refused = [
            identity,
            identity | {"redis.ca_file": Certificates(tmp_path).ca},
            identity | trust | {"redis.url": server.tls_url.replace("127.0.0.1", "localhost")},
        ]
        for given in refused:
            with pytest.raises(CanopyError, match="certificate verify failed"):
                Store(rig.settings(given)).check_server()
        if mutual:
            with pytest.raises(Unavailable):
                Store(rig.settings(trust)).check_server()


def test_a_sentinel_and_its_primary_over_tls_with_passwords(certificates, name):
    with RedisServer("requirepass first", tls=certificates) as primary:
        watch = f"sentinel monitor Main {HOST} {urlsplit(primary.tls_url).port} 1"
        identity = {"redis.cert_file": certificates.client_cert, "redis.key_file": certificates.client_key}
        config = (watch, "sentinel auth-pass Main first", "tls-replication yes", "requirepass second")
        with Sentinel(*config, tls=certificates) as sentinel:
            given = identity | {"name": name, "redis.ca_file": certificates.ca}
            given |= {
                "redis.url": "rediss://:first@Main/0",
                "redis.sentinels": urlsplit(sentinel.tls_url).netloc,
            }
            client = Client.from_settings(given | {"redis.sentinel_password": "second"})
            assert client.status()["state"] == "missing"
            with pytest.raises(Unavailable, match="sentinel_password"):
                Client.from_settings(given).status()


@pytest.fixture
def documented_users(name):
    """The page's own `user` lines, for this test's model."""
    lines = re.findall(r"^user .*", PAGE.read_text().replace("\\\n", ""), re.MULTILINE)
    assert len(lines) == 2
    users = [line.replace("{canopy}", f"{{{name}}}") for line in lines]
    with RedisServer(*users) as server:
        yield server


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_the_documented_users_are_never_refused(documented_users, tmp_path, name, mode):
    server = documented_users
    (tmp_path / "secret").write_text("WORKER-PASSWORD\n")
    login = {"redis.username": "canopy-worker", "redis.password": f"file:{tmp_path / 'secret'}"}
    rig = Rig(server.url, name, THRESHOLDS | login | {"input.mode": mode})
    rig.send_vectors(blobs(100))
    rig.run()
    rig.command("export", tmp_path / "model")
    rig.command("import", tmp_path / "model", "--replace")

    client = Client(f"redis://canopy-reader:READER-PASSWORD@{server.address}/0", name=name)
    assert client.status()["records"] == 100
    assert sum(canopy["count"] for canopy in client.iter_canopies()) == 100
    cluster = client.match([0.0, 0.0])["cluster"]
    assert cluster in [row["cluster"] for row in client.iter_clusters()]
    assert client.members(cluster)
    assert list(client.events())

    rig.command("reset", "--yes")
    assert server.client.dbsize() == 0
    # redis-py offers this on connecting, and goes on without it.
    assert {refusal["object"] for refusal in server.client.acl_log()} <= {"client|maint_notifications"}


def test_a_user_is_held_to_its_password_its_model_and_its_commands(documented_users, name):
    def run(username, password, **more):
        given = THRESHOLDS | {"redis.username": username, "redis.password": password} | more
        Rig(documented_users.url, name, given).run()

    with pytest.raises(CanopyError, match="refused the user name or password") as raised:
        run("canopy-worker", "hunter2")
    assert "hunter2" not in str(raised.value)
    with pytest.raises(CanopyError, match="permissions"):
        run("canopy-worker", "WORKER-PASSWORD", name="another")
    with pytest.raises(CanopyError, match="permissions"):
        run("canopy-reader", "READER-PASSWORD")


def test_a_cluster_is_found_again_through_another_node_when_the_urls_has_died(name):
    with RedisCluster("cluster-require-full-coverage no") as cluster:
        owner = cluster.owner(f"{{{name}}}:meta")
        named = next(node for node in cluster.nodes if node is not owner)
        store = Store(config.build({"name": name, "redis.url": named.url}))
        store.check_server()
        named.kill()
        store.close()
        with store.redis() as client:
            assert client.info("server")["tcp_port"] == owner.port
