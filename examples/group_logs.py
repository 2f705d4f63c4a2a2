"""Groups raw log lines into templates. Run it with `python examples/group_logs.py`."""

