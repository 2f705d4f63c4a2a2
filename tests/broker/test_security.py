"""TLS, SASL and ACLs on a real broker, in the one spelling that both clients take."""

from contextlib import suppress

import pytest

from stream_canopy import broker
from stream_canopy.broker.protocol import Interrupted, Position
from stream_canopy.errors import CanopyError, SettingsError, Unavailable
from stream_canopy.formats.wire import Outgoing
from tests.broker.rig import CLIENTS, Rig, at_once, gather, nowhere, values
from tests.servers.certificates import Certificates
from tests.servers.secured import SecuredKafka

USER, PASSWORD = SecuredKafka.USER, SecuredKafka.PASSWORD
LOGIN = {"protocol": "sasl_plaintext", "username": USER, "password": PASSWORD}


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def secured(certificates):
    with SecuredKafka(certificates) as server:
        yield server


@pytest.fixture(params=CLIENTS)
def rig(request, secured, name):
    with Rig(secured, name, request.param) as rig:
        secured.create_topic(rig.input)
        yield rig


def least_acls(rig):
    """The first table of docs/security.md."""
    return {
        "input": ("READ", "TOPIC", rig.input),
        "group": ("READ", "GROUP", rig.name),
        "output": ("WRITE", "TOPIC", rig.assignments),
        "transactions": ("WRITE", "TRANSACTIONAL_ID", f"{rig.name}-*"),
    }


def through(rig, listener="SASL", security=LOGIN):
    return {"bootstrap_servers": rig.kafka.addresses[listener], "security": security}


def impatient(rig):
    """kafka-python tries for its whole timeout, whatever the error."""
    return {"bootstrap_timeout_ms": 1500} if rig.client == "kafka-python" else {}


def copy_one_message(rig, outputs=True, **settings):
    rig.kafka.produce(rig.input, [b"value"])
    member = rig.owner(**settings)
    assert member.committed([0]) == {}
    assert member.spans([0])[0].end == 1
    read = values(gather(member, 1))
    member.publish(rig.outputs(*read) if outputs else [], {0: Position(1, "stamp")})
    member.confirm()
    assert member.committed([0]) == {0: Position(1, "stamp")}
    assert (rig.published() if outputs else read) == [b"value"]


@pytest.mark.parametrize("way", ["mutual tls", "scram over tls"])
def test_the_least_acls_are_enough_for_a_worker(rig, certificates, tmp_path, way):
    secret = tmp_path / "secret"
    security = {"ca_file": certificates.ca}
    if way == "mutual tls":
        secret.write_text(f"{certificates.KEY_PASSWORD}\n")
        listener, user = "MUTUAL", certificates.CLIENT
        security |= {"protocol": "ssl", "cert_file": certificates.client_cert}
        security |= {"key_file": certificates.client_key_encrypted, "key_password": f"file:{secret}"}
    else:
        secret.write_text(f"{PASSWORD}\r\n", "utf-8")
        listener, user = "BOTH", USER
        security |= LOGIN | {"protocol": "sasl_ssl", "mechanism": "scram-sha-512"}
        security |= {"password": f"file:{secret}"}
    rig.kafka.create_topic(rig.assignments)
    rig.kafka.allow(user, least_acls(rig).values())
    copy_one_message(rig, **through(rig, listener, security))


def test_every_way_to_sign_in(rig, certificates):
    tls = {"protocol": "ssl", "ca_file": certificates.ca}
    ways = [
        ("TLS", tls),
        ("MUTUAL", tls | {"cert_file": certificates.client}),
        ("MUTUAL", tls | {"cert_file": certificates.client_cert, "key_file": certificates.client_key}),
    ]
    for mechanism in ("plain", "scram-sha-256", "scram-sha-512"):
        login = LOGIN | {"mechanism": mechanism}
        ways += [("SASL", login), ("BOTH", tls | login | {"protocol": "sasl_ssl"})]
    for user in (USER, certificates.CLIENT):
        rig.kafka.allow(user, [least_acls(rig)["input"]])
    for way in ways:
        assert rig.connect(**through(rig, *way)).partitions() == [0]


