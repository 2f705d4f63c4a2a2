"""Listens, in the calling thread or in one of its own."""

import ipaddress
import socket
import threading
from typing import Any, Self

import uvicorn

from stream_canopy.client import Client
from stream_canopy.config import Settings
from stream_canopy.config.schema import WebSettings
from stream_canopy.errors import CanopyError, SettingsError
from stream_canopy.web.app import make_app
from stream_canopy.web.guard import Guard

_MOST_CONNECTIONS = 200
_SHUTDOWN_SECONDS = 3


class Server:
    """Takes its port when it is made. Call `run`, or use `with` to serve from a thread."""

    def __init__(self, settings: Settings) -> None:
        web, self._client = settings.web, Client.from_settings(settings)
        family, address = address_for(web)
        try:
            self._socket = socket.create_server(address, family=family)
        except OSError as error:
            raise CanopyError(
                f"cannot listen on {web.host} port {web.port} (web.host, web.port): {error.strerror}"
            ) from None
        # asyncio sets this only on sockets that it made itself. Without it each reply waits 40 ms.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host = "localhost" if ipaddress.ip_address(address[0]).is_unspecified else web.host
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}/"
        options = uvicorn.Config(
            Guard(make_app(self._client), web.host, _token(web)),
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            lifespan="off",
            ws="none",
            limit_concurrency=_MOST_CONNECTIONS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        self._uvicorn = uvicorn.Server(options)
        self._thread = threading.Thread(target=self.run, name="web", daemon=True)

    def run(self) -> None:
        with self._client, self._socket:
            self._uvicorn.run([self._socket])

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._uvicorn.should_exit = True
        self._thread.join()


def address_for(web: WebSettings) -> tuple[socket.AddressFamily, Any]:
    """Where to listen. Refuses an address that other machines can reach, unless there is a token."""
    try:
        found = socket.getaddrinfo(web.host, web.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise SettingsError(f"web.host: {web.host!r} is not an address or a known name") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    if not ipaddress.ip_address(address[0]).is_loopback and not _token(web):
        raise SettingsError(
            f"web.host {web.host} is open to other machines, so it needs web.token. Set "
            "STREAM_CANOPY_WEB__TOKEN to a long random text, such as `openssl rand -hex 24` prints"
        )
    return family, address


def _token(web: WebSettings) -> str:
    return web.token.reveal().strip() if web.token else ""
