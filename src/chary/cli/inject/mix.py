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
        float | None, typer.Option(help="With --replace: the privacy level, summed over columns.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite values, and append no rows.")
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
    header: options.Header = None,
    as_json: JsonFlag = False,
) -> None:
    """Add decoys to a table, and shuffle its rows.

    FILE.recipe says how it was mixed. It is not secret, and `estimate` reads it.
    """
    from chary import inject
    from chary.inject.release.recipe import recipe_beside

    refuse_overwriting([table, like], [out])
    if recipe_beside(table).exists():
        raise InputError(
            f"{table} was mixed already, and a second recipe would not tell of the first. Mix the "
            f"original, with all its columns at once, or remove {recipe_beside(table)}."
        )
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
        decoys=decoys.value,
        like=like and options.load_table(like, list(declared), None),
        drop=comma_list(",".join(drop or [])),
        keep=comma_list(",".join(keep or [])),
    )
    mixed.save(out)
    protected = {
        column.name: {"genuine": column.genuine, "epsilon": mixed.recipe.epsilon_of(column)}
        for column in mixed.recipe.columns
    }
    result = {"out": out, "recipe": recipe_beside(out), "rows": len(mixed), "columns": protected}
    result |= {"epsilon": mixed.epsilon, "unprotected": mixed.unprotected, "dropped": mixed.dropped}
    wrote = f"Wrote {len(mixed):,} shuffled rows to {out}, and {recipe_beside(out)} to go with it."
    emit(result, [wrote, *_guarantee(mixed)], as_json)


def _guarantee(mixed: "Mixed") -> list[str]:
    recipe = mixed.recipe
    rows = [(c.name, c.genuine, recipe.epsilon_of(c) or "none") for c in recipe.columns]
    lines = aligned(["column", "genuine", "epsilon"], rows)
    if mixed.epsilon is None:
        lines.append("No epsilon is claimed: appended rows, mimics and ranges have none.")
    else:
        lines.append(
            f"Epsilon is {mixed.epsilon:.4g} a row in all. Mixing it again spends it again."
        )
    if not recipe.replaced:
        lines.append(
            "Every genuine row is in there, and may stand out if the decoys are unlike it."
        )
    if mixed.unprotected:
        lines.append(f"Unprotected, and released as they were: {', '.join(mixed.unprotected)}.")
    if mixed.dropped:
        why = "" if recipe.replaced else ", since they would mark the genuine rows"
        lines.append(f"Left out{why}: {', '.join(mixed.dropped)}.")
    return lines
