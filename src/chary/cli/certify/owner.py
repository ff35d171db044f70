"""`chary certify compile` and `rehearse`: what a model's owner does before serving it."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chary.cli.certify import options
from chary.cli.certify.assessments import describe_assessment, describe_model
from chary.cli.common import JsonFlag, aligned, comma_list, emit, reads_tables
from chary.core.errors import InputError

if TYPE_CHECKING:
    from chary.certify import Service


@reads_tables
def compile(
    model: Annotated[Path, typer.Argument(help="An ONNX pipeline, network or tree ensemble.")],
    calibration: Annotated[Path, typer.Option(help="Typical inputs: a table, npz or npy file.")],
    label: options.Label = None,
    columns: options.Columns = None,
    sigma: options.Sigma = None,
    half_width: options.HalfWidth = None,
    covariance: Annotated[
        Path | None, typer.Option(help="Gaussian noise with this matrix, from an npy or npz file.")
    ] = None,
    samples: options.Samples = 128,
    alpha: options.Alpha = 0.001,
    reveal: options.Revealed = options.Reveal.COUNTS,
    radius: options.Radius = None,
    agreement: options.Agreement = None,
    box: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="The range of every input, if you know it."),
    ] = None,
    inputs: Annotated[
        str, options.listed("For a model that takes one array: its columns, in its order.")
    ] = "",
    regression: options.Regression = False,
    threshold: options.Threshold = None,
    positive: options.Positive = None,
    group: options.Groups = "",
    out: Annotated[
        Path | None, typer.Option(help="The service, by default MODEL.service. Keep it private.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Plan a model's encrypted circuit, and write its service and its public card.

    A model from `train` knows its noise. Any other needs --sigma, --uniform or --covariance.
    """
    from chary import certify

    out = out or model.with_suffix(".service")
    options.check_outputs([model, calibration, covariance], out.with_suffix(".card"), service=out)
    noise = options.stated_noise(sigma, half_width)
    if covariance is not None:
        if noise is not None:
            raise InputError("Give only one of --sigma, --uniform and --covariance.")
        noise = certify.Gaussian(covariance=_matrix(covariance))
    names, groups = options.names(columns), comma_list(group)
    try:
        loaded = certify.load_model(model)
        regression = regression or bool(loaded.schema.regression)
        service = certify.compile(
            loaded,
            calibration=certify.Dataset.for_model(loaded.schema, calibration, label, names).inputs,
            samples=samples,
            alpha=alpha,
            reveal=reveal.value,
            inputs=comma_list(inputs),
            regression=regression,
            threshold=threshold,
            positive=positive,
            **options.given(noise=noise, radius=radius, agreement=agreement, box=box),
        )
    except certify.NeedsDistilling as refusal:
        stated = options.given(label=label, columns=columns, sigma=sigma, uniform=half_width)
        stated |= options.given(threshold=threshold, positive=positive, group=group or None)
        if reveal != options.Reveal.COUNTS:
            stated["reveal"] = reveal
        elif sigma is None and half_width is None and not (regression and threshold is None):
            stated["sigma"] = "SIGMA"
        words = [word for name, value in stated.items() for word in (f"--{name}", str(value))]
        words += ["--regression"] * regression
        words = [str(calibration), "--teacher", str(model), *words, "--out", "student.onnx"]
        raise InputError(f"{refusal}\n  chary certify train {shlex.join(words)}") from None
    assessment = certify.assess(service, calibration, label, groups=groups, columns=names)
    result, lines = publish(service, out)
    described = describe_model(service, model, undeclared=threshold is None)
    described += describe_assessment(assessment, service)
    result |= {"classes": service.card.schema.classes, "assessment": assessment}
    emit(result, [*described, "", *lines], as_json)


def _matrix(path: Path) -> Any:
    from chary.certify import Dataset

    if path.suffix.lower() not in (".npy", ".npz"):
        raise InputError(f"Save the covariance with numpy.save: {path} is not an npy or npz file.")
    return Dataset.of(path).rows


def publish(service: "Service", path: Path) -> tuple[dict[str, object], list[str]]:
    """Write a service and its card, and describe them."""
    card = path.with_suffix(".card")
    service.save(path)
    service.card.save(card)
    lines = [f"Wrote {path}, which holds the weights, and {card}, which is public."]
    if service.card.schema.eight_bit:
        lines.append("8-bit pixels are divided by 255. Noise and radii are on that scale, 0 to 1.")
    facts = service.report.lines()
    width = max(len(name) for name, _ in facts)
    lines += [f"  {name:<{width}}  {text}" for name, text in facts]
    lines += [f"Warning: {warning}" for warning in service.report.warnings]
    return {
        "service": path,
        "card": card,
        "card_id": service.card.id,
        "plan": service.report.as_dict(),
    }, lines


@reads_tables
def rehearse(
    service: options.ServiceFile,
    data: Annotated[Path, typer.Argument(help="Inputs, with their classes if you have them.")],
    label: options.Label = None,
    columns: options.Columns = None,
    radius: Annotated[
        list[float] | None, typer.Option(help="A radius to report on. Repeat it for more.")
    ] = None,
    rows: Annotated[int | None, typer.Option(min=1, help="Use only the first rows.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the curve: PNG, SVG or PDF.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run the circuit unencrypted on a data set: certified accuracy against radius."""
    from chary import certify

    options.check_outputs([service, data], plot)
    loaded = certify.Service.load(service)
    if loaded.card.noise is None and plot:
        raise InputError(f"{service} adds no noise, so it has no radii to plot.")
    dataset = certify.Dataset.for_model(loaded.card.schema, data, label, options.names(columns))
    found = certify.rehearse(loaded, dataset[:rows], radius or ())
    curve = [
        {"radius": r, "circuit": float(found.circuit.at(r)), "exact": float(found.exact.at(r))}
        for r in found.radii
    ]
    lines = [f"{'Answered and right' if found.labelled else 'Answered'}, of {found.rows:,} rows:"]
    lines += aligned(
        ["radius", "this circuit", "exact smoothing"],
        [(point["radius"], f"{point['circuit']:.1%}", f"{point['exact']:.1%}") for point in curve],
    )
    lines += [f"{count:,} abstentions: {why}" for why, count in found.abstentions.most_common(5)]
    if plot:
        found.plot(plot)
        lines.append(f"Wrote {plot}.")
    result = {"rows": found.rows, "labelled": found.labelled, "curve": curve, "plot": plot}
    emit(
        result | {"abstentions": found.abstentions, "overcounts": found.overcounts}, lines, as_json
    )
