"""The errors whose message is written for the user. The CLI prints them as one line."""


class CanopyError(Exception):
    """Something the user can put right; the message names the cause."""


class SettingsError(CanopyError, ValueError):
    """A setting is unknown, out of range, or at odds with the stored model."""


class InputError(CanopyError, ValueError):
    """A file or a set of records cannot be read."""


class Unavailable(CanopyError):
    """A server is down or busy. A running worker waits and tries again."""


class RecordsGone(CanopyError):
    """Kafka no longer holds records that the model has not counted."""
