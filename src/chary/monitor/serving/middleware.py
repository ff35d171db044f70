"""ASGI middleware that puts a monitor before a JSON prediction API."""

import inspect
import math
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, Literal, TypeVar

from numpy.typing import NDArray
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from chary.core.checks import choice, require, whole
from chary.core.errors import CharyError, InputError
from chary.monitor.features.roles import client_name
from chary.monitor.serving.bodies import Asked, read_answers, read_request
from chary.monitor.serving.paths import Paths
from chary.monitor.serving.workers import Workers, wait
from chary.monitor.stores import MEMORY
from chary.monitor.stores.base import DamagedState, StateError
from chary.monitor.watching.budgets import OverBudget
from chary.monitor.watching.status import Status
from chary.monitor.watching.watch import Monitor, log

MAX_BODY = 16 << 20
RETRY_SECONDS = 5
PATIENCE_SECONDS = 0.18  # that a request waits for the store, in all, in log mode
_SMALL_BODY = 4096  # is read faster than a thread could be woken
_FLAGGED = "This account is suspended."  # the reason would teach a thief what to change
_STREAMS = ("event-stream", "ndjson", "jsonl", "json-seq")

T = TypeVar("T")
Identify = Callable[[Request], str | int | Awaitable[str | int | None] | None]


class _Refusal(Exception):
    def __init__(self, status: int, detail: str, retry_after: int | None = None) -> None:
        headers = {"Retry-After": str(retry_after)} if retry_after else None
        self.response = JSONResponse({"detail": detail}, status, headers)


_unavailable = partial(_Refusal, 503, "The monitor is unavailable. Try again later.", RETRY_SECONDS)


@dataclass
class _Call:
    client: str
    asked: Asked
    size: int
    patience: float | None  # what is left of it

    @property
    def count(self) -> int:
        return len(self.asked.records)