@pytest.mark.parametrize("mechanism", ["plain", "scram-sha-256"])
def test_a_wrong_password_is_final_and_is_not_shown(rig, mechanism, capfd):
    with pytest.raises(CanopyError, match="refused the username, password or mechanism") as raised:
        login = LOGIN | {"mechanism": mechanism, "password": "hunter2"}
        rig.connect(**through(rig, security=login), options=impatient(rig))
    assert isinstance(raised.value, Unavailable) == ("may have refused" in str(raised.value))
    assert "hunter2" not in str(raised.value)
    assert capfd.readouterr() == ("", "")


def test_a_certificate_from_another_authority_is_named_as_the_cause(rig, tmp_path):
    security = {"protocol": "ssl", "ca_file": Certificates(tmp_path).ca}
    with pytest.raises(CanopyError, match="certificate verify failed"):
        rig.connect(**through(rig, "TLS", security), options=impatient(rig))


def test_a_broker_that_cannot_be_trusted_or_will_not_talk_is_refused(secured, certificates, tmp_path, name):
    stranger = Certificates(tmp_path)
    tls = {"protocol": "ssl", "ca_file": certificates.ca}
    another_name = secured.addresses["TLS"].replace("127.0.0.1", "localhost")
    cases = [
        (secured.addresses["TLS"], {"protocol": "ssl"}, "cannot reach Kafka .* over ssl"),
        (another_name, tls, "cannot reach Kafka at localhost"),
        (secured.addresses["MUTUAL"], tls, "cannot reach Kafka .* over ssl"),
        (secured.addresses["MUTUAL"], tls | {"cert_file": stranger.client}, "cannot reach Kafka .* over ssl"),
        (secured.addresses["TLS"], {}, "cannot reach Kafka .* over plaintext"),
        (secured.addresses["SASL"], {}, "cannot reach Kafka .* over plaintext"),
        (secured.address, tls, "cannot reach Kafka .* over ssl"),
    ]

    def refused(client, address, security, message):
        with Rig(secured, name, client) as rig, pytest.raises(CanopyError, match=message):
            rig.connect(bootstrap_servers=address, security=security)

    at_once(refused, [(client, *case) for client in CLIENTS for case in cases])


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("input", r"{name}\.input.*permission on the topic: Read"),
        ("group", "Read permission on group {name}"),
        ("output", r"{name}\.assignments.*permission on the topic: Write"),
        ("transactions", "Write permission on transactional ids that start with {name}-.*at_least_once"),
    ],
)
def test_each_of_the_least_acls_is_named_when_it_is_missing(rig, missing, message):
    grants = least_acls(rig)
    _, kind, resource = grants[missing]
    if kind == "TOPIC":
        grants[missing] = ("DESCRIBE", kind, resource)
    else:
        del grants[missing]
    rig.kafka.create_topic(rig.assignments)
    rig.kafka.allow(USER, grants.values())
    with pytest.raises(CanopyError, match=message.format(name=rig.name)) as raised:
        copy_one_message(rig, **through(rig))
    assert not isinstance(raised.value, Unavailable)


def test_an_output_topic_that_cannot_be_created_is_named_with_the_permission(rig):
    grants = least_acls(rig)
    output = grants.pop("output")
    rig.kafka.allow(USER, grants.values())
    with pytest.raises(CanopyError, match=f"{rig.assignments}.*: Write, and Create if it is missing"):
        rig.join(**through(rig))
    rig.kafka.allow(USER, [output])
    with pytest.raises(CanopyError, match=f"create the missing topic {rig.assignments}.*: Create"):
        rig.join(**through(rig))
    rig.kafka.allow(USER, [("CREATE", "TOPIC", rig.assignments)])
    rig.join(**through(rig))
    assert rig.assignments in rig.kafka.topics()


