"""A TCP relay in front of Redis that can lose a commit's reply, or turn to another server."""

import re
import socket
import threading
from contextlib import suppress

from tests.servers.process import HOST

# The reply to a commit that was stored, with the totals of at least one canopy.
_STORED = re.compile(rb"\*\d+\r\n:3\r\n(:\d+\r\n)*\$[1-9]")


class Proxy:
    def __init__(self, target_port):
        self.target_port = target_port
        self.replies_to_lose = 0
        self._listener = socket.create_server((HOST, 0))
        self.url = f"redis://{HOST}:{self._listener.getsockname()[1]}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                try:
                    server = socket.create_connection((HOST, self.target_port))
                except OSError:
                    client.close()
                    continue
                for source, sink in ((client, server), (server, client)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=(source, sink), daemon=True).start()

    def _relay(self, source, sink):
        with suppress(OSError), source:
            while data := source.recv(1 << 18):
                if self.replies_to_lose and _STORED.match(data):
                    self.replies_to_lose -= 1
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
