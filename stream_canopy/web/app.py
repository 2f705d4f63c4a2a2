"""Puts the routes, the pages and the error replies together."""

from importlib.metadata import version
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from stream_canopy.client import Client, NotFound
from stream_canopy.errors import CanopyError, InputError
from stream_canopy.web import api, dashboard
from stream_canopy.web.guard import OPEN_PATH
from stream_canopy.web.replies import Json, Problem

# Named here, since the system's own table of types is wrong about scripts on some machines.
_MEDIA = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_PAGES = {"index.html": "/", "docs.html": "/docs"}


def make_app(client: Client) -> FastAPI:
    app = FastAPI(
        title="stream-canopy",
        version=version("stream-canopy"),
        description="Read-only queries on one model. With web.token, send `Authorization: Bearer TOKEN`.",
        docs_url=None,
        redoc_url=None,
        responses={"default": {"model": Problem, "description": "The cause, with a 4xx status or 503."}},
    )
    app.include_router(api.routes(client), prefix="/api")
    app.include_router(dashboard.routes(client), prefix="/dashboard", include_in_schema=False)
    for asset in (files(__package__) / "static").iterdir():
        if media := _MEDIA.get(PurePath(asset.name).suffix):
            _serve(app, _PAGES.get(asset.name, f"/static/{asset.name}"), asset.read_bytes(), media)
    _serve(app, OPEN_PATH, b"ok\n", "text/plain")
    for failure in (CanopyError, HTTPException, RequestValidationError):
        app.add_exception_handler(failure, _explain)
    return app


def _serve(app: FastAPI, path: str, content: bytes, media: str) -> None:
    async def reply(_: Request) -> Response:
        return Response(content, media_type=media)

    app.add_route(path, reply, include_in_schema=False)


async def _explain(_: Request, error: Any) -> Response:
    if isinstance(error, HTTPException):
        return Json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        return Json({"error": "; ".join(f"{own['loc'][-1]}: {own['msg']}" for own in error.errors())}, 422)
    if isinstance(error, NotFound | InputError):
        return Json({"error": str(error)}, 404 if isinstance(error, NotFound) else 422)
    return Json({"error": str(error)}, 503, {"retry-after": "1"})
