"""The read-only HTTP API and the dashboard."""

from stream_canopy.web.server import Server

__all__ = ["Server"]
