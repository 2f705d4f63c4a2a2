"""The peers of the daemon: plain consumer loops, with no transactions and no store.

python -m benchmarks.loops CLIENT WORK FORMAT ADDRESS INPUT OUTPUT
"""

import sys
import uuid

import msgspec
import numpy as np

BATCH = 5000


class Record(msgspec.Struct):
    id: str
    vector: list[float]


class PackedRecord(msgspec.Struct):
    id: str
    vector: bytes


def librdkafka(address, source, target):
    from confluent_kafka import Consumer, Producer

    reading = {"group.id": uuid.uuid4().hex, "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}
    consumer = Consumer({"bootstrap.servers": address} | reading)
    producer = Producer({"bootstrap.servers": address, "queue.buffering.max.kbytes": 4_000_000})
    consumer.subscribe([source])

    def poll():
        while len(producer) > 50_000:
            producer.poll(0.001)
        producer.poll(0)
        return [(message.key(), message.value()) for message in consumer.consume(BATCH, 0.05)]

    return poll, lambda key, value: producer.produce(target, value, key)


def kafka_python(address, source, target):
    from kafka import KafkaConsumer, KafkaProducer

    consumer = KafkaConsumer(
        source, bootstrap_servers=address, group_id=uuid.uuid4().hex, auto_offset_reset="earliest"
    )
    producer = KafkaProducer(bootstrap_servers=address, linger_ms=5, batch_size=500_000)

    def poll():
        polled = consumer.poll(50, max_records=BATCH).values()
        return [(record.key, record.value) for records in polled for record in records]

    return poll, lambda key, value: producer.send(target, value, key)


def matrix(records):
    if isinstance(records[0], PackedRecord):
        return np.frombuffer(b"".join(record.vector for record in records), "<f4").reshape(len(records), -1)
    return np.array([record.vector for record in records])


def birch():
    from sklearn.cluster import Birch

    model = Birch(threshold=0.7 * 2.2, n_clusters=None)
    return lambda rows: model.partial_fit(rows).labels_.tolist()


def dbstream():
    from river.cluster import DBSTREAM

    # At its defaults it forgets each of a thousand clusters before it sees that one again.
    model = DBSTREAM(clustering_threshold=2.2, fading_factor=1e-6, cleanup_interval=10_000)

    def learn(rows):
        # It is not asked for labels, which would make it recluster for every record.
        for row in rows.tolist():
            model.learn_one(dict(enumerate(row)))
            yield None

    return learn


def main(client, work, format, address, source, target):
    poll, send = {"librdkafka": librdkafka, "kafka-python": kafka_python}[client](address, source, target)
    json = format == "json"
    decode = (msgspec.json.Decoder(Record) if json else msgspec.msgpack.Decoder(PackedRecord)).decode
    learn = {"birch": birch, "dbstream": dbstream}.get(work, lambda: None)()
    while True:
        if not (messages := poll()):
            continue
        records = [decode(value) for _, value in messages] if work != "copy" else []
        if learn:
            for record, label in zip(records, learn(matrix(records)), strict=True):
                send(record.id.encode(), msgspec.json.encode({"id": record.id, "cluster": label}))
        else:
            for key, value in messages:
                send(key, value)


if __name__ == "__main__":
    main(*sys.argv[1:])
