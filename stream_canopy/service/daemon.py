"""Puts a worker together from the settings."""

from stream_canopy import broker
from stream_canopy.config import Settings
from stream_canopy.service.refiner import RefinerProcess
from stream_canopy.service.worker import Worker
from stream_canopy.spaces import with_defaults
from stream_canopy.store.connection import Store


def open_worker(settings: Settings) -> Worker:
    settings = with_defaults(settings)
    return Worker(settings, broker.connect(settings), Store(settings), RefinerProcess(settings))
