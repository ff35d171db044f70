"""`chary certify train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chary.cli.certify import options
from chary.cli.certify.assessments import describe_assessment, describe_categories
from chary.cli.certify.owner import publish
from chary.cli.common import JsonFlag, comma_list, emit, reads_tables
from chary.core.errors import CharyError, InputError

if TYPE_CHECKING:
    from chary.certify import Training


@reads_tables
def train(
    data: Annotated[Path, typer.Argument(help="A CSV or xlsx table, or an npz file of x and y.")],
    label: options.Label = None,
    columns: options.Columns = None,
    sigma: options.Sigma = None,
    half_width: options.HalfWidth = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The model, by default model.onnx. Its .service and .card go beside it."),
    ] = None,
    hidden: Annotated[
        str, typer.Option(metavar="WIDTHS", help="Up to two hidden layers, such as 64,32, or 0.")
    ] = "32",
    teacher: Annotated[
        Path | None, typer.Option(help="An ONNX model to imitate. Needs onnxruntime.")
    ] = None,
    teacher_scores: Annotated[
        str,
        options.listed("Probabilities to imitate: of the positive class, or a column for each."),
    ] = "",
    leave_out: Annotated[str, options.listed("Columns that the model must not see.")] = "",
    categorical: Annotated[
        str, options.listed("Columns of numbers that are codes, not amounts.")
    ] = "",
    group: options.Groups = "",
    class_weights: Annotated[
        str | None, typer.Option(metavar="WEIGHTS", help='"balanced", or such as "fraud 10".')
    ] = None,
    positive: options.Positive = None,
    threshold: options.Threshold = None,
    regression: options.Regression = False,
    epochs: Annotated[int | None, typer.Option(help="Passes over the data.")] = None,
    held_out: Annotated[float, typer.Option(help="The share of rows to judge the model by.")] = 0.1,
    seed: Annotated[int, typer.Option(help="Fixes the split and the training run.")] = 0,
    samples: options.Samples = 128,
    alpha: options.Alpha = 0.001,
    reveal: options.Revealed = options.Reveal.COUNTS,
    agreement: options.Agreement = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a network that can run encrypted, from labels or from another model, and compile it."""
    from chary import certify

    noise = options.stated_noise(sigma, half_width)
    if noise is None and reveal == options.Reveal.COUNTS and not regression:
        raise InputError(
            'Say how much noise to certify under: --sigma 0.25, or --sigma "age 5, hours 3". '
            "For predictions without a certificate, give --reveal label or --reveal scores. "
            "For values, give --regression."
        )
    if not all(width.isdecimal() for width in comma_list(hidden)):
        raise InputError(f"--hidden takes widths such as 64,32, not {hidden!r}.")
    out = out or _default_model()
    service_path = out.with_suffix(".service")
    options.check_outputs([data, teacher], out, out.with_suffix(".card"), service=service_path)
    training = certify.train(
        data,
        label,
        noise=noise,
        hidden=[int(width) for width in comma_list(hidden) if int(width)],
        teacher=teacher,
        teacher_scores=comma_list(teacher_scores),
        columns=options.names(columns),
        leave_out=comma_list(leave_out),
        categorical=comma_list(categorical),
        groups=comma_list(group),
        class_weights=class_weights,
        positive=positive,
        threshold=threshold,
        regression=regression,
        epochs=epochs,
        held_out=held_out,
        seed=seed,
    )
    training.model.save(out)
    try:
        service = training.compile(
            samples=samples, alpha=alpha, reveal=reveal.value, **options.given(agreement=agreement)
        )
    except CharyError as error:
        raise type(error)(f"{out} is trained and saved, but did not compile. {error}") from None
    result, compiled = publish(service, service_path)
    assessment = training.assess(service)
    result |= {"model": out, "classes": training.model.schema.classes, "held_out": assessment}
    result |= {"epochs": training.epochs, "skipped": training.skipped}
    lines = [*_describe(training, out), *describe_categories(service)]
    lines += describe_assessment(assessment, service, "held-out")
    emit(result, [*lines, "", *compiled], as_json)


def _default_model() -> Path:
    """An earlier result of training may be replaced unasked, but no other model."""
    from chary.core.onnx_files import load_model

    path = Path("model.onnx")
    if path.exists() and load_model(path).producer_name != "chary":
        raise InputError(f"{path} exists, and `train` did not write it. Name the new one: --out.")
    return path


def _describe(training: "Training", out: Path) -> list[str]:
    network, schema = training.model.network, training.model.schema
    shape = "-".join(map(str, network.shape))
    lines = [f"Wrote {out}: a {shape} network, after {training.epochs} epochs."]
    if schema.label and schema.classes:
        lines.append(f"Classes, from the column {schema.label}: {', '.join(schema.classes)}.")
    if training.skipped:
        lines.append(f"Skipped {training.skipped:,} rows that have no class.")
    return lines
