"""The commands about a federation's sites: identity, rotate, roster and budget."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from chary import aggregate
from chary.cli.common import JsonFlag, aligned, emit
from chary.core.errors import InputError

if TYPE_CHECKING:
    from chary.aggregate import KeyFiles

Secret = Annotated[Path, Argument(help="This site's secret identity.")]


def identity(
    name: Annotated[str, Argument(help="The site's name on the roster.")],
    out: Annotated[Path | None, Option(help="The secret file. By default NAME.key.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a site's secret identity, and beside it the public one for the roster."""
    _show_keys(aggregate.create_identity(name, out), as_json)


def rotate(identity: Secret, as_json: JsonFlag = False) -> None:
    """Replace a site's key. Its name, its group and its privacy budget stay."""
    _show_keys(aggregate.rotate_identity(identity), as_json)


def _show_keys(files: "KeyFiles", as_json: bool) -> None:
    key = files.member.fingerprint
    lines = [
        f"Keep {files.secret} to yourself. Send {files.public} to the others; its key is {key}."
    ]
    if files.retired:
        lines += [
            f"They revise the roster: chary aggregate roster {files.public} --from roster.chary",
            f"The old key is now {files.retired}. Delete it once all have the new roster.",
        ]
    result = {"name": files.member.name, "fingerprint": key, **vars(files)}
    del result["member"]
    emit(result, lines, as_json)


def roster(
    files: Annotated[
        list[Path] | None, Argument(help="Public identities, and rosters to merge.")
    ] = None,
    earlier: Annotated[
        Path | None,
        Option(
            "--from",
            help="Revise this roster and keep its groups. The files add sites, or replace keys.",
        ),
    ] = None,
    remove: Annotated[
        list[str] | None, Option(metavar="NAME", help="With --from: a site that leaves. Repeat it.")
    ] = None,
    group_size: Annotated[int, Option(help="The plan's group size, to show its groups.")] = 3,
    out: Annotated[Path | None, Option(help="Write the roster here.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make, revise or show a roster, and print the fingerprint that all sites must compare."""
    if earlier:
        added = map(aggregate.Member.load, files or [])
        made = aggregate.Roster.load(earlier).revised(added, remove or [])
    elif remove:
        raise InputError("--remove revises a roster. Name that with --from.")
    else:
        made = aggregate.Roster.merge(files or [])
    groups, exposed = made.groups(group_size), made.exposed(group_size)
    if out:
        made.save(out)
    number = {name: number for number, group in enumerate(groups, 1) for name in group}
    members = [
        {"name": member.name, "key": member.fingerprint, "group": number[member.name]}
        for member in made.members
    ]
    lines = [*aligned(["name", "key", "group"], [list(each.values()) for each in members]), ""]
    for change in made.changes[-1:]:
        news = {"Joined": change.joined, "Left": change.left, "New key": change.rekeyed}
        lines += [f"{what}: {', '.join(names)}" for what, names in news.items() if names]
    if exposed:
        lines += [
            "Without differential privacy, subtracting rounds under this and earlier rosters may",
            "isolate these sites' updates, or their sums:",
            *(f"  {' + '.join(names)}" for names in exposed),
            "The sites of a changed group take part only with: join --accept FINGERPRINT",
            "",
        ]
    lines += [
        f"Roster fingerprint: {made.fingerprint}",
        "Compare it with every site, by a channel that the coordinator does not control.",
        f"Wrote {out}." if out else "Add --out roster.chary to write it.",
    ]
    result = {"fingerprint": made.fingerprint, "members": members, "exposed": exposed, "out": out}
    emit(result, lines, as_json)


def budget(
    identity: Secret,
    epsilon: Annotated[
        float | None, Option(help="Allow this ε in all, what is spent included.")
    ] = None,
    delta: Annotated[float | None, Option(help="With --epsilon: count it at this δ.")] = None,
    noiseless: Annotated[
        bool, Option("--allow-noiseless", help="Also take part under plans without noise.")
    ] = False,
    statistics: Annotated[
        bool, Option("--statistics", help="Change the budget for statistics, not training.")
    ] = False,
    earlier_plan: Annotated[
        list[Path] | None, Option(help="A plan used with Chary 0.1, to count what it spent.")
    ] = None,
    earlier_epsilon: Annotated[
        float | None, Option(help="If such plans are lost: the ε that they spent in all.")
    ] = None,
    ledger: Annotated[Path | None, Option(help="The site's ledger, if it was moved.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the privacy that a site has spent, or set how much it allows."""
    book = aggregate.FileLedger(ledger) if ledger else aggregate.FileLedger.beside(identity)
    if epsilon is None and (delta is not None or (statistics and not noiseless)):
        raise InputError("--delta and --statistics set a budget, and need --epsilon.")
    for path in earlier_plan or []:
        book.count_earlier(aggregate.Plan.load(path))
    if earlier_epsilon is not None:
        book.count_earlier(earlier_epsilon)
    chosen: Literal["statistics", "training"] = "statistics" if statistics else "training"
    if epsilon is not None:
        book.allow(epsilon, delta, chosen)
    if noiseless:
        book.allow_noiseless(chosen)
    record = book.read()
    budgets = {
        str(purpose): {"spent": each.spent, "epsilon": each.epsilon, "delta": each.delta}
        for purpose, each in record.budgets.items()
    }
    lines = [
        f"For {purpose}, this site has spent ε = {each.spent:.4g} of {each.epsilon:g}, "
        f"at δ = {each.delta:g}.{' It also takes part without noise.' * each.noiseless}"
        for purpose, each in record.budgets.items()
    ] or ["This site has no budget yet. Its first plan with privacy sets one."]
    if record.plain_uploads:
        lines.append(
            f"It has made {record.plain_uploads:,} uploads without noise, which no ε covers."
        )
    lines += [
        f"{uploads:,} uploads with Chary 0.1 are not counted yet. Give their plan, "
        f"{plan}, as --earlier-plan."
        for plan, uploads in record.unpriced.items()
    ]
    counts = {"plain_uploads": record.plain_uploads, "uncounted": record.unpriced}
    emit({"ledger": book.path, **budgets, **counts}, lines, as_json)
