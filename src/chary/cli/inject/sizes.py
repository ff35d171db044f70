"""The size of a problem, for `plan` and `bound`: from options, or from a column of a table."""

from dataclasses import dataclass
from pathlib import Path

from chary.cli.inject.options import find_recipe, load_table, parse_column, parse_range
from chary.core.errors import InputError


@dataclass(frozen=True)
class Sizes:
    categories: int | None
    bounds: tuple[float, float] | None
    rows: int | None = None
    spread: float | None = None
    genuine: float | None = None
    """From the table's recipe, if it was mixed."""


def find_sizes(
    path: Path | None,
    column: str | None,
    header: str | None,
    categories: int | None,
    span: str | None,
) -> Sizes:
    from chary.inject import Range
    from chary.inject.domains.declared import observed_categories

    if path is None and column is None:
        ends = None if span is None else parse_range(span)
        return Sizes(categories, (ends.low, ends.high) if ends else None)
    if path is None or column is None or categories is not None or span is not None:
        raise InputError("Give a table and its --column, or else --categories or --range.")
    name, domain = parse_column(column)
    table, recipe = load_table(path, [name], header), find_recipe(path)
    mixed = recipe.find(name) if recipe else None
    genuine = mixed.genuine if mixed else None
    domain = domain or (mixed.domain if mixed else None)
    if isinstance(domain, Range):
        spread = float(domain.read(table, name).std())
        # The spread of a mixed column is partly the decoys', and would overstate the bound.
        return Sizes(
            None, (domain.low, domain.high), len(table), None if mixed else spread, genuine
        )
    if domain is not None:
        domain.encode(table, name)
    count = domain.size if domain else len(observed_categories(table, name)[0])
    return Sizes(count, None, len(table), None, genuine)
