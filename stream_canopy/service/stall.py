"""Notices a Kafka consumer that has stopped fetching, or a group that was given nothing, with no error."""

from collections.abc import Mapping

_SECONDS = 20.0


class StallWatch:
    def __init__(self) -> None:
        self._since: dict[tuple[int, int] | None, float] = {}

    def has_stalled(self, now: float, behind: Mapping[int, int], unowned: bool) -> bool:
        """Call it when a poll has left nothing waiting.

        `behind` has the offset reached in each partition that holds more. `unowned`: no worker has any.
        """
        waits = [None] if unowned else behind.items()
        self._since = {wait: self._since.get(wait, now) for wait in waits}
        return now - min(self._since.values(), default=now) > _SECONDS
