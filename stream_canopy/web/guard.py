"""Decides who may ask, and tells browsers what the pages may do."""

import base64
import hashlib
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

OPEN_PATH = "/healthz"
# Trusted Types make the browser itself refuse any text that a script would turn into markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, host: str, token: str) -> None:
        self._app, self._names = app, {"localhost", host.lower()}
        self._digest = _digest(token.encode()) if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = None if scope["path"] == OPEN_PATH else self._refusal(Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers) -> Response | None:
        if self._digest is None:
            # Any web site can point its own name at 127.0.0.1, and its pages could then read the answers.
            if self._is_local(headers.get("host", "")):
                return None
            return JSONResponse({"error": "set web.token to answer under any name but localhost"}, 403)
        if hmac.compare_digest(_digest(_offered(headers.get("authorization", ""))), self._digest):
            return None
        return JSONResponse(
            {"error": "send web.token as `Authorization: Bearer TOKEN`, or as the password of any user"},
            401,
            {"www-authenticate": 'Basic realm="stream-canopy: the password is web.token", charset="UTF-8"'},
        )

    def _is_local(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False


def _offered(authorization: str) -> bytes:
    scheme, _, credentials = authorization.encode("latin-1").partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    try:
        return base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == b"basic" else b""
    except ValueError:
        return b""


def _digest(token: bytes) -> bytes:
    """Of one length, so that the time a comparison takes tells nothing of the token's."""
    return hashlib.sha256(token).digest()
