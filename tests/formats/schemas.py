"""A small Schema Registry on loopback."""

import base64
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer


class SchemaServer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.requests = {}, []
        self.failure = self.login = None
        self.has_guids = True
        self._count = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, schema, subject="records-value", **more):
        """Gives the frames that name the schema by id and by GUID."""
        self._count += 1
        guid = uuid.UUID(int=self._count)
        stored = {"schema": json.dumps(schema), **more}
        registered = {"subject": subject, "version": 1, "id": self._count, "guid": str(guid), **stored}
        self.replies |= {f"/schemas/ids/{self._count}": stored, f"/schemas/guids/{guid}": stored}
        self.replies |= {f"/subjects/{subject}/versions/{version}": registered for version in (1, "latest")}
        return b"\0" + self._count.to_bytes(4), b"\1" + guid.bytes

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        server.requests.append(path)
        if (
            server.login
            and self.headers["Authorization"] != f"Basic {base64.b64encode(server.login).decode()}"
        ):
            status, reply = 401, {"error_code": 401, "message": "Unauthorized"}
        elif server.failure:
            status, reply = server.failure
        elif "/guids/" in path and not server.has_guids:
            status, reply = 404, {"error_code": 0, "message": "Could not find resource for full path"}
        elif path in server.replies:
            status, reply = 200, server.replies[path]
        else:
            status, reply = 404, {"error_code": 40403, "message": "Schema not found"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    def log_message(self, *message):
        pass
