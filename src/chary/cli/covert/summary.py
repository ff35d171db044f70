"""A finding as JSON and as lines of text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from chary.cli.common import aligned

if TYPE_CHECKING:
    from chary.covert import Combination, Contrast, Effect, Finding, Measurement

_SHOWN = 8


def summarise(finding: "Finding") -> dict[str, object]:
    names = finding.model.factors.names
    return {
        "response": finding.model.response,
        "terms": [
            {
                "factors": [names[factor] for factor in effect.term],
                "size": effect.value,
                "low": effect.low,
                "high": effect.high,
            }
            for effect in finding.effects
        ],
        "effects": finding.level_effects,
        "pairs": finding.pair_effects,
        "held_out_r2": finding.held_out_r2,
        "kept_r2": finding.kept_r2,
        "noise": finding.noise,
        "offsets": finding.offsets,
        "calibration": finding.calibration,
        "avoided": finding.avoided,
        "caution": finding.caution,
        "failed": finding.failed,
        "set_aside": finding.set_aside,
        "set_aside_rows": finding.set_aside_rows,
        "enough_data": finding.enough_data,
        "suggested_budget": finding.suggested_budget,
        "verified": finding.verified,
        "verification": finding.verification,
        "security": finding.study and finding.study.security,
    }


def describe(
    finding: "Finding", best: Sequence["Combination"] = (), measured: Sequence["Measurement"] = ()
) -> list[str]:
    study, factors = finding.study, finding.model.factors
    lines = [study.plan.hiding] if study and study.plan.weakened else []
    lines.append(
        f"{finding.model.response}: held-out R² {finding.held_out_r2:.3f}. {finding.method}"
    )
    if finding.failed:
        lines.append(f"Rows without a result: {finding.failed:,}.")
    if aside := finding.set_aside_rows:
        listed = ", ".join(f"{each.id} ({each.value:.4g})" for each in aside[:3])
        lines.append(
            f"Wild or impossible results set aside: {len(aside):,}, such as {listed}. "
            f"Without them R² is {finding.kept_r2:.3f}."
        )
    if finding.model.surface is None and (terms := finding.effects[1:]):
        rows = [
            [_short(factors.label(e.term)), _size(e), factors.meaning(e.term, e.value)]
            for e in terms
        ]
        lines += _table(["term", "size (95%)", "meaning"], rows)
    elif finding.informative and (effects := finding.level_effects):
        base = factors.recipe(finding.model.space.baseline)
        lines.append(
            "Changes from the baseline" + (":" if base == "(none)" else f", {_short(base)}:")
        )
        names, rows = ["change", "effect (95%)"], [[_short(e.label), _size(e)] for e in effects]
        if any(each.average is not None for each in effects):
            names.append("on average")
            for row, each in zip(rows, effects, strict=True):
                row.append("" if each.average is None else _signed(each.average))
        lines += _table(names, rows)
    if measured:
        value, reported = f"{measured[0].value:.4g}", f"{measured[0].reported:.4g}"
        value += f", reported as {reported}" * (value != reported)
        lines.append(f"Best measured: {_short(measured[0].changes)} ({value}).")
    if best:
        lines.append(
            f"Best untested: {_short(best[0].changes)} (predicted {best[0].predicted:.4g})."
        )
    warnings = filter(None, [finding.advice, finding.calibration, finding.caution])
    return [*lines, *warnings, finding.verification.statement]


def _table(names: list[str], rows: list[list[str]]) -> list[str]:
    more = [f"... and {len(rows) - _SHOWN:,} more"] if len(rows) > _SHOWN else []
    return [f"  {line}" for line in [*aligned(names, rows[:_SHOWN]), *more]]


def _short(text: str) -> str:
    return text if len(text) <= 120 else f"{text[:116]} ..."


def _size(effect: "Effect | Contrast") -> str:
    uncertain = effect.high - effect.low > 1e-4 * abs(effect.value)
    value, low, high = map(_signed, (effect.value, effect.low, effect.high))
    return value + f" ({low} to {high})" * uncertain


def _signed(value: float) -> str:
    return f"{float(f'{value:.3g}'):+,g}"
