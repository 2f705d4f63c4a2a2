"""Checks `kafka.options` and `kafka.security` before either library sees them."""

import ssl
from typing import Any

from stream_canopy.config.schema import KafkaSettings
from stream_canopy.errors import SettingsError

# A dead worker holds its partitions for the session timeout. Its open transaction holds back the outputs
# for the transaction timeout, plus up to 10 s until the broker next looks for such transactions.
TRANSACTION_TIMEOUT_MS = 4000
SHARED_DEFAULTS = {
    "client.id": "stream-canopy",
    "session.timeout.ms": 8000,
    "heartbeat.interval.ms": 1000,
    # Also how long a rebalance may wait, as it can for members that a restarted broker still lists.
    "max.poll.interval.ms": 60_000,
    "reconnect.backoff.max.ms": 1000,
}
# How soon a group notices new partitions.
METADATA_AGE_MS = 3000

_OWN_SETTING = {
    "bootstrap.servers": "kafka.bootstrap_servers",
    "metadata.broker.list": "kafka.bootstrap_servers",
    "group.id": "kafka.group_id",
    "transactional.id": "kafka.transactional_id",
    "auto.offset.reset": "kafka.start and kafka.on_gap",
    "security.protocol": "kafka.security.protocol",
}
_GUARANTEES_REST_ON = {
    "acks",
    "allow.auto.create.topics",
    "auto.commit.enable",
    "default.topic.config",
    "enable.auto.commit",
    "enable.idempotence",
    "enable.partition.eof",
    "group.protocol",
    "isolation.level",
    "key.deserializer",
    "key.serializer",
    "partition.assignment.strategy",
    "partitioner",
    "request.required.acks",
    "value.deserializer",
    "value.serializer",
}


def passed_through(kafka: KafkaSettings) -> dict[str, Any]:
    """The user's options, with dots in their names whether they were written with dots or underscores."""
    options = {}
    for written, value in kafka.options.items():
        name = written.replace("_", ".")
        # librdkafka also takes a topic property with this prefix.
        bare = name.removeprefix("topic.")
        if bare in _OWN_SETTING:
            raise SettingsError(f"kafka.options: {written} cannot be set here; use {_OWN_SETTING[bare]}")
        if bare in _GUARANTEES_REST_ON:
            raise SettingsError(f"kafka.options: {written} cannot be changed, as the guarantees rest on it")
        options[name] = value
    return options


def security_options(kafka: KafkaSettings, names: dict[str, str]) -> dict[str, str]:
    """`kafka.security` under a library's own `names`."""
    security = kafka.security
    given = {"protocol": security.protocol.upper()}
    if security.protocol.startswith("sasl"):
        given |= _credentials(kafka)
    elif security.username or security.password:
        raise SettingsError(
            "kafka.security: a username and password need protocol sasl_ssl or sasl_plaintext"
        )
    if security.protocol.endswith("ssl"):
        given |= _certificates(kafka)
    elif security.ca_file or security.cert_file or security.key_file:
        raise SettingsError("kafka.security: certificate files need protocol ssl or sasl_ssl")
    return {names[key]: value for key, value in given.items()}


def _credentials(kafka: KafkaSettings) -> dict[str, str]:
    security = kafka.security
    if security.username and security.password:
        return {
            "mechanism": security.mechanism.upper(),
            "username": security.username,
            "password": security.password.reveal(),
        }
    if passed_through(kafka).keys() & {"sasl.mechanism", "sasl.mechanisms"}:
        return {}
    raise SettingsError(f"kafka.security: protocol {security.protocol} needs a username and a password")


def _certificates(kafka: KafkaSettings) -> dict[str, str]:
    """Tries each file first: the libraries report a bad one obscurely, or prompt for its password."""
    security = kafka.security
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    given = {}
    if security.ca_file:
        given["ca_file"] = security.ca_file
        try:
            context.load_verify_locations(security.ca_file)
        except OSError as error:
            reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise SettingsError(f"kafka.security.ca_file: cannot use {security.ca_file}: {reason}") from None
    if security.cert_file:
        given |= {"cert_file": security.cert_file, "key_file": security.key_file or security.cert_file}
        files = " and ".join(dict.fromkeys((given["cert_file"], given["key_file"])))
        if security.key_password:
            given["key_password"] = security.key_password.reveal()
        try:
            context.load_cert_chain(given["cert_file"], given["key_file"], given.get("key_password", ""))
        except OSError as error:
            mismatch = "expected a PEM certificate, its key, and the right key_password if the key has one"
            reason = mismatch if isinstance(error, ssl.SSLError) else error.strerror
            raise SettingsError(f"kafka.security: cannot use {files}: {reason}") from None
    elif security.key_file:
        raise SettingsError("kafka.security: key_file needs a cert_file")
    return given
