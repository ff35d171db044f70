"""From what a user says of a table to the question that its estimator answers."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from chary.core.categories import holds_numbers
from chary.core.errors import InputError
from chary.core.tables import Table, as_column, as_table, normal_name
from chary.inject.domains import arguments
from chary.inject.domains.columns import answered
from chary.inject.domains.declared import Categories, Domain, Range, as_domain, observed_categories
from chary.inject.domains.yes_no import read_yes_no
from chary.inject.mechanisms.designs import Design
from chary.inject.mechanisms.direct import diluted_genuine
from chary.inject.mechanisms.schemes import Scheme, advice
from chary.inject.release.recipe import MixedColumn, Recipe
from chary.inject.survey.questions import (
    Mean,
    Question,
    Regression,
    ReportedShares,
    Shares,
    Source,
    is_uniform,
)
from chary.inject.survey.sensitive import Logistic, Prevalence, complete_cases

Declared = Mapping[str, Domain | int | Iterable[Any]]
Domains = dict[str, Domain | None]
"""The features' domains, and then that of the column to estimate."""


@dataclass(frozen=True)
class Asked:
    """A question, and what was settled on the way to it."""

    table: Table
    question: Question
    genuine: float
    mechanism: Scheme | Design | None
    uniform: bool = False
    guessed: bool = False
    """The categories were read off the table."""
    assumptions: list[str] = field(default_factory=list)
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Origin:
    """How the table came about."""

    recipe: Recipe | None
    design: Design | None
    genuine: float | None
    epsilon: float | None
    decoys: Any
    family: str | None

    def mixed(self, name: str) -> MixedColumn | None:
        return self.recipe.find(name) if self.recipe else None

    def domain(self, name: str, declared: Declared) -> Domain | None:
        given = [each for key, each in declared.items() if normal_name(key) == normal_name(name)]
        mixed = self.mixed(name)
        if not given or mixed is None:
            return mixed.domain if mixed else as_domain(given[0]) if given else None
        domain, recorded = as_domain(given[0]), mixed.domain
        if isinstance(domain, Categories) and isinstance(recorded, Categories):
            codes = recorded.look_up(list(map(str, domain.names)))
            if sorted(codes) == list(range(recorded.size)):
                return recorded if mixed.spread else domain
        elif isinstance(recorded, Range) and domain in (recorded, Range(*recorded.ends)):
            return recorded
        raise InputError(
            f"The values declared for {name!r} differ from the recipe's. Leave them out."
        )

    def ask(self, table: Table, domains: Domains, mean: bool, logistic: bool) -> Asked:
        target = list(domains.values())[-1]
        two_words = (
            isinstance(target, Categories) and target.size == 2 and not holds_numbers(target.names)
        )
        if self.design or logistic or (len(domains) > 1 and two_words):
            return self._yes_or_no(table, domains)
        return self._among_decoys(table, domains, mean)

    def _among_decoys(self, table: Table, domains: Domains, mean: bool) -> Asked:
        *features, column = domains
        decoys, family, recipe = self._decoys(), self.family, self.recipe
        numeric = mean or family is not None or features or isinstance(domains[column], Range)
        guessed = domains[column] is None and not numeric
        if guessed:
            domains[column] = _guessed_categories(table, column)
        share = self._genuine_share(column, domains[column])
        sources: dict[str, Source] = dict(domains)
        for name in domains:
            if (mixed := self.mixed(name)) and mixed.spread:
                sources[name] = mixed.scheme
                if family or not is_uniform(decoys):
                    raise InputError(
                        f"{name!r} holds reports of the {mixed.scheme.name}, whose decoys are "
                        "known. Leave out `decoys` and `family`."
                    )

        question: Question
        source, domain = sources[column], domains[column]
        if features:
            shares = [getattr(self.mixed(name), "genuine", 1.0) for name in domains]
            by_column = shares if recipe and recipe.replaced else None
            question = Regression(table, sources, decoys, family, by_column)
        elif numeric or not isinstance(domain, Categories):
            clean = share == 1
            question = Mean(
                table, column, source, 0.0 if clean else decoys, None if clean else family
            )
        elif isinstance(source, Scheme):
            question = ReportedShares(table, column, source)
        else:
            question = Shares(table, column, domain, decoys)

        scheme = None
        if (mixed := self.mixed(column)) and recipe and recipe.private:
            scheme = mixed.scheme
        elif self.epsilon is not None and domain is not None and not recipe:
            scheme = Scheme(domain, share)
        uniform = is_uniform(decoys)
        drawn = isinstance(decoys, Table)
        return Asked(
            table, question, share, scheme, uniform, guessed and uniform and share < 1,
            [f"The decoys were drawn from the rows of {decoys.source}."] if drawn else [],
            advice(scheme, len(table)) if scheme else (),
        )  # fmt: skip

    def _yes_or_no(self, table: Table, domains: Domains) -> Asked:
        *predictors, column = domains
        design = self.design
        if design is None:
            appended = self.recipe is not None and not self.recipe.private
            if appended or not is_uniform(self._decoys()) or any(map(self.mixed, predictors)):
                raise InputError(
                    "A logistic regression needs a yes or no that was replaced by uniform decoys, "
                    "or asked under a `design`, and predictors that were left as they were."
                )
            share = self._genuine_share(column, Categories.of(2))
            design = Design("direct encoding", (1 + share) / 2, (1 - share) / 2)
        elif list(map(str, getattr(domains[column], "names", ()))) == ["0", "1"]:
            raise InputError(
                f"The answer for yes is declared first, but 0 usually means no. If 1 is yes (or "
                f'"same"), declare {column}=1,0. If 0 is, recode the column.'
            )
        complete = complete_cases(table, list(domains), domains)
        answers, yes = read_yes_no(complete, column, domains[column])
        question: Question = Prevalence(column, answers, design)
        notes, assumptions = [], []
        if predictors:
            question = Logistic(complete, {n: domains[n] for n in predictors}, answers, design)
            outcome = "having the trait" if self.design else f"{column}={yes}"
            against = f", against {', '.join(question.baselines)}" if question.baselines else ""
            notes.append(f"Coefficients are log odds of {outcome}{against}.")
        if self.design:
            assumptions.append(f"Everyone followed the design, and {yes!r} is its yes.")
        elif self.recipe is None and design.slope < 1:
            assumptions.append("The decoys are yes and no with equal chances.")
        if left_out := len(table) - len(complete):
            assumptions.append(
                f"The {left_out:,} row(s) with a missing value, which were left out, are like the "
                "others."
            )
        return Asked(
            complete, question, abs(design.slope), design, assumptions=assumptions, notes=notes
        )

    def _decoys(self) -> Any:
        decoys = self.decoys
        if isinstance(decoys, str) and decoys == "auto":
            known = self.family is None and (self.recipe is None or self.recipe.uniform)
            return "uniform" if known else None
        columns = isinstance(decoys, Mapping) and any(map(np.ndim, decoys.values()))
        return as_table(decoys) if columns or hasattr(decoys, "columns") else decoys

    def _genuine_share(self, column: str, domain: Domain | None) -> float:
        genuine, mixed = self.genuine, self.mixed(column)
        if self.epsilon is not None:
            listed = domain.size if isinstance(domain, Categories) else None
            dilution = mixed.scheme.sets.dilution if mixed else listed
            if genuine is not None or dilution is None:
                raise InputError(
                    "An `epsilon` stands in for the genuine share, and only for categories. For a "
                    "number's reports, give their `scheme`."
                )
            genuine = diluted_genuine(self.epsilon, dilution)
        if self.recipe is None:
            if genuine is None:
                raise InputError(
                    "Say how many records are genuine: give `genuine` or `epsilon`, the `recipe` "
                    "that came with the table, or the survey's `design` or `scheme`."
                )
            return arguments.share(genuine)
        if mixed is None and not self.recipe.replaced:
            raise InputError(f"The recipe has no column {column!r}, so it is not this table's.")
        recorded = mixed.genuine if mixed else 1.0
        if genuine is not None and not math.isclose(
            arguments.share(genuine), recorded, rel_tol=0.01
        ):
            raise InputError(
                f"The recipe gives {column!r} a genuine share of {recorded:.4g}, not "
                f"{genuine:.4g}. Leave the share out."
            )
        return recorded


