"""The real server on a loopback port, and a plain HTTP client for it."""

import http.client
import json
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from stream_canopy.web import Server


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Site:
    def __init__(self, url):
        self.url = url

    def ask(self, path, body=None, method=None, **headers):
        """A dictionary goes as JSON."""
        body = json.dumps(body) if isinstance(body, dict) else body
        with closing(http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=120)) as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def json(self, path, body=None):
        reply = self.ask(path, body)
        assert reply.status == 200, reply.body
        return reply.json


@contextmanager
def serving(rig, more=None):
    with Server(rig.settings({"web.port": 0} | (more or {}))) as server:
        yield Site(server.url)
