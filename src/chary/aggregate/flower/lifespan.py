"""What a ClientApp runs outside its mods: the function under `@app.lifespan()`.

Flower enters it around every message, before any mod, and sends the text of an exception from it
to the server. A mod has no way to reach that, so the call of the app itself is wrapped.
"""

from functools import wraps

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from chary.aggregate.flower.mod import IDENTITY, failure, is_bookkeeping, masking_mod


def guard_apps() -> None:
    """Guard every app that has the mod, or runs on a node with an identity."""
    unguarded = ClientApp.__call__

    @wraps(unguarded)
    def call(app: ClientApp, message: Message, context: Context) -> Message:
        if IDENTITY not in context.node_config and masking_mod not in getattr(app, "_mods", ()):
            return unguarded(app, message, context)
        try:
            if is_bookkeeping(message):  # These stages never reach the app, so it needs no set-up.
                return masking_mod(message, context, app)
            return unguarded(app, message, context)
        except Exception as error:
            return failure(message, error, private=True)

    ClientApp.__call__ = call  # type: ignore[method-assign, assignment]
