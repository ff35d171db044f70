"""The coordinator's HTTP routes. Every request is signed by a member of the roster."""

import hashlib
import tempfile
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException

from chary.aggregate.errors import Refused
from chary.aggregate.http import wire
from chary.aggregate.http.exchange import Closed, Exchange
from chary.aggregate.protocol import derivation
from chary.aggregate.protocol.messages import Stage
from chary.core.http.server import capped_body
from chary.core.printable import printable
from chary.core.stored import Buffer

_BINARY = "application/octet-stream"
_CHUNK_BYTES = 1 << 16
_STAGE = "/rounds/{serial}/{stage}"


@dataclass(frozen=True)
class _Caller:
    client: int
    body_digest: str


def application(exchange: Exchange) -> FastAPI:
    app = FastAPI(openapi_url=None)
    roster, plan = exchange.roster, exchange.plan
    federation = derivation.federation(roster, plan)
    positions = {member.key.hex(): client for client, member in enumerate(roster.members)}
    sending: set[tuple[int, int, Stage]] = set()

    async def authenticate(request: Request) -> _Caller:
        """Runs before any of the body is read."""
        try:
            key, theirs, digest, signature = request.headers.get(wire.CREDENTIALS, "").split()
            statement = wire.request_statement(theirs, request.method, request.url.path, digest)
            roster[positions[key]].verify(bytes.fromhex(signature), statement)
        except (ValueError, KeyError, Refused):
            raise HTTPException(
                401, "The request is not signed by a member of its roster."
            ) from None
        if theirs != federation:
            exchange.hear_stray(positions[key], theirs)
            raise HTTPException(
                403, f"It uses roster {roster.fingerprint} and plan {plan.fingerprint}."
            )
        exchange.hear(positions[key])
        return _Caller(positions[key], digest)

    signed = Depends(authenticate)

    @app.exception_handler(Closed)
    async def closed(request: Request, error: Closed) -> Response:
        return JSONResponse({"detail": "That stage is not open to this client."}, 409)

    @app.exception_handler(Refused)
    async def refused(request: Request, error: Refused) -> Response:
        return JSONResponse({"detail": str(error)}, 400)

    @app.get("/status")
    async def status(caller: Annotated[_Caller, signed], after: int | None = None) -> Response:
        current = await exchange.status(caller.client, after)
        return Response(wire.STATUS.pack(current), media_type=_BINARY)

    @app.delete("/status", status_code=204)
    async def farewell(caller: Annotated[_Caller, signed], request: Request) -> None:
        exchange.farewell(caller.client, await _reason(caller, request))

    @app.get("/model", dependencies=[signed])
    async def model() -> Response:
        return StreamingResponse(_chunks(exchange.model_parts), media_type=_BINARY)

    @app.get(_STAGE)
    def ask(caller: Annotated[_Caller, signed], serial: int, stage: Stage) -> Response:
        return Response(exchange.request(caller.client, serial, stage), media_type=_BINARY)

    @app.delete(_STAGE, status_code=204)
    async def leave(
        caller: Annotated[_Caller, signed], serial: int, stage: Stage, request: Request
    ) -> None:
        reason = await _reason(caller, request)
        await run_in_threadpool(exchange.drop, caller.client, serial, stage, reason)

    @app.post(_STAGE, status_code=204)
    async def answer(
        caller: Annotated[_Caller, signed], serial: int, stage: Stage, request: Request
    ) -> None:
        seat = (caller.client, serial, stage)
        limit = await run_in_threadpool(exchange.answer_limit, *seat)
        if seat in sending:
            raise Closed
        sending.add(seat)
        try:
            # Uploads wait on disk for their turn to be added to the sum.
            with tempfile.SpooledTemporaryFile(_CHUNK_BYTES) as spool:
                digest = hashlib.sha256()
                async for chunk in capped_body(request, limit):
                    digest.update(chunk)
                    spool.write(chunk)
                if digest.hexdigest() != caller.body_digest:
                    raise HTTPException(400, "The body is not the one that was signed.")
                spool.seek(0)
                await run_in_threadpool(exchange.receive, *seat, spool)
        except HTTPException as error:
            if error.status_code == 413:
                with suppress(Closed):
                    await run_in_threadpool(exchange.drop, *seat, error.detail)
            raise
        finally:
            sending.discard(seat)

    return app


async def _reason(caller: _Caller, request: Request) -> str:
    """Why a client leaves, if it has said so and signed that."""
    body = b"".join([chunk async for chunk in capped_body(request, wire.MAX_REASON_BYTES)])
    if hashlib.sha256(body).hexdigest() != caller.body_digest:
        return ""
    return printable(" ".join(body.decode(errors="replace").split()))


async def _chunks(parts: list[Buffer]) -> AsyncIterator[memoryview]:
    """Small pieces, so that a slow reader holds no copy of the model."""
    for part in parts:
        for start in range(0, len(part), _CHUNK_BYTES):
            yield memoryview(part)[start : start + _CHUNK_BYTES]
