"""Holds a model still while it is read or replaced as a whole. Workers wait, and Kafka keeps the records."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from stream_canopy.errors import CanopyError
from stream_canopy.store.connection import Store
from stream_canopy.store.keys import Keys, new_stamp

# If the holder dies, the workers go on after this long.
_LEASE_SECONDS = 10


class Pause:
    def __init__(self, store: Store, token: str) -> None:
        self._store, self._token = store, token
        self.draft = store.draft()

    def check(self) -> None:
        with self._store.redis() as client:
            self._require(client.get(self._store.keys.pause) == self._token.encode())

    def adopt(self, names: Iterable[str], meta: Mapping[str, Any]) -> None:
        """Puts these keys of the draft in place of the model's, all at once."""
        request = {
            "pause": self._token,
            "keys": [Keys._fields.index(name) + 1 for name in names],
            "meta": [item for pair in meta.items() for item in pair],
        }
        self._require(self._store.script("adopt", request, durable=True, more=self.draft.keys))

    def _require(self, held: bool) -> None:
        if not held:
            raise CanopyError(f"model {self._store.name} did not stay paused, so nothing was done. Try again")


@contextmanager
def paused(store: Store) -> Iterator[Pause]:
    token, done = new_stamp(), threading.Event()
    with store.redis() as client:
        lock = client.lock(store.keys.pause, timeout=_LEASE_SECONDS, thread_local=False)
        if not lock.acquire(blocking_timeout=_LEASE_SECONDS + 1, token=token):
            raise CanopyError(f"another export, import or rebuild of model {store.name} is under way")
        client.unlink(*store.draft().keys)

    def renew() -> None:
        with suppress(CanopyError), store.redis():
            while not done.wait(_LEASE_SECONDS / 10):
                lock.reacquire()

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield Pause(store, token)
    finally:
        done.set()
        renewer.join()
        with suppress(CanopyError), store.redis() as client:
            lock.reacquire()  # fails if the draft may be another's by now
            client.unlink(*store.draft().keys)
            lock.release()
