"""What a node runs outside an app's mods, where Flower sends an exception's text to the server.

That is the import of the app's module, and the function under `@app.lifespan()`. A mod can reach
neither, so Flower's own functions are wrapped.
"""

import sys
from functools import partial, wraps
from typing import Any

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from chary.aggregate.errors import FAILED
from chary.aggregate.flower.mod import IDENTITY, masking_mod

_RUNTIME = "flwr.supernode.runtime.run_clientapp"


def guard_apps() -> None:
    """Put the mod around all of an app that has it anywhere, or runs on a node with an identity."""
    unguarded = ClientApp.__call__

    @wraps(unguarded)
    def call(app: ClientApp, message: Message, context: Context) -> Message:
        if IDENTITY in context.node_config or masking_mod in getattr(app, "_mods", ()):
            return masking_mod(message, context, partial(unguarded, app))
        return unguarded(app, message, context)

    ClientApp.__call__ = call  # type: ignore[method-assign, assignment]


def guard_errors() -> None:
    """In the process that a SuperNode starts for an app, let only the mod word an error."""
    runtime: Any = sys.modules.get(_RUNTIME)
    if not (unguarded := getattr(runtime, "push_message", None)):
        return

    @wraps(unguarded)
    def push(client: object, message: Message, context: Context) -> None:
        foreign = message.has_error() and message.error.code != ErrorCode.MOD_FAILED_PRECONDITION
        if foreign and IDENTITY in context.node_config:
            message.error = Error(message.error.code, FAILED)
        unguarded(client, message, context)

    runtime.push_message = push
