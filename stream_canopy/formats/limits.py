"""What a record may be. docs/messages.md states the same figures."""

MESSAGE_BYTES = 8 << 20
NESTING = 32
ID_LENGTH = 512
GROUP_LENGTH = 256
# Leaves room for Kafka's own framing under the clients' and brokers' default of about 1 MB.
OUTPUT_BYTES = 900_000
