"""Finds the topics in a stream of embeddings, without being told how many there are.

`embed` stands in for a real model, such as `SentenceTransformer("all-MiniLM-L6-v2").encode`.
"""

import numpy as np

from stream_canopy import CanopyClustering

TOPICS = [
    ["refund", "invoice", "charge", "card", "receipt", "twice", "price", "tax"],
    ["login", "password", "reset", "account", "locked", "code", "email", "denied"],
    ["parcel", "late", "tracking", "courier", "lost", "damaged", "address", "customs"],
    ["app", "crash", "update", "screen", "frozen", "slow", "install", "button"],
]
random = np.random.default_rng(0)

# Words of one topic point roughly the same way, as they do in a trained model.
meanings = {
    word: direction + random.normal(scale=0.5, size=384)
    for words, direction in zip(TOPICS, random.normal(size=(len(TOPICS), 384)), strict=True)
    for word in words
}


def embed(texts: list[str]) -> np.ndarray:
    means = np.array([np.mean([meanings[word] for word in text.split()], axis=0) for text in texts])
    return means + random.normal(size=means.shape)


tickets = [
    " ".join(random.choice(TOPICS[topic], 4, replace=False)) for topic in random.integers(4, size=2000)
]
vectors = embed(tickets)

model = CanopyClustering(metric="cosine")
for start in range(0, len(vectors), 500):
    model.partial_fit(vectors[start : start + 500])

topics = model.predict(vectors)
for topic in np.unique(topics):
    members = np.flatnonzero(topics == topic)
    print(f"{len(members):5}  " + "; ".join(tickets[row] for row in members[:3]))
