"""The service over HTTP."""

import hmac
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import from_json, to_json
from starlette.requests import ClientDisconnect

from tiffin.errors import TiffinError
from tiffin.serving.releases import UnknownRelease
from tiffin.serving.service import Service

MAX_BODY_BYTES = 1 << 20


def make_app(service: Service, token: str | None = None) -> FastAPI:
    """With a `token`, everything but /healthz needs it."""
    app = FastAPI(openapi_url=None)

    def authorise(request: Request) -> None:
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        # Header values arrive decoded as Latin-1.
        if token and not (
            scheme.lower() == "bearer" and hmac.compare_digest(offered.encode("latin-1"), token.encode())
        ):
            raise HTTPException(401, "Send the token as `Authorization: Bearer ...`.", {"WWW-Authenticate": "Bearer"})

    async def answer(request: Request, method: Callable[[dict[str, Any]], dict[str, Any]]) -> Response:
        authorise(request)
        body = await _read_object(request)
        try:
            return _json(await run_in_threadpool(method, body))
        except TiffinError as error:
            raise HTTPException(404 if isinstance(error, UnknownRelease) else 422, str(error)) from None

    @app.post("/v1/rank")
    async def rank(request: Request) -> Response:
        return await answer(request, service.rank)

    @app.post("/v1/recommend")
    async def recommend(request: Request) -> Response:
        return await answer(request, service.recommend)

    @app.get("/healthz")
    async def health() -> Response:
        return _json(service.health())

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        authorise(request)
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        service.metrics.refusals.labels(error.status_code).inc()
        return _json({"detail": error.detail}, status_code=error.status_code, headers=error.headers)

    return app


async def _read_object(request: Request) -> dict[str, Any]:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes.")
        parsed = from_json(body)
    except ClientDisconnect:
        raise HTTPException(400, "The connection closed before the body's end.") from None
    except ValueError as error:
        raise HTTPException(400, f"The body is not JSON: {error}.") from None
    if not isinstance(parsed, dict):
        raise HTTPException(400, "The body must be a JSON object.")
    return parsed


def _json(content: Any, **options: Any) -> Response:
    return Response(to_json(content), media_type="application/json", **options)
