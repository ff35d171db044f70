"""ASGI middleware that puts a monitor before a JSON prediction API."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic
from typing import Literal

import numpy as np
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Match, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from chary.core.checks import require, whole
from chary.core.errors import InputError
from chary.monitor.features.mapping import client_name
from chary.monitor.serving.bodies import Asked, read_answers, read_request
from chary.monitor.stores.base import DamagedState, StateError
from chary.monitor.watching.watch import Monitor, OverBudget, log

MAX_BODY = 16 << 20
RETRY_SECONDS = 5
_FLAGGED = "This account is suspended."  # the reason would teach a thief what to change


class _Refusal(Exception):
    def __init__(self, status: int, detail: str) -> None:
        self.response = JSONResponse({"detail": detail}, status)


class Middleware:
    """Watches the requests to `paths`, which may be templates such as "/models/{name}".

    A body is one record, a list of them, or an object with the list under `rows`. `client` names
    the authenticated caller of a request; without it, the client is the mapping's field in the
    body, or else the peer's address. In "log" mode an alarm is only logged. In "block" mode a
    flagged client gets 403, starting with the request that raised the alarm. The monitor's budget
    is enforced in both, with 429.
    """

    def __init__(
        self,
        app: ASGIApp,
        monitor: Monitor,
        paths: str | Iterable[str] = "/predict",
        *,
        mode: Literal["log", "block"] = "log",
        client: Callable[[Request], str | int | None] | None = None,
        rows: str | None = None,
        max_body: int = MAX_BODY,
    ) -> None:
        require(mode in ("log", "block"), f'mode must be "log" or "block", not {mode!r}.')
        whole(max_body, "max_body", least=1)
        paths = [paths] if isinstance(paths, str) else list(paths)
        require(paths and all(p.startswith("/") for p in paths), "Each path must start with /.")
        self._app, self._monitor, self._identify = app, monitor, client
        self._routes = [Route(path, self) for path in paths]
        self._block, self._rows, self._max_body = mode == "block", rows, max_body
        # Whoever enforces something must not answer what it could not count.
        self._strict = self._block or monitor.budget is not None
        self._retry_at = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watched = any(route.matches(scope)[0] == Match.FULL for route in self._routes)
        if not watched or scope["method"] == "OPTIONS":
            return await self._app(scope, receive, send)
        parts, size, more = [], 0, True
        while more and size <= self._max_body:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            parts.append(message.get("body", b""))
            size, more = size + len(parts[-1]), message.get("more_body", False)
        body = b"".join(parts)
        unread: list[Message] = [{"type": "http.request", "body": body, "more_body": more}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        try:
            client, asked = await run_in_threadpool(self._before, Request(scope), body)
        except _Refusal as refusal:
            return await refusal.response(scope, receive, send)
        if asked is None:
            return await self._app(scope, replay, send)
        return await self._answer(client, asked, scope, replay, send)

    async def _answer(
        self, client: str, asked: Asked, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Run the application, and hold its response back until the monitor has seen it."""
        held: list[Message] = []
        finished = False

        async def hold(message: Message) -> None:
            nonlocal finished
            held.append(message)
            if message["type"] != "http.response.body" or message.get("more_body"):
                return
            finished = True
            try:
                await run_in_threadpool(self._after, client, asked, held)
            except _Refusal as refusal:
                await refusal.response(scope, receive, send)
            else:
                for each in held:
                    await send(each)

        # An answer that is compressed, or sent by one of the server's extensions, cannot be read.
        headers = [header for header in scope["headers"] if header[0] != b"accept-encoding"]
        try:
            await self._app({**scope, "headers": headers, "extensions": {}}, receive, hold)
        finally:
            if not finished:
                with suppress(StateError):
                    await run_in_threadpool(self._monitor.refund, client, len(asked.rows))

    def _before(self, request: Request, body: bytes) -> tuple[str, Asked | None]:
        """The client and its queries, or None for a request that is served unwatched."""
        monitor, asked, fault = self._monitor, None, None
        fits = len(body) <= self._max_body
        try:
            require(fits, f"The body is over the limit of {self._max_body:,} bytes.")
            query = dict(request.query_params)
            asked = read_request(monitor.calibration.mapping, body, query, self._rows)
        except InputError as error:
            fault = error
        except RecursionError:  # the parser takes a few more levels than what reads its result
            fault = InputError("The request is nested too deeply.")
        named = self._identify(request) if self._identify else asked and asked.client
        if named is None and request.client:
            named = f"address:{request.client.host}"
        client = client_name(named)
        if asked is None:
            if self._strict and client not in monitor.allow:
                raise _Refusal(400 if fits else 413, str(fault))
            log.warning("A request of client %r goes unwatched. %s", client, fault)
            return client, None
        if self._retry_at and not self._strict:
            if monotonic() < self._retry_at:
                return client, None
            self._retry_at = monotonic() + RETRY_SECONDS  # this request alone tries the store
        try:
            if self._block and monitor.status(client).alarm:
                raise _Refusal(403, _FLAGGED)
            monitor.admit(client, len(asked.rows))
        except OverBudget as error:
            raise _Refusal(429, str(error)) from None
        except StateError as error:
            self._lost_state(error)
        return client, asked

    def _after(self, client: str, asked: Asked, messages: list[Message]) -> None:
        monitor, made, count = self._monitor, self._monitor.calibration, len(asked.rows)
        try:
            if not 200 <= messages[0]["status"] < 300:
                return monitor.refund(client, count)
            body = b"".join(message.get("body", b"") for message in messages[1:])
            try:
                answers = read_answers(made.mapping, body, count, made.outcomes.width)
                status = monitor.observe(client, asked.rows, answers)
            except InputError as error:
                log.error("The answer to client %r cannot be read. %s", client, error)
                if self._strict and client not in monitor.allow:
                    monitor.refund(client, count)
                    raise _Refusal(500, "The monitor cannot read the answer.") from None
                status = monitor.observe(client, asked.rows, np.full(count, np.nan))
        except StateError as error:
            return self._lost_state(error)
        self._retry_at = 0.0
        if status.alarm_at and status.alarm_at > status.queries - count:
            log.warning(
                "Alarm for client %r at query %d: %s.", client, status.alarm_at, status.reason
            )
        if status.alarm and self._block:
            raise _Refusal(403, _FLAGGED)
        return None

    def _lost_state(self, error: StateError) -> None:
        log.error("%s", error)
        # A store that hangs must not hold up every answer of an API that is only being logged.
        if not isinstance(error, DamagedState):
            self._retry_at = monotonic() + RETRY_SECONDS
        if self._strict:
            raise _Refusal(503, "The monitor is unavailable. Try again later.") from None
