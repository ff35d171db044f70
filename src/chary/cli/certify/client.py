"""`chary certify keygen`, `encrypt`, `decrypt` and `ask`: the client's side."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chary.cli.certify import options
from chary.cli.common import JsonFlag, aligned, emit, note, reads_tables
from chary.core.errors import InputError

if TYPE_CHECKING:
    from chary.certify import Card, Dataset, Verdict

Inputs = Annotated[Path, typer.Argument(help="Raw rows (CSV, xlsx, npz, npy) or a PNG image.")]
Key = Annotated[Path, typer.Option(help="Your secret key.")]
Row = Annotated[
    int | None, typer.Option(min=1, help="Only this row. The first below the header is 1.")
]
VerdictTable = Annotated[
    Path | None, typer.Option("--out", help="Write the verdicts as a CSV or xlsx table.")
]

_TABLE = ("row", "decision", "certified", "radius", "votes", "reason")


def keygen(
    card: Annotated[Path, typer.Argument(help="The service's public card.")],
    key: Annotated[Path, typer.Option(help="The new secret key. It never leaves you.")] = Path(
        "client.key"
    ),
    out: Annotated[
        Path | None, typer.Option(help="The evaluation keys, for the server. By default KEY.keys.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a secret key, and the evaluation keys that the server needs."""
    from chary.certify import Card, Client
    from chary.core.files import refuse_existing

    out = out or key.with_suffix(".keys")
    refuse_existing(key)
    refuse_existing(out)
    options.check_outputs([card], key, out)
    client = Client(Card.load(card))
    client.card.check_one_message()
    # The long write goes first: if it fails, no key is left that would block a second try.
    client.evaluation_keys.save(out)
    client.save(key)
    size = out.stat().st_size
    emit(
        {"key": key, "evaluation_keys": out, "bytes": size},
        f"Wrote {key}: keep it secret.\nWrote {out} ({size / 1e6:,.1f} MB): send it to the server.",
        as_json,
    )