def as_release(table: Table, column: str, scheme: Scheme) -> tuple[Table, Recipe]:
    """A column of a scheme's reports, as the table and recipe that `mix` would have made."""
    table = answered(table, column)  # each report has its own coins, so gaps do not change α
    if scheme.spread is None:
        columns = list(table.columns)
        values = scheme.domain.decode(scheme.read_reports(table, column))
        columns[table.index(column)] = as_column(values)
        table = replace(table, columns=tuple(columns))
    described = MixedColumn(column, scheme.domain, scheme.genuine, scheme.spread)
    return table, Recipe((described,), replaced=True, uniform=True)


def rows_to_use(table: Table, recipe: Recipe, names: Sequence[str]) -> Table:
    mixed = [name for name in names if recipe.find(name)]
    if recipe.one_each and len(mixed) > 1:
        raise InputError(
            f"Each row reports on one column only, so {mixed[0]!r} and {mixed[1]!r} cannot be "
            "related. That takes a table in which every row reports on both."
        )
    return recipe.asked(table, mixed[0]) if mixed else table


def _guessed_categories(table: Table, column: str) -> Categories:
    labels, _ = observed_categories(table, column)
    if len(labels) < 2:
        raise InputError(f"{column!r} has one value only. Declare its categories: {column}=a,b,c.")
    return Categories(tuple(labels))
