"""One wording for Kafka's errors, whichever library met them."""

from stream_canopy.broker.client import Denied
from stream_canopy.config.schema import KafkaSettings
from stream_canopy.errors import CanopyError, Unavailable

# Error codes of the Kafka protocol.
UNKNOWN_TOPIC = 3
TOO_LARGE = (10, 18)
TOPIC_DENIED = 29
GROUP_DENIED = 30
CLUSTER_DENIED = 31
TOPIC_EXISTS = 36
TRANSACTIONS_DENIED = 53
BAD_CREDENTIALS = 58
SIGN_IN_REFUSED = (33, 34, BAD_CREDENTIALS)

_HOPELESS = {
    17: "the topic's name is not valid",
    23: "workers of another kind use this consumer group; choose another kafka.group_id",
    26: "the session timeout is outside the broker's range; set session.timeout.ms in kafka.options",
    33: "the broker does not offer this kafka.security.mechanism",
    34: "the listener takes no SASL; check kafka.security.protocol",
    35: "the broker does not support the request",
    37: "the number of partitions is not valid",
    38: "the broker's default replication factor is more than it has brokers",
    40: "the topic's configuration is not valid",
    44: "the broker's policy forbids it",
    50: "the transaction timeout is above the broker's limit; set transaction.timeout.ms in kafka.options",
    82: "another worker has the same group.instance.id",
    87: "a topic refused a message as invalid, as a compacted topic does with one that has no key",
}


def failure(kafka: KafkaSettings, code: int | None, detail: str, doing: str, needs: str) -> CanopyError:
    """`doing` completes "cannot ...", and `needs` is the permission on a topic that it takes."""
    reasons = _HOPELESS | {
        TOPIC_DENIED: f"the account needs this permission on the topic: {needs}",
        # What a producer is told when its account may write to no topic at all.
        CLUSTER_DENIED: f"the account needs this permission on the topic: {needs}",
        GROUP_DENIED: f"the account needs the Read permission on group {kafka.group_id}",
        TRANSACTIONS_DENIED: (
            f"the account needs the Write permission on transactional ids that start with "
            f"{kafka.transactional_id}-; or set kafka.delivery to at_least_once"
        ),
        BAD_CREDENTIALS: "the broker refused the username, password or mechanism in kafka.security",
    }
    start = f"cannot {doing} (Kafka at {kafka.bootstrap_servers})"
    if code in reasons:
        return Denied(f"{start}: {reasons[code]}")
    return Unavailable(f"{start}: {' '.join(detail.split())}")


def needed_on(kafka: KafkaSettings, topic: str) -> str:
    """For an account that may not even see the topic, and so cannot tell whether it exists."""
    return (
        "Read, or Write to feed it" if topic == kafka.topics.input else "Write, and Create if it is missing"
    )


def unreachable(kafka: KafkaSettings, detail: str) -> Unavailable:
    return Unavailable(
        f"cannot reach Kafka at {kafka.bootstrap_servers} over {kafka.security.protocol}: "
        f"{' '.join(detail.split()) or 'no answer'}"
    )
