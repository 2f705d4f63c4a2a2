"""Benchmarks, with the peers side by side. Run `python -m benchmarks --help`."""
