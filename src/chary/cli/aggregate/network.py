"""The commands that run rounds between machines: serve and join."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from chary import aggregate
from chary.cli.aggregate.printing import ROUNDED_MEAN, narrated, summary_lines, summary_result
from chary.cli.common import JsonFlag, emit, note, reads_tables
from chary.core.errors import InputError
from chary.core.files import refuse_overwriting
from chary.core.functions import load_function

if TYPE_CHECKING:
    from chary.aggregate import Plan, Roster, RoundRecord

RosterFile = Annotated[Path, Option("--roster", help="The roster that all sites have checked.")]
PlanFile = Annotated[
    Path | None, Option("--plan", help="The agreed plan. By default that of `plan CLIENTS`.")
]
_BUDGET_FLAGS = {
    "allow": "--epsilon E",
    "allow_noiseless": "--allow-noiseless",
    "count_earlier": "--earlier-plan OLD.chary, or --earlier-epsilon E",
}


def serve(
    model: Annotated[Path | None, Option(help="The first model, as safetensors or npz.")] = None,
    like: Annotated[
        Path | None, Option(help="Instead of --model: average plain values like this file's.")
    ] = None,
    summed: Annotated[bool, Option("--sum", help="With --like: give their sum instead.")] = False,
    roster: RosterFile = Path("roster.chary"),
    plan: PlanFile = None,
    rounds: Annotated[int, Option(help="How many rounds, earlier ones included.")] = 1,
    out: Annotated[
        Path | None,
        Option(
            help="Where the result goes after each round. By default global.npz or summary.csv."
        ),
    ] = None,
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
    """Coordinate federated averaging or statistics. Run it again to resume, also with new sites."""
    members, agreed = _federation(roster, plan)
    out = out or Path("summary.csv" if agreed.query else "global.npz")
    refuse_overwriting([model, like, roster, plan], [out])
    with narrated():
        training = aggregate.serve(
            aggregate.load_arrays(model) if model else None,
            members,
            agreed,
            like=aggregate.load_arrays(like) if like else None,
            summed=summed,
            rounds=rounds,
            out=out,
            host=host,
            port=port,
            certificate=tls_cert,
            private_key=tls_key,
            checkpoint=checkpoint or f"{out}.checkpoint",
            deadlines=aggregate.Deadlines(train_deadline, stage_deadline, silence),
            attempts=attempts,
            on_listening=lambda url: note(f"Listening on {url}"),
            on_round=lambda training: note(_round_line(training.history[-1], agreed)),
        )
    result = {"out": out, "rounds": training.history, "epsilon": training.epsilon}
    lines = summary_lines(training.summary)
    if like and not summed and any(array.dtype.kind in "iub" for array in training.model.values()):
        lines.append(ROUNDED_MEAN)
    what = "" if agreed.query or like else f", the model after round {len(training.history)}"
    emit(result | summary_result(training.summary), [*lines, f"Wrote {out}{what}."], as_json)


@reads_tables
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
        Option(help="Instead of --train: a model's file. With {round} in its name, one per round."),
    ] = None,
    weight: Annotated[float | None, Option(help="With --update: this site's weight.")] = None,
    inbox: Annotated[
        str | None, Option(help="With --update: write each round's model here; may hold {round}.")
    ] = None,
    table: Annotated[
        Path | None, Option(help="Under a plan for statistics: this site's table.")
    ] = None,
    out: Annotated[Path | None, Option(help="Write the final model or statistics here.")] = None,
    ca: Annotated[Path | None, Option(help="A private certificate authority, as PEM.")] = None,
    ledger: Annotated[
        Path | None, Option(help="This site's ledger. By default IDENTITY.ledger.")
    ] = None,
    accept: Annotated[
        str | None,
        Option(metavar="FINGERPRINT", help="Take part though this roster may expose someone."),
    ] = None,
    wait: Annotated[float, Option(help="Seconds to wait for an absent coordinator.")] = 600,
    as_json: JsonFlag = False,
) -> None:
    """Take part in every round as one site. Run it again to rejoin after a crash."""
    for output in (out, inbox):
        refuse_overwriting([update, roster, plan, ca, ledger], [output])
    if [train, update, table].count(None) != 2 or (not update and (weight is not None or inbox)):
        raise InputError("Give either --train, --table, or --update with its --weight and --inbox.")
    trainer = load_function(train) if train else None
    if update:
        trainer = aggregate.FileTrainer(update, 1.0 if weight is None else weight, inbox)
    members, agreed = _federation(roster, plan)
    with narrated(), _advising_budget(identity, ledger, agreed):
        part = aggregate.join(
            url,
            identity,
            members,
            agreed,
            trainer,
            table=table,
            out=out,
            ca=ca,
            ledger=ledger,
            accept=accept,
            wait=wait,
        )
    lines = summary_lines(part.summary) or [
        f"Training is over. This site uploaded in {len(part.rounds)} of its rounds."
    ]
    if part.epsilon is not None:
        lines.append(f"It has now spent ε = {part.epsilon:.3g} in all.")
    if out:
        lines.append(f"Wrote {out}.")
    result = {"rounds": part.rounds, "epsilon": part.epsilon, "out": out}
    emit(result | summary_result(part.summary), lines, as_json)


@contextmanager
def _advising_budget(identity: Path, ledger: Path | None, plan: "Plan") -> Iterator[None]:
    """Where the library names a method of the ledger, name the command that calls it."""
    try:
        yield
    except aggregate.BudgetSpent as error:
        files = shlex.join(map(str, [identity, *["--ledger", ledger] * bool(ledger)]))
        advice, command = (
            str(error),
            f"chary aggregate budget {files}{' --statistics' * bool(plan.query)}",
        )
        for method, flags in _BUDGET_FLAGS.items():
            advice = advice.replace(f" `Ledger.{method}`.", f": {command} {flags}")
        raise aggregate.BudgetSpent(advice) from None


def _federation(roster: Path, plan: Path | None) -> tuple["Roster", "Plan"]:
    members = aggregate.Roster.load(roster)
    return members, aggregate.Plan.load(plan) if plan else aggregate.plan(len(members))


def _round_line(record: "RoundRecord", plan: "Plan") -> str:
    facts = [f"{record.included} clients"]
    if not plan.query:
        facts.append(f"total weight {record.weight:,.10g}")
        facts += [f"{name} {value:.4g}" for name, value in record.metrics.items()]
        facts.append(f"rounding error at most {record.error:.2g}")
    if record.epsilon is not None:
        facts.append(f"ε spent {record.epsilon:.3g}")
    return f"Round {record.number}: {', '.join(facts)}"