def test_an_account_that_can_only_read_works_with_the_outputs_off(rig):
    grants = least_acls(rig)
    rig.kafka.allow(USER, [grants["input"], grants["group"]])
    copy_one_message(rig, outputs=False, topics={"assignments": None}, **through(rig))


def test_reading_back_an_output_that_the_account_may_only_write_is_denied(rig):
    rig.kafka.create_topic(rig.assignments)
    rig.kafka.produce(rig.assignments, [b"earlier"])
    rig.kafka.allow(USER, least_acls(rig).values())
    with pytest.raises(CanopyError, match=f"{rig.assignments}.*permission on the topic: Read") as raised:
        list(rig.join(**through(rig)).read_output(rig.assignments))
    assert not isinstance(raised.value, Unavailable)


def test_at_least_once_needs_no_transactional_id(rig):
    grants = least_acls(rig)
    del grants["transactions"]
    rig.kafka.create_topic(rig.assignments)
    rig.kafka.allow(USER, grants.values())
    copy_one_message(rig, delivery="at_least_once", **through(rig))


def test_feeding_needs_only_write_and_sampling_only_read(rig, certificates):
    rig.kafka.allow(USER, [("WRITE", "TOPIC", rig.input)])
    with broker.open_sender(rig.settings(**through(rig))) as sender:
        sender.send(Outgoing(rig.input, [None], [b"value"]))
    rig.kafka.allow(certificates.CLIENT, [("READ", "TOPIC", rig.input)])
    mutual = {"protocol": "ssl", "ca_file": certificates.ca, "cert_file": certificates.client}
    reader = rig.settings(**through(rig, "MUTUAL", mutual))
    assert values(broker.read_topic(reader, 10)) == [b"value"]
    with (
        pytest.raises(CanopyError, match="permission on the topic: Write"),
        broker.open_sender(reader) as sender,
    ):
        sender.send(Outgoing(rig.input, [None], [b"value"]))


def test_a_size_limit_that_the_account_may_not_read_is_learnt(rig):
    rig.kafka.create_topic(rig.assignments, config={"max.message.bytes": "200000"})
    rig.kafka.allow(USER, least_acls(rig).values())
    member = rig.owner(**through(rig))
    fitting = [b"x" * 50_000] * 10
    for _ in range(4):
        with suppress(Interrupted):
            member.publish(rig.outputs(*fitting, b"y" * 300_000), {0: Position(1, "stamp")})
            member.confirm()
            break
        member.take()
    assert member.committed([0]) == {0: Position(1, "stamp")}
    assert rig.published() == [*fitting, b""]


@pytest.mark.parametrize("client", CLIENTS)
def test_security_settings_that_cannot_work_are_refused_before_connecting(client, certificates, name):
    tls = {"protocol": "ssl", "cert_file": certificates.client_cert}
    locked = tls | {"key_file": certificates.client_key_encrypted}
    cases = [
        (LOGIN | {"protocol": "plaintext"}, "need protocol sasl_ssl"),
        (LOGIN | {"ca_file": certificates.ca}, "need protocol ssl or sasl_ssl"),
        ({"protocol": "sasl_ssl", "username": USER}, "needs a username and a password"),
        ({"protocol": "ssl", "ca_file": "absent.pem"}, "absent.pem: No such file"),
        ({"protocol": "ssl", "ca_file": certificates.client_key}, "no PEM certificate"),
        ({"protocol": "ssl", "key_file": certificates.client_key}, "needs a cert_file"),
        (tls, "its key"),
        (locked, "key_password"),
        (locked | {"key_password": "wrong"}, "key_password"),
    ]
    for security, message in cases:
        with pytest.raises(SettingsError, match=message):
            Rig(nowhere(), name, client).connect(security=security)
