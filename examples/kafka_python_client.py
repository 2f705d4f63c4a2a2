"""Sends vectors to a running model with kafka-python, and prints where each one went.

stream-canopy run --set canopy.t1=3 --set canopy.t2=2 &
python examples/kafka_python_client.py
"""

import argparse
import json
import random
import sys
import uuid

from kafka import KafkaConsumer, KafkaProducer

PLACES = [(0, 0), (20, 0), (0, 20)]


def send(servers: str, topic: str, count: int) -> set[str]:
    """Gives the ids of the records."""
    producer, ids, sends = KafkaProducer(bootstrap_servers=servers), set(), []
    for _ in range(count):
        vector = [random.gauss(middle, 1) for middle in random.choice(PLACES)]
        record = {"id": uuid.uuid4().hex, "vector": vector}
        ids.add(record["id"])
        # With the id as the key, a record's updates stay in order.
        sends.append(producer.send(topic, json.dumps(record).encode(), key=record["id"].encode()))
    for sent in sends:
        sent.get(timeout=60)  # raises if the broker did not take it
    producer.close()
    return ids


def print_assignments(servers: str, topic: str, waiting: set[str]) -> None:
    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=servers,
        auto_offset_reset="earliest",
        # kafka-python's default also shows aborted transactions, and so duplicates after a worker's crash.
        isolation_level="read_committed",
        consumer_timeout_ms=60_000,
    )
    for message in consumer:
        assignment = json.loads(message.value)
        if assignment["id"] in waiting:
            waiting.remove(assignment["id"])
            print(assignment["id"], "canopy", assignment["canopies"][0], "cluster", assignment["cluster"])
        if not waiting:
            break
    consumer.close()
    if waiting:
        sys.exit(f"{len(waiting)} records got no answer. Look at `stream-canopy status`.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--servers", default="localhost:9092")
    parser.add_argument("--input", default="records")
    parser.add_argument("--assignments", default="canopy.assignments")
    parser.add_argument("--count", type=int, default=300)
    options = parser.parse_args()
    print_assignments(
        options.servers, options.assignments, send(options.servers, options.input, options.count)
    )
