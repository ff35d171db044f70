"""The HTTP routes of a certified service."""

import asyncio
import math
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fastapi
from fastapi import Depends, FastAPI, HTTPException, Response
from fastapi.responses import JSONResponse

from chary.certify.protocol.card import Card
from chary.certify.protocol.keys import MANIFEST_BYTES, EvaluationKeys, Manifest
from chary.certify.protocol.messages import Relay, Request
from chary.certify.server.service import Service
from chary.certify.server.session import Session
from chary.certify.server.workers import BadKeys, load_anew, perform
from chary.certify.serving.exchanges import Exchanges
from chary.certify.serving.key_cache import Busy, KeyCache
from chary.certify.serving.pool import Pool, WorkerLost
from chary.core.errors import CharyError, InputError
from chary.core.http.server import capped_body, require_token
from chary.core.stored import kind_of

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
    service: Service, pools: dict[Card, Pool], cache: KeyCache, queue: int, token: str | None
) -> FastAPI:
    """`pools` has the workers for each route that is served, the interactive one first."""
    card_bytes, usual = service.card.to_bytes(), service.interactive
    workers = len(pools[usual.card].workers)
    admission, exchanges = Admission(workers + queue), Exchanges()
    pause = str(min(math.ceil(usual.report.seconds), 60))
    most_keys = max(card.key_bytes for card in pools)
    most_message = max(size for card in pools for size in card.message_bytes[::2])

    def served(card_id: str) -> Card:
        card = service.route_of(card_id).card
        if card.id != card_id:
            raise HTTPException(409, "That was made for another card than this server's.")
        if card not in pools:
            cause = "gives no labels on" if card.selects else "lacks the memory or the quota for"
            raise HTTPException(409, f"This server {cause} the one-message route. Use `ask`.")
        return card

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
        return {
            "workers": workers,
            "busy": sum(pool.busy for pool in pools.values()),
            "requests": admission.count,
            "exchanges": len(exchanges),
        }

    @app.get("/v1/keys/{key_id}", status_code=204)
    async def find_keys(key_id: str) -> None:
        if key_id not in cache:
            # Better said now than after a client has sent its keys.
            cache.check_vacancy(usual.card.key_bytes)
            raise HTTPException(404, no_keys)

    @app.put("/v1/keys/{key_id}", status_code=204)
    async def put_keys(key_id: str, request: fastapi.Request) -> None:
        if key_id in cache:
            return
        chunks, head = _body(request, most_keys), b""
        while len(head) < MANIFEST_BYTES and (chunk := await anext(chunks, None)) is not None:
            head += chunk
        manifest = Manifest.kind.unpack(head[:MANIFEST_BYTES], source="The upload")
        card = served(manifest.card_id)
        if manifest.key_id != key_id:
            raise InputError("These keys were sent under the id of others.")
        with cache.draft(card.key_bytes) as draft:
            await _write(draft, head, chunks, card.key_bytes)
            _check_framing(draft)  # Garbage need not wait for a worker.
            await pools[card].run(key_id, draft, load_anew)
            cache.admit(draft, key_id)

    @app.post("/v1/evaluate")
    async def evaluate(request: fastapi.Request) -> Response:
        with admission():
            body = b"".join([chunk async for chunk in _body(request, most_message)])
            message, progress = _parsed(body), None
            card = served(message.card_id)
            if isinstance(message, Request) and len(body) > card.request_bytes:
                raise HTTPException(413, "The request is too large for its card.")
            if isinstance(message, Relay) and not (progress := exchanges.take(message)):
                raise HTTPException(410, "This exchange has expired or moved on. Start again.")
            if message.key_id not in cache:
                raise HTTPException(404, no_keys)
            with cache.using(message.key_id) as keys:
                try:
                    answer, progress = await pools[card].run(
                        message.key_id, keys, perform, Session._step, message, progress
                    )
                except BadKeys:  # They were checked on arrival, so the disk has damaged them.
                    cache.forget(message.key_id)
                    raise HTTPException(404, no_keys) from None
            if progress:
                exchanges.keep(progress)
            return Response(answer.to_bytes(), media_type=BINARY)

    return app


def _parsed(body: bytes) -> Request | Relay:
    return Relay.from_bytes(body) if kind_of(body) == Relay.kind.name else Request.from_bytes(body)


async def _write(path: Path, head: bytes, chunks: AsyncIterator[bytes], limit: int) -> None:
    with path.open("wb") as file:
        file.write(head)
        async for chunk in chunks:
            if file.tell() + len(chunk) > limit:
                raise HTTPException(413, f"The upload is too large: the limit is {limit:,} bytes.")
            file.write(chunk)
        file.flush()
        await asyncio.to_thread(os.fsync, file.fileno())


def _check_framing(keys: Path) -> None:
    try:
        EvaluationKeys.load(keys)
    except InputError as error:
        raise InputError(str(error).replace(str(keys), "The upload")) from None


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