class Middleware:
    """ASGI middleware that watches the requests to a JSON prediction API.

    The monitor's budget is enforced in both modes, with 429.

    Args:
        app: The application, on asyncio.
        monitor: The monitor that observes its requests.
        paths: The routes that give predictions. They may be templates, as "/models/{name}".
        mode: "log" only logs an alarm. "block" answers a flagged client with 403, starting with
            the request that raised the alarm.
        client: A function, async or not, that names the authenticated caller of a request.
            Without it, the client is the calibration's field in the body, or the peer's address.
        rows: The key under which a request holds its list of records, if it does.
        max_body: The most bytes that a watched request may have.
    """

    def __init__(
        self,
        app: ASGIApp,
        monitor: Monitor,
        paths: str | Iterable[str] = "/predict",
        *,
        mode: Literal["log", "block"] = "log",
        client: Identify | None = None,
        rows: str | None = None,
        max_body: int = MAX_BODY,
    ) -> None:
        require(client is None or callable(client), "`client` must be a function of the request.")
        self.app, self._monitor, self._identify = app, monitor, client
        self._paths, self._rows = Paths(app, paths), rows
        self._block = choice(mode, "mode", ("log", "block")) == "block"
        self._max_body = whole(max_body, "max_body", least=1)
        # Whoever enforces something must not answer what it could not count.
        self._strict = self._block or monitor.budget is not None
        self._admitting, self._observing = Workers(8), Workers(4)
        self._retry_at, self._heard, self._checked = 0.0, -math.inf, False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, partial(self._start, send))
        if not self._checked:  # this server has no start-up to fail
            try:
                await run_in_threadpool(self._check)
            except CharyError as error:
                log.error("%s", error)
        if scope.get("method") == "OPTIONS" or scope not in self._paths:
            return await self.app(scope, receive, send)
        if scope["type"] != "http":
            if self._strict:
                return await send({"type": "websocket.close", "code": 1008})
            self._unwatched("websocket", "A WebSocket on a watched path goes unwatched.")
            return await self.app(scope, receive, send)
        parts, size, more = [], 0, True
        while more and size <= self._max_body:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            parts.append(message.get("body", b""))
            size, more = size + len(parts[-1]), message.get("more_body", False)
        body = b"".join(parts)
        try:
            call = await self._admit(Request(scope, _replaying(body, False, receive)), body)
        except _Refusal as refusal:
            return await self._refuse(refusal, scope, receive, send)
        replay = _replaying(body, more, receive)
        return await (
            self._answer(call, scope, replay, send) if call else self.app(scope, replay, send)
        )

    async def _start(self, send: Send, message: Message) -> None:
        if message["type"] == "lifespan.startup.complete":
            try:
                await run_in_threadpool(self._check)
            except CharyError as error:
                await send({"type": "lifespan.startup.failed", "message": str(error)})
                raise
        # The application reports the error above once more, and a server takes only one answer.
        if message["type"] != "lifespan.startup.failed" or not self._checked:
            await send(message)

    def _check(self) -> None:
        self._checked = True
        self._paths.require_served()
        self._monitor._embedder()
        if self._monitor.state == MEMORY:
            log.warning(
                "The monitor's state is in this process's memory: other workers do not share its "
                "alarms and budgets, and a restart clears them. Give it a `state`."
            )

    async def _admit(self, request: Request, body: bytes) -> _Call | None:
        """The client and its queries, or None for a request that is served unwatched."""
        monitor, asked, fault, fits = self._monitor, None, "", len(body) <= self._max_body
        try:
            require(fits, f"The body is over the limit of {self._max_body:,} bytes.")
            read = partial(read_request, monitor.calibration.mapping, body)
            asked = await _reading(body, read, dict(request.query_params), self._rows)
        except InputError as error:
            fault = str(error)
        client = await self._client(request, asked)
        if asked is None:
            if self._strict and client not in monitor.allow:
                raise _Refusal(400 if fits else 413, fault)
            self._unwatched("request", f"A request of client {client!r} goes unwatched. {fault}")
            return None
        call = _Call(client, asked, len(body), None if self._block else PATIENCE_SECONDS)
        if self._strict and client not in monitor.allow:
            await self._await_reservation(call)
        return call

    async def _await_reservation(self, call: _Call) -> None:
        began, reserved = monotonic(), self._admitting.start(partial(self._reserve, call))
        await wait(reserved, call.patience)
        # A store that still answers other requests is busy, not hung.
        while not reserved.done() and (more := self._heard + PATIENCE_SECONDS - monotonic()) > 0:
            await wait(reserved, more)
        if not reserved.done():
            if not reserved.cancel():
                reserved.add_done_callback(partial(self._release, call))
            log.error("The monitor's state does not answer, so no budget can be reserved.")
            raise _unavailable()
        reserved.result()
        call.patience = call.patience and max(0.0, call.patience - (monotonic() - began))

    async def _client(self, request: Request, asked: Asked | None) -> str:
        named: Any = asked.client if asked else None
        if self._identify:
            try:
                named = await run_in_threadpool(self._identify, request)
                named = await named if inspect.isawaitable(named) else named
            except Exception:  # the application gives its own answer to a caller without a name
                log.exception("The `client` function failed, so the peer's address stands in.")
                named = None
        if named is None and request.client:
            named = f"address:{request.client.host}"
        return client_name(named)

    async def _answer(self, call: _Call, scope: Scope, receive: Receive, send: Send) -> None:
        """Run the application. Its response waits for the monitor, which does not read a stream."""
        held: list[Message] = []
        predicts, stage = self._monitor.calibration.outcomes.given, "holding"

        async def hold(message: Message) -> None:
            nonlocal stage
            if stage != "holding":
                return await send(message) if stage == "passing" else None
            held.append(message)
            answered = 200 <= held[0]["status"] < 300
            readable = (
                answered
                and predicts
                and not _is_stream(Headers(raw=list(held[0].get("headers", ()))))
            )
            if readable and (message["type"] != "http.response.body" or message.get("more_body")):
                return None
            stage = "refused"
            try:
                if answered:
                    await self._observe(call, await self._answers(call, held) if readable else None)
                else:
                    await self._refund(call)
            except _Refusal as refusal:
                return await self._refuse(refusal, scope, receive, send)
            stage = "passing"
            for each in held:
                await send(each)
            return None

        inner = scope
        if predicts:  # what is compressed, or sent by a server's extension, cannot be read
            headers = [header for header in scope["headers"] if header[0] != b"accept-encoding"]
            inner = {**scope, "headers": headers, "extensions": {}}
        try:
            await self.app(inner, receive, hold)
        finally:
            if stage == "holding":
                await self._refund(call)

    async def _answers(self, call: _Call, messages: list[Message]) -> NDArray[Any] | None:
        made, body = self._monitor.calibration, b"".join(m.get("body", b"") for m in messages[1:])

        def read() -> NDArray[Any] | None:
            answers = read_answers(made.mapping, body, call.count, made.outcomes.width)
            made.outcomes.read(answers, call.count)
            return answers

        try:
            return await _reading(body, read)
        except InputError as error:
            log.error("The answer to client %r cannot be read. %s", call.client, error)
            if self._strict and call.client not in self._monitor.allow:
                await self._refund(call)
                raise _Refusal(500, "The monitor cannot read the answer.") from None
            return None

    async def _observe(self, call: _Call, answers: NDArray[Any] | None) -> None:
        if self._observing.full and not self._block:
            return self._unwatched("backlog", "The monitor is behind, and skips a request.")
        done = self._observing.start(partial(self._record, call, answers), call.size)
        await wait(done, call.patience)
        if self._block and call.client not in self._monitor.allow:
            if (status := done.result()) is None:
                await self._refund(call)
                raise _unavailable()
            if status.alarm:
                raise _Refusal(403, _FLAGGED)
        return None

    async def _refund(self, call: _Call) -> None:
        if self._monitor.budget is not None:
            await wait(self._admitting.start(partial(self._release, call)), call.patience)

    async def _refuse(self, refusal: _Refusal, scope: Scope, receive: Receive, send: Send) -> None:
        self._monitor.metrics.count("refused", refusal.response.status_code)
        await refusal.response(scope, receive, send)

    def _reserve(self, call: _Call) -> None:
        try:
            if self._block and self._monitor.status(call.client).alarm:
                raise _Refusal(403, _FLAGGED)
            self._monitor.admit(call.client, call.count)
            self._heard = monotonic()
        except OverBudget as error:
            self._heard = monotonic()
            raise _Refusal(429, str(error), error.retry_after) from None
        except StateError as error:
            log.error("%s", error)
            raise _unavailable() from None

    def _release(self, call: _Call, reserved: Future[None] | None = None) -> None:
        if reserved is None or not reserved.exception():
            with suppress(StateError):
                self._monitor.refund(call.client, call.count)

    def _record(self, call: _Call, answers: NDArray[Any] | None) -> Status | None:
        monitor = self._monitor
        if not self._strict and monotonic() < self._retry_at:
            monitor.metrics.count("unwatched", "state")
            return None
        try:
            inputs = call.asked.mapping.read(call.asked.records, monitor._embedder())
            status = monitor._observe(call.client, inputs, answers)
        except Exception as error:  # nobody may be waiting for this thread any more
            log.error("%s", error, exc_info=not isinstance(error, CharyError))
            monitor.metrics.count(
                "unwatched", "state" if isinstance(error, StateError) else "error"
            )
            if isinstance(error, StateError) and not isinstance(error, DamagedState):
                self._retry_at = monotonic() + RETRY_SECONDS
            return None
        self._heard = monotonic()
        _log_news(status, since=status.queries - call.count)
        return status

    def _unwatched(self, cause: str, message: str) -> None:
        self._monitor.metrics.count("unwatched", cause)
        log.warning("%s", message)


def _log_news(status: Status, since: int) -> None:
    if status.alarm_at and status.alarm_at > since:
        where = f", in {', '.join(status.fields)}" if status.fields else ""
        facts = status.client, status.alarm_at, status.reason, where
        log.warning("Alarm for client %r at query %d: %s%s.", *facts)
    for notice in status.notices:
        if notice.since > since:
            log.warning("Notice for client %r: %s.", status.client, notice)


async def _reading(body: bytes, read: Callable[..., T], *arguments: Any) -> T:
    try:
        if len(body) <= _SMALL_BODY:
            return read(*arguments)
        return await run_in_threadpool(read, *arguments)
    except RecursionError:  # the parser takes a few more levels than what reads its result
        raise InputError("The body is nested too deeply.") from None


def _replaying(body: bytes, more: bool, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": more}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _is_stream(headers: Headers) -> bool:
    kind = headers.get("content-type", "")
    unsized = "content-length" not in headers and kind and "json" not in kind
    return bool(unsized) or any(stream in kind for stream in _STREAMS)
