"""The commands that run rounds between machines: serve and join."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from chary.cli.common import JsonFlag, emit, note
from chary.core.errors import InputError
from chary.core.files import refuse_overwriting
from chary.core.functions import load_function

if TYPE_CHECKING:
    from chary.aggregate import Plan, Roster, RoundRecord, Training
    from chary.aggregate.http.site import Trainer

RosterFile = Annotated[Path, Option("--roster", help="The roster that all sites have checked.")]
PlanFile = Annotated[
    Path | None, Option("--plan", help="The agreed plan. By default that of `plan CLIENTS`.")
]


def serve(
    model: Annotated[Path | None, Option(help="The first global model, as npz.")] = None,
    like: Annotated[
        Path | None, Option(help="Instead of --model: start from zeros of this npz file's shapes.")
    ] = None,
    roster: RosterFile = Path("roster.chary"),
    plan: PlanFile = None,
    rounds: Annotated[int, Option(help="How many rounds to run.")] = 1,
    out: Annotated[Path, Option(help="Where the model goes after each round.")] = Path(
        "global.npz"
    ),
    checkpoint: Annotated[
        Path | None, Option(help="The state to resume from. By default OUT.checkpoint.")
    ] = None,
    host: Annotated[str, Option(help="Anything but loopback needs TLS.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any free port.")] = 8470,
    tls_cert: Annotated[Path | None, Option(help="The server's certificate, as PEM.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its private key, as PEM.")] = None,
    train_deadline: Annotated[float, Option(help="Seconds to connect and train.")] = 43200,
    stage_deadline: Annotated[float, Option(help="Seconds for each later stage.")] = 1800,
    silence: Annotated[float, Option(help="Seconds of silence that make a dropout.")] = 30,
    attempts: Annotated[int, Option(help="Give up once a round aborts this often.")] = 5,
    as_json: JsonFlag = False,
) -> None:
    """Coordinate rounds of federated averaging. Run it again to resume after a crash."""
    import numpy as np

    from chary import aggregate
    from chary.core.stored import protect_secret

    source = model or like
    if source is None or (model and like):
        raise InputError("Give either --model, or --like to average plain values.")
    refuse_overwriting([source, checkpoint, roster, plan, tls_cert, tls_key], [out])
    protect_secret(out)
    first = aggregate.load_arrays(source)
    if like:
        first = {name: np.zeros_like(array) for name, array in first.items()}

    def report(training: "Training") -> None:
        aggregate.save_arrays(out, training.model)
        note(_round_line(training.history[-1]))

    with _narrated():
        training = aggregate.serve(
            first,
            *_federation(roster, plan),
            rounds=rounds,
            host=host,
            port=port,
            certificate=tls_cert,
            private_key=tls_key,
            checkpoint=checkpoint or f"{out}.checkpoint",
            deadlines=aggregate.Deadlines(train_deadline, stage_deadline, silence),
            attempts=attempts,
            on_listening=lambda url: note(f"Listening on {url}"),
            on_round=report,
        )
    aggregate.save_arrays(out, training.model)
    result = {"out": out, "rounds": training.history, "epsilon": training.epsilon}
    emit(result, f"Wrote {out}, the model after round {len(training.history)}.", as_json)


def join(
    url: Annotated[str, Argument(help="The coordinator, such as https://hub.example:8470.")],
    identity: Annotated[Path, Option(help="This site's secret identity.")],
    roster: RosterFile = Path("roster.chary"),
    plan: PlanFile = None,
    train: Annotated[
        str | None,
        Option(
            metavar="FILE:FUNCTION",
            help="train(global_model, round) -> (new_model, weight, metrics), "
            "in a Python file or module.",
        ),
    ] = None,
    update: Annotated[
        str | None,
        Option(help="Instead of --train: an npz file. With {round} in its name, one per round."),
    ] = None,
    weight: Annotated[float | None, Option(help="With --update: this site's weight.")] = None,
    inbox: Annotated[
        str | None, Option(help="With --update: write each round's model here; may hold {round}.")
    ] = None,
    out: Annotated[Path | None, Option(help="Write the final model here.")] = None,
    ca: Annotated[Path | None, Option(help="A private certificate authority, as PEM.")] = None,
    ledger: Annotated[
        Path | None, Option(help="The record of answered rounds. By default IDENTITY.ledger.")
    ] = None,
    wait: Annotated[float, Option(help="Seconds to wait for an absent coordinator.")] = 600,
    as_json: JsonFlag = False,
) -> None:
    """Take part in every round as one site. Run it again to rejoin after a crash."""
    from chary import aggregate
    from chary.aggregate.http.file_trainer import FileTrainer
    from chary.core.stored import protect_secret

    for output in (out, inbox):
        refuse_overwriting([update, roster, plan, ca, ledger], [output])
    trainer: Trainer
    if update and not train:
        trainer = FileTrainer(update, 1.0 if weight is None else weight, inbox)
    elif train and not update and weight is None and not inbox:
        trainer = load_function(train)
    else:
        raise InputError("Give either --train, or --update with its --weight and --inbox.")
    if out:
        protect_secret(out)
    with _narrated():
        part = aggregate.join(
            url, identity, *_federation(roster, plan), trainer, ca=ca, ledger=ledger, wait=wait
        )
    text = f"Training is over. This site uploaded in {len(part.rounds)} of its rounds."
    if out:
        aggregate.save_arrays(out, part.model)
        text += f" Wrote {out}."
    emit({"rounds": part.rounds, "out": out}, text, as_json)


def _federation(roster: Path, plan: Path | None) -> tuple["Roster", "Plan"]:
    from chary import aggregate

    members = aggregate.Roster.load(roster)
    return members, aggregate.Plan.load(plan) if plan else aggregate.plan(len(members))


def _round_line(record: "RoundRecord") -> str:
    facts = [f"{record.included} clients", f"total weight {record.weight:,.10g}"]
    facts += [f"{name} {value:.4g}" for name, value in record.metrics.items()]
    if record.epsilon is not None:
        facts.append(f"ε spent {record.epsilon:.3g}")
    return f"Round {record.number}: {', '.join(facts)}"


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def _narrated() -> Iterator[None]:
    log, handler = logging.getLogger("chary.aggregate"), _Notes()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
