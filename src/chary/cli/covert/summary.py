"""A finding as JSON and as lines of text."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from chary.cli.common import aligned

if TYPE_CHECKING:
    from chary.covert import Finding
    from chary.covert.learning.fitting import Effect
    from chary.covert.models.ranking import Combination

_SHOWN = 10


def summarise(finding: "Finding") -> dict[str, object]:
    names = finding.study.factors.names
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
        "held_out_r2": finding.held_out_r2,
        "noise": finding.noise,
        "offsets": finding.offsets,
        "failed": finding.failed,
        "set_aside": finding.set_aside,
        "enough_data": finding.enough_data,
        "suggested_budget": finding.suggested_budget,
        "verified": finding.verified,
        "verification": finding.verification,
        "security": finding.study.security,
    }


def describe(finding: "Finding", best: Sequence["Combination"] = ()) -> list[str]:
    factors, effects = finding.study.factors, finding.effects[1:]
    lines = [finding.study.plan.hiding] if finding.study.plan.weakened else []
    lines.append(
        f"{finding.model.response}: {len(effects):,} term{'s' * (len(effects) != 1)}, "
        f"held-out R² {finding.held_out_r2:.3f}."
    )
    if finding.failed or finding.set_aside:
        lines.append(
            f"Rows without a result: {finding.failed:,}. "
            f"Wild or impossible results set aside: {finding.set_aside:,}."
        )
    if effects:
        rows = [
            [_short(factors.label(e.term)), _size(e), factors.meaning(e.term, e.value)]
            for e in effects[:_SHOWN]
        ]
        lines += [f"  {line}" for line in aligned(["term", "size (95%)", "meaning"], rows)]
    if len(effects) > _SHOWN:
        lines.append(f"  ... and {len(effects) - _SHOWN:,} more")
    if best:
        lines.append(
            f"Best untested: {_short(best[0].changes)} (predicted {best[0].predicted:.4g})."
        )
    return [*lines, *filter(None, [finding.advice]), finding.verification.statement]


def _short(text: str) -> str:
    return textwrap.shorten(text, 70, placeholder=" ...")


def _size(effect: "Effect") -> str:
    margin = effect.high - effect.value
    return f"{effect.value:+.3g}" + (f" ±{margin:.2g}" if margin > 1e-9 * abs(effect.value) else "")
