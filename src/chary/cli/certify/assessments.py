"""What `train` and `compile` say about a model."""

from pathlib import Path
from typing import TYPE_CHECKING

from chary.cli.common import aligned
from chary.core.errors import listing

if TYPE_CHECKING:
    from chary.certify import Assessment, Service


def describe_model(service: "Service", path: Path, *, undeclared: bool) -> list[str]:
    schema = service.card.schema
    lines = [f"Read {path}: {service.network.summary}."]
    if schema.regression:
        lines.append("It predicts a value. For a decision with a certificate, give `threshold`.")
    elif schema.classes:
        positive = ", of which the second is the positive one" * (len(schema.classes) == 2)
        lines.append(f"Classes: {listing(schema.classes)}{positive}.")
    if undeclared and schema.cut == 0:
        lines.append(
            "If the output is a logit, `positive=1` names the classes 0 and 1. To get the output "
            "as a value, give `regression=True`."
        )
    return lines + describe_categories(service)


def describe_categories(service: "Service") -> list[str]:
    columns = service.card.schema.columns
    listed = ", ".join(column.name for column in columns if column.listed)
    sealed = ", ".join(column.name for column in columns if column.salt)
    return [f"The public card lists the categories of: {listed}."] * bool(listed) + [
        f"The card holds rare categories as hashes, which can confirm a guess, for: {sealed}."
    ] * bool(sealed)


def describe_assessment(
    assessment: "Assessment", service: "Service", kind: str = "calibration"
) -> list[str]:
    figures = [
        ("accuracy without noise", assessment.accuracy, ".1%"),
        ("agreement with the teacher", assessment.teacher_agreement, ".1%"),
        ("the teacher's own accuracy", assessment.teacher_accuracy, ".1%"),
        ("answered and right", assessment.certified_accuracy, ".1%"),
        ("abstentions", assessment.abstention, ".1%"),
        ("AUC", assessment.auc, ".3f"),
        ("root mean squared error", assessment.rmse, ".4g"),
        ("R²", assessment.r2, ".3f"),
    ]
    lines = [f"  {name:<28}{value:{form}}" for name, value, form in figures if value is not None]
    if lines:
        lines.insert(0, f"On {assessment.rows:,} {kind} rows:")
    poor = (assessment.accuracy or 0) < (assessment.baseline or 0) or (assessment.r2 or 0) < 0
    if poor:
        lines.append(
            "Warning: giving every row the same answer would do better. Check the order and the "
            "units of the columns, and any threshold."
        )
    if assessment.groups:
        rows = [
            (
                f"{rates.column}: {rates.group}",
                f"{rates.rows:,}",
                *([] if rates.approval is None else [f"{rates.approval:.1%}"]),
                f"{rates.abstention:.1%}",
            )
            for rates in assessment.groups
        ]
        approval = [f"decided {service.card.class_names[1]}"] * (service.card.classes == 2)
        lines += ["", *aligned(["group", "rows", *approval, "abstentions"], rows)]
    return lines
