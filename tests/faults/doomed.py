"""`stream-canopy`, but once a file named after its process id appears, it dies by SIGKILL at that step."""

import os
import signal
import sys
from pathlib import Path

STEPS = ("before the script", "after the script", "after sending", "before the transaction ends", "after it")


def reach(step):
    order = Path(sys.argv[1], str(os.getpid()))
    if order.exists() and order.read_text() == step:
        os.kill(os.getpid(), signal.SIGKILL)


def surround(owner, method, before, after, when=lambda *arguments: True):
    original = getattr(owner, method)

    def surrounded(self, *arguments, **options):
        if counts := when(*arguments):
            reach(before)
        result = original(self, *arguments, **options)
        if counts:
            reach(after)
        return result

    setattr(owner, method, surrounded)


if __name__ == "__main__":
    from stream_canopy.broker import kafka_python, librdkafka
    from stream_canopy.cli import main
    from stream_canopy.store.connection import Store

    surround(Store, "script", STEPS[0], STEPS[1], lambda name, request, *blobs: request.get("outboxes"))
    for producer in (librdkafka._Producer, kafka_python._Producer):
        surround(producer, "send_offsets", STEPS[2], None)
        surround(producer, "commit", STEPS[3], STEPS[4])
    main(sys.argv[2:])