@reads_tables
def encrypt(
    data: Inputs,
    key: Key = Path("client.key"),
    row: Row = None,
    label: options.Label = None,
    columns: options.Columns = None,
    out: Annotated[
        Path | None, typer.Option(help="The request, or a folder if there are several rows.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Encrypt an input, or every row of a table, for the server."""
    from chary.certify import Client
    from chary.core.progress import track

    client = Client.load(key)
    rows, numbers = _read(client.card, data, row, label, columns)
    inputs = rows.encoded(client.card.schema)
    client.card.check(inputs)
    out = out or Path(data.stem + (".request" if len(rows) == 1 else "-requests"))
    targets = [out]
    if len(rows) > 1:
        if out.suffix == ".request" or out.is_file():
            raise InputError(
                f"{data} has {len(rows):,} rows. Choose a --row, or a folder as --out."
            )
        if any(out.glob("*.re*")):
            raise InputError(f"{out} holds earlier requests or replies. Choose a new folder.")
        targets = [out / f"{number:0{len(str(len(rows)))}}.request" for number in numbers]
    options.check_outputs([data, key], *targets)
    for x, target in zip(track(inputs, "Encrypting", len(inputs)), targets, strict=True):
        client.encrypt(x).save(target)
    written = out if len(rows) == 1 else f"{len(rows):,} requests to {out}"
    emit({"requests": targets}, f"Wrote {written}.", as_json)


def decrypt(
    reply: Annotated[Path, typer.Argument(help="A reply, or a folder of them.")],
    key: Key = Path("client.key"),
    radius: options.Radius = None,
    out: VerdictTable = None,
    as_json: JsonFlag = False,
) -> None:
    """Open replies: each is a decision with its certificate, or an abstention."""
    from chary.certify import Client, Reply

    client, paths = Client.load(key), options.files_in(reply, ".reply")
    options.check_outputs([key, *paths], out)
    verdicts = [client.open(Reply.load(path), radius=radius) for path in paths]
    _report(
        client.card,
        {p.stem: v for p, v in zip(paths, verdicts, strict=True)},
        None,
        radius,
        out,
        as_json,
    )


@reads_tables
def ask(
    url: Annotated[str, typer.Argument(help="The server, such as https://host:8470.")],
    data: Inputs,
    row: Row = None,
    label: options.Label = None,
    columns: options.Columns = None,
    radius: options.Radius = None,
    out: VerdictTable = None,
    key: Annotated[
        Path | None,
        typer.Option(help="Your secret key, made if missing. By default, in your settings folder."),
    ] = None,
    card: Annotated[
        Path | None, typer.Option(help="Refuse a server that offers another card than this.")
    ] = None,
    token: options.Token = None,
    ca: Annotated[Path | None, typer.Option(help="Trust only this certificate authority.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Get certified decisions from a server, which sees only ciphertext."""
    from chary.certify import Card, Remote

    options.check_outputs([data, card, key, ca], out)
    if out is not None and out.suffix.lower() not in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"Cannot write {out}: the name must end in .csv, .tsv or .xlsx.")
    key = key or _key_folder()
    pinned = None if card is None else Card.load(card)
    with Remote(url, key=key, card=pinned, token=token, ca=ca) as remote:
        rows, numbers = _read(remote.card, data, row, label, columns)
        verdicts: dict[str, Verdict] = {}
        try:
            answers = remote.ask_many(rows.encoded(remote.card.schema), radius)
            for number, verdict in zip(numbers, answers, strict=True):
                verdicts[str(number)] = verdict
        except BaseException:
            if verdicts:
                note(f"Stopped after {len(verdicts):,} of {len(rows):,} rows.")
                _report(remote.card, verdicts, rows[: len(verdicts)], radius, out, as_json)
            raise
        _report(remote.card, verdicts, rows, radius, out, as_json)


def _key_folder() -> Path | None:
    """Where secret keys are kept. Without a place, a key lasts for one command."""
    folder = Path(typer.get_app_dir("chary")) / "keys"
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


def _read(
    card: "Card", path: Path, row: int | None, label: str | None, columns: str | None
) -> tuple["Dataset", range]:
    from chary.certify import Dataset
    from chary.core.tables import Table

    rows = Dataset.for_model(card.schema, path, label, options.names(columns))
    if row is not None and row > len(rows):
        raise InputError(f"{path} has {len(rows):,} rows, so there is no row {row:,}.")
    numbers = range(1, len(rows) + 1) if row is None else range(row, row + 1)
    rows = rows[numbers.start - 1 : numbers.stop - 1]
    for column in card.schema.columns if isinstance(rows.rows, Table) else ():
        if gaps := column.gaps(rows.columns).nonzero()[0].tolist():
            taken = "none of its listed values" if column.categories else f"{column.fill:g}"
            others = f" and {len(gaps) - 1:,} more" if len(gaps) > 1 else ""
            note(f"In row {numbers[gaps[0]]:,}{others}, {column.name} is taken as {taken}.")
    return rows, numbers


def _report(
    card: "Card",
    verdicts: dict[str, "Verdict"],
    rows: "Dataset | None",
    radius: float | None,
    out: Path | None,
    as_json: bool,
) -> None:
    from chary.certify import explain
    from chary.core.tables import write_table

    lines: list[str] = []
    result: dict[str, object] = {"verdicts": list(verdicts.values()), "rows": list(verdicts)}
    if len(verdicts) == 1:
        (verdict,) = verdicts.values()
        result["certificate"] = certificate = explain(
            card, verdict, None if rows is None else rows.rows
        )
        if radius is not None:
            lines.append(f"Certified at radius {radius:g}: {'yes' if verdict.certified else 'no'}")
        lines.append(str(certificate))
        if verdict.scores is not None and (verdict.value is None or len(verdict.scores) > 1):
            lines.append(f"Scores: {', '.join(f'{score:.3f}' for score in verdict.scores)}")
        elif verdict.certified:
            lines.append(
                f"({verdict.votes:,} of {verdict.samples:,} votes; "
                f"{verdict.norm} radius {certificate.stated_radius})"
            )
    elif out is None:
        cells = ([("" if c is None else c) for c in line] for line in _rows(verdicts))
        lines += aligned(_TABLE, cells)
    if out is not None:
        write_table(out, _TABLE, _rows(verdicts), private=True)
        abstentions = sum(verdict.reason is not None for verdict in verdicts.values())
        lines.append(
            f"Wrote {out}: {len(verdicts):,} verdicts, {abstentions:,} of them abstentions."
        )
    emit(result, lines, as_json)


def _rows(verdicts: dict[str, "Verdict"]) -> Iterable[tuple[object, ...]]:
    for row, v in verdicts.items():
        decision = v.name if v.value is None else v.value
        yield row, decision, "yes" if v.certified else "no", v.radius or None, v.votes, v.reason
