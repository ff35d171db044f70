"""`chary inject mix`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chary.cli.common import JsonFlag, aligned, comma_list, emit, reads_tables
from chary.cli.inject import options
from chary.core.errors import InputError
from chary.core.files import refuse_overwriting

if TYPE_CHECKING:
    from chary.inject import Mixed


class Decoys(StrEnum):
    UNIFORM = "uniform"
    MIMIC = "mimic"


@reads_tables
def mix(
    table: options.TableFile,
    columns: Annotated[
        list[str],
        typer.Option(
            "--column",
            metavar="NAME=VALUES",
            help=f"A column to protect, with all it could hold. Repeatable. {options.VALUES_HELP}",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV, TSV or xlsx file to write.")],
    genuine: options.Genuine = None,
    epsilon: Annotated[
        float | None, typer.Option(help="With --replace: the privacy of a whole row.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite values, and append no rows.")
    ] = False,
    lookalike: options.Lookalike = False,
    one_each: Annotated[
        bool,
        typer.Option("--one-each", help="With --epsilon: a row may report on one column only."),
    ] = False,
    decoys: Annotated[Decoys, typer.Option(help="What the decoys look like.")] = Decoys.UNIFORM,
    like: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A table for mimics to follow. By default, a mirror image."
        ),
    ] = None,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="A,B,...", help="Columns to leave out.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B,...", help="Columns to release though they give a secret away."),
    ] = None,
    allow_exposed: Annotated[
        bool, typer.Option("--allow-exposed", help="Append even if the genuine rows stand out.")
    ] = False,
    header: options.Header = None,
    as_json: JsonFlag = False,
) -> None:
    """Add decoys to a table, and shuffle its rows.

    FILE.recipe says how it was mixed. It is not secret, and `estimate` reads it.
    """
    from chary import inject

    refuse_overwriting([table, like], [out])
    declared = {}
    for name, domain in map(options.parse_column, columns):
        if domain is None:
            raise InputError(
                f"Declare the categories of {name!r}, as in --column {name}=a,b,c, or its range, "
                f"as in {name}=0..100. Reading them off the data would reveal which values occur."
            )
        if name in declared:
            raise InputError(f"The column {name!r} is declared twice.")
        declared[name] = domain
    mixed = inject.mix(
        options.load_table(table, list(declared), header),
        declared,
        genuine=genuine,
        epsilon=epsilon,
        replace=replace,
        lookalike=lookalike,
        one_each=one_each,
        decoys=decoys.value,
        like=like and options.load_table(like, list(declared), None),
        drop=comma_list(",".join(drop or [])),
        keep=comma_list(",".join(keep or [])),
        allow_exposed=allow_exposed,
    )
    beside = mixed.save(out)
    protected = {
        column.name: {
            "scheme": column.scheme.name if mixed.recipe.private else None,
            "genuine": column.genuine,
            "epsilon": mixed.recipe.epsilon_of(column),
        }
        for column in mixed.recipe.columns
    }
    result = {"out": out, "recipe": beside, "rows": len(mixed), "columns": protected}
    for name in ("epsilon", "unprotected", "dropped", "exposure", "notes"):
        result[name] = getattr(mixed, name)
    result["one_each"] = mixed.recipe.one_each
    rows = [[name, *(each or "none" for each in row.values())] for name, row in protected.items()]
    wrote = f"Wrote {len(mixed):,} shuffled rows to {out}, and {beside} to go with it."
    shown = aligned(["column", "scheme", "genuine", "epsilon"], rows)
    emit(result, [wrote, *shown, *_guarantee(mixed), *mixed.notes], as_json)


def _guarantee(mixed: "Mixed") -> list[str]:
    recipe = mixed.recipe
    lines = [
        "No epsilon is claimed: appended rows and mimics have none."
        if mixed.epsilon is None
        else f"Epsilon is {mixed.epsilon:.4g} a row in all. Mixing it again spends it again."
    ]
    if recipe.one_each:
        lines.append(
            "Each row reports on one of these columns, so they cannot be related to each other."
        )
    if reported := [column.name for column in recipe.columns if column.spread]:
        lines.append(
            f"Reports that only the recipe can read stand in for: {', '.join(reported)}. For "
            "values that look like answers, at a cost in accuracy, use --lookalike instead."
        )
    if mixed.exposure is not None:
        lines.append(
            f"Every genuine row is in there. Someone who picks the densest rows is right "
            f"{mixed.exposure:.0%} of the time, and a blind guess {recipe.columns[0].genuine:.0%}."
        )
    if mixed.unprotected:
        lines.append(f"Unprotected, and released as they were: {', '.join(mixed.unprotected)}.")
    if mixed.dropped:
        why = "" if recipe.replaced else ", since they would mark the genuine rows"
        lines.append(f"Left out{why}: {', '.join(mixed.dropped)}.")
    return lines
