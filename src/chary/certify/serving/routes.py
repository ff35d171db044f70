"""The HTTP routes of a certified service."""

import asyncio
import math
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

import fastapi
from fastapi import Depends, FastAPI, HTTPException, Response
from fastapi.responses import JSONResponse

from chary.certify.protocol.messages import Request
from chary.certify.server.service import Service
from chary.certify.serving.key_cache import Busy, KeyCache
from chary.certify.serving.pool import Pool, WorkerLost
from chary.certify.serving.worker import BadKeys, Job, read_keys
from chary.core.errors import CharyError
from chary.core.http.server import capped_body, require_token

BINARY = "application/octet-stream"
# A sender has this long, and a second more for each SLOWEST_RATE bytes that have arrived.
GRACE_SECONDS, SLOWEST_RATE = 120.0, 50_000


class Admission:
    """Counts the requests that hold memory: those arriving, waiting and running."""

    def __init__(self, limit: int) -> None:
        self.limit, self.count = limit, 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        if self.count >= self.limit:
            raise Busy("The server's queue is full.")
        self.count += 1
        try:
            yield
        finally:
            self.count -= 1


def application(
    service: Service, pool: Pool, cache: KeyCache, queue: int, token: str | None
) -> FastAPI:
    card, card_bytes = service.card, service.card.to_bytes()
    admission = Admission(len(pool.workers) + queue)
    pause = str(min(math.ceil(service.report.seconds), 60))
    no_keys = "The server does not hold these keys. Upload them."

    async def authenticate(request: fastapi.Request) -> None:
        require_token(request, token)

    app = FastAPI(openapi_url=None, dependencies=[Depends(authenticate)])

    @app.exception_handler(CharyError)
    async def explain(_: fastapi.Request, error: CharyError) -> Response:
        if isinstance(error, Busy):
            return JSONResponse({"detail": str(error)}, 503, {"Retry-After": pause})
        return JSONResponse({"detail": str(error)}, 500 if isinstance(error, WorkerLost) else 400)

    @app.exception_handler(OSError)
    async def explain_disk(_: fastapi.Request, error: OSError) -> Response:
        return JSONResponse({"detail": f"The server failed: {error.strerror}."}, 500)

    @app.get("/v1/card")
    async def get_card() -> Response:
        return Response(card_bytes, media_type=BINARY)

    @app.get("/v1/status")
    async def get_status() -> dict[str, Any]:
        return {"workers": len(pool.workers), "busy": pool.busy, "requests": admission.count}

    @app.get("/v1/keys/{key_id}", status_code=204)
    async def find_keys(key_id: str) -> None:
        if key_id not in cache:
            cache.check_vacancy()  # Better said now than after a client has sent its keys.
            raise HTTPException(404, no_keys)

    @app.put("/v1/keys/{key_id}", status_code=204)
    async def put_keys(key_id: str, request: fastapi.Request) -> None:
        if key_id in cache:
            return
        with cache.draft() as draft:
            with draft.open("wb") as file:
                async for chunk in _body(request, card.key_bytes):
                    file.write(chunk)
                file.flush()
                await asyncio.to_thread(os.fsync, file.fileno())
            read_keys(service, Job(key_id, draft))  # Garbage need not wait for a worker.
            await pool.run(Job(key_id, draft))
            cache.admit(draft, key_id)

    @app.post("/v1/evaluate")
    async def evaluate(request: fastapi.Request) -> Response:
        with admission():
            body = b"".join([chunk async for chunk in _body(request, card.request_bytes)])
            sealed = Request.from_bytes(body)
            if sealed.card_id != card.id:
                raise HTTPException(409, "The request is for another card than this server's.")
            if sealed.key_id not in cache:
                raise HTTPException(404, no_keys)
            with cache.using(sealed.key_id) as keys:
                try:
                    reply = await pool.run(Job(sealed.key_id, keys, body))
                except BadKeys:  # They were checked on arrival, so the disk has damaged them.
                    cache.forget(sealed.key_id)
                    raise HTTPException(404, no_keys) from None
            return Response(reply, media_type=BINARY)

    return app


async def _body(request: fastapi.Request, limit: int) -> AsyncIterator[bytes]:
    """The body, from a sender who may not hold a place by sending slowly or not at all."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + GRACE_SECONDS
    chunks = capped_body(request, limit)
    while True:
        try:
            async with asyncio.timeout_at(min(deadline, clock() + GRACE_SECONDS)):
                chunk = await anext(chunks)
        except StopAsyncIteration:
            return
        except TimeoutError:
            raise HTTPException(408, "The request arrived too slowly.") from None
        deadline += len(chunk) / SLOWEST_RATE
        yield chunk
