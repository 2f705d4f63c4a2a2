"""Kafka: one small protocol and two thin clients."""
