"""`chary certify evaluate` and `serve`: the server's side. No secret key is in reach here."""

import signal
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chary.cli.certify import options
from chary.cli.common import JsonFlag, emit
from chary.core.errors import PeerError
from chary.core.optional import needing

if TYPE_CHECKING:
    import distributed

GIGABYTE = 10**9


def evaluate(
    service: options.ServiceFile,
    request: Annotated[Path, typer.Argument(help="A request, or a folder of them.")],
    keys: Annotated[Path, typer.Option(help="The client's evaluation keys.")],
    out: Annotated[
        Path | None, typer.Option(help="The reply, or a folder. By default, beside the request.")
    ] = None,
    workers: Annotated[
        int, typer.Option(min=1, help="Processes to use. Each holds a copy of the keys.")
    ] = 1,
    dask: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run the model on encrypted requests, and write the encrypted replies."""
    from chary.certify import EvaluationKeys, Request, Service, evaluate_batch
    from chary.core.progress import track

    sources = options.files_in(request, ".request")
    if request.is_dir():
        targets = [(out or request) / f"{path.stem}.reply" for path in sources]
    else:
        targets = [out or request.with_suffix(".reply")]
    options.check_outputs([service, keys, *sources], *targets)
    loaded, evaluation_keys = Service.load(service), EvaluationKeys.load(keys)
    loaded.card.check_one_message()
    evaluation_keys.manifest.check_address(f"The keys in {keys} were", loaded.card.id)

    def read(path: Path) -> Request:
        sealed = Request.load(path)
        sealed.check_address(f"{path} was", loaded.card.id, evaluation_keys.key_id)
        return sealed

    read(sources[0])  # A slip should show before the keys take seconds to load.
    requests = map(read, sources)
    with ExitStack() as stack:
        if dask is not None:
            replies = evaluate_batch(
                loaded, evaluation_keys, requests, stack.enter_context(_cluster(dask))
            )
        elif workers > 1 and len(sources) > 1:
            replies = evaluate_batch(loaded, evaluation_keys, requests, workers, window=2 * workers)
        else:
            session = stack.enter_context(loaded.session(evaluation_keys, processes=workers))
            replies = map(session.evaluate, requests)
        for reply, target in zip(track(replies, "Evaluating", len(sources)), targets, strict=True):
            reply.save(target)
    written = f"{len(targets):,} replies to {targets[0].parent}" if request.is_dir() else targets[0]
    emit({"replies": targets}, f"Wrote {written}.", as_json)


def _cluster(address: str) -> "distributed.Client":
    with needing("--dask", extra="dask"):
        import distributed
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise PeerError(f"Cannot use the Dask scheduler at {address}: {error}") from None


def serve(
    service: options.ServiceFile,
    host: Annotated[
        str, typer.Option(help="Any other address needs TLS and a token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes any free port.")] = 8470,
    workers: Annotated[
        int | None, typer.Option(help="Processes. By default one a core, as memory allows.")
    ] = None,
    queue: Annotated[int, typer.Option(help="Requests that may wait for a worker.")] = 32,
    memory: Annotated[
        float | None,
        typer.Option(
            metavar="GB", min=0, max=1e6, help="By default, three quarters of the machine's."
        ),
    ] = None,
    cache: Annotated[
        Path | None, typer.Option(help="The folder for clients' keys, by default SERVICE.cache.")
    ] = None,
    quota: Annotated[
        float, typer.Option(metavar="GB", min=0, max=1e6, help="The most that the cache holds.")
    ] = 20,
    token: options.Token = None,
    certificate: Annotated[Path | None, typer.Option(help="The TLS certificate.")] = None,
    private_key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Answer encrypted requests over HTTP, until interrupted."""
    from chary import certify

    loaded = certify.Service.load(service)
    with certify.serve(
        loaded,
        host=host,
        port=port,
        cache=cache or service.with_suffix(".cache"),
        quota=int(quota * GIGABYTE),
        workers=workers,
        queue=queue,
        memory=None if memory is None else int(memory * GIGABYTE),
        token=token,
        certificate=certificate,
        private_key=private_key,
    ) as server:
        # Not an Event: a handler that sets one while this thread holds its lock never returns.
        stopped: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda caught, _: stopped.append(caught))
        extra = server.one_message_bytes / GIGABYTE
        workforce = "one worker" if server.workers == 1 else f"up to {server.workers} workers"
        emit(
            {"url": server.url, "workers": server.workers, "memory_bytes": server.memory_bytes},
            f"Serving at {server.url} with {workforce}, in at most about "
            f"{server.memory_bytes / GIGABYTE:.1f} GB. Ctrl-C stops it."
            + f"\nA client that sends one-message keys adds {extra:.1f} GB."
            * (extra >= 1),
            as_json,
        )
        while not stopped:
            time.sleep(0.1)
