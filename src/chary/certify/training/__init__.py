"""From a user's data, or another model, to a network that can run encrypted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import UNSET
from numpy.typing import ArrayLike

from chary.certify.compiler.compiler import compile
from chary.certify.model.annotated import Model, log_odds
from chary.certify.model.datasets import UNLABELLED, Dataset
from chary.certify.model.network import Affine, Network
from chary.certify.model.schema import Input, Schema
from chary.certify.model.units import StatedNoise, check_noise, named_numbers, noise_for
from chary.certify.training import examples as preparing
from chary.certify.training import teachers
from chary.certify.training.assessment import MAX_ASSESSED, Assessment, judged
from chary.certify.training.examples import Examples
from chary.certify.training.fitting import BATCH, QuickCoins, fit
from chary.core.categories import one_hot
from chary.core.checks import probability, real, require, whole
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.types import Floats

if TYPE_CHECKING:
    from chary.certify.server.service import Service

MAX_UNITS = 256
# Without `epochs`, training takes about this many steps, within these bounds on passes.
USUAL_STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 12_000, 2, 200

_WEIGHTS = '"fraud 10", or "balanced"'
ClassWeights = Mapping[str, float] | str


@dataclass(frozen=True, eq=False, repr=False)
class Training:
    """What `train` returns.

    Args:
        model: The trained model.
        calibration: All the rows, encoded.
        held_out: The rows that it was not trained on.
        epochs: The passes that were made over the others.
        skipped: The number of rows without a class.
        threshold: The probability above which the positive class wins.
    """

    model: Model
    calibration: Floats
    held_out: Examples
    epochs: int
    skipped: int
    threshold: float

    def compile(self, **options: Any) -> "Service":
        """The model as a service, under the noise it was trained with.

        Args:
            **options: Those of `certify.compile`, such as `samples` and `reveal`.
        """
        return compile(self.model, calibration=self.calibration, **options)

    def assess(self, service: "Service") -> Assessment:
        """Accuracy, agreement with the teacher, and the service's rates by group.

        Args:
            service: What `compile` returned. It is judged on the held-out rows.
        """
        return judged(service, self.held_out, rehearse=True, threshold=self.threshold)


def train(
    data: Input,
    labels: ArrayLike | str | None = None,
    *,
    noise: StatedNoise | None,
    hidden: Sequence[int] = (32,),
    teacher: StrPath | None = None,
    teacher_scores: str | Sequence[str] = (),
    columns: Sequence[str] | None = None,
    leave_out: Sequence[str] = (),
    categorical: Sequence[str] = (),
    groups: Sequence[str] = (),
    class_weights: ClassWeights | None = None,
    positive: str | None = None,
    threshold: float | None = None,
    regression: bool = False,
    epochs: int | None = None,
    held_out: float = 0.1,
    seed: int = 0,
) -> Training:
    """Train a small network with quadratic activations under smoothing noise.

    Args:
        data: A CSV, xlsx or npz file, an array, a data frame, or a dict of columns.
        labels: The name of the column of classes, or the classes themselves.
        noise: The noise to certify under, in the data's own units. None gives no certificate.
        hidden: The widths of up to two hidden layers.
        teacher: An ONNX model whose answers the network learns. Labels then only judge it.
        teacher_scores: Columns of another model's probabilities, to learn in the same way.
        columns: The names of the columns of a file that has no header.
        leave_out: Columns that the model must not see.
        categorical: Columns of numbers that are codes, not amounts.
        groups: Columns by which `Training.assess` reports approvals and abstentions.
        class_weights: "balanced", or a weight for some classes, as a dict or as "fraud 10".
        positive: Of two classes, the one that approves.
        threshold: The probability above which the positive class wins. For a regression, the
            value that divides its two classes.
        regression: The labels, or the teacher's outputs, are values and not classes.
        epochs: Passes over the data. By default, about 12,000 batches.
        held_out: The share of the rows that is kept back to judge the model by.
        seed: Fixes the split, the first weights and the training noise, none of which is secret.
    """
    _check_options(hidden, epochs, held_out)
    scores = [teacher_scores] if isinstance(teacher_scores, str) else list(teacher_scores)
    dataset = Dataset.of(data, labels, columns)
    schema = preparing.learn_schema(dataset, leave_out, categorical, scores)
    schema = replace(schema, header=tuple(columns or ()), regression=regression or UNSET)
    inputs = dataset.encoded(schema)
    smoothing = None if noise is None else noise_for(schema, noise)
    check_noise(smoothing, inputs)
    classifies = any(
        each is not None for each in (dataset.label, positive, threshold, class_weights)
    )
    schema, taught = _lessons(dataset, schema, inputs, teacher, scores, classifies)
    if schema.regression and taught is not None and threshold is not None:
        schema, taught = _split(schema, taught, real(threshold, "threshold"), teacher is not None)
        threshold = None
    require(
        not (schema.regression and (smoothing or groups or class_weights)),
        "A regressor has no label to certify. Leave out the noise and any groups to get its "
        "value, or give a `threshold` to decide on which side of it the value lies.",
    )
    if positive is not None:
        classes, schema = schema.classes, schema.with_positive(positive)
        # A single column of scores already speaks of the positive class, whichever that is.
        if taught is not None and schema.classes != classes and len(scores) != 1:
            taught = taught[:, ::-1]
    if threshold is not None and len(schema.classes) != 2:
        raise InputError("A `threshold` needs two classes. With more, give `class_weights`.")
    threshold = probability(0.5 if threshold is None else threshold, "threshold")
    truth = np.full(len(inputs), UNLABELLED) if schema.regression else dataset.truth(schema)
    grouped = {name: preparing.read_groups(dataset.columns, name) for name in groups}
    examples = Examples(inputs, truth, taught, grouped)

    random = np.random.default_rng(abs(seed))
    coins = QuickCoins(random)
    order = random.permutation(examples.usable())
    aside = min(int(len(order) * held_out), MAX_ASSESSED)
    seen = examples[order[aside:]]
    require(len(seen), "No row has a label to learn from.")
    targets = seen.targets(len(schema.classes))
    usual = USUAL_STEPS // math.ceil(len(seen) / BATCH)
    epochs = epochs or min(max(usual, FEWEST_EPOCHS), MOST_EPOCHS)

    def draw_noise(count: int) -> Floats:
        if smoothing is None:
            return np.zeros((count, schema.inputs))
        return smoothing.sample(coins, count, schema.inputs)

    network = fit(
        seen.inputs,
        targets if schema.regression else targets * _weights(class_weights, schema, targets),
        draw_noise,
        hidden=hidden,
        epochs=epochs,
        random=random,
        regression=bool(schema.regression),
    )
    model = Model(_shifted(network, -log_odds(threshold)), schema, smoothing, link=None)
    skipped = len(examples) - len(order)
    return Training(model, inputs, examples[order[:aside]], epochs, skipped, threshold)


def _check_options(hidden: Sequence[int], epochs: int | None, held_out: float) -> None:
    if len(hidden) > 2 or not all(1 <= width <= MAX_UNITS for width in hidden):
        raise InputError(f"`hidden` takes at most two layers, of 1 to {MAX_UNITS} units each.")
    if epochs is not None:
        whole(epochs, "epochs", 1)
    real(held_out, "held_out", least=0, below=1)


def _lessons(
    data: Dataset,
    schema: Schema,
    inputs: Floats,
    teacher: StrPath | None,
    scores: Sequence[str],
    classifies: bool,
) -> tuple[Schema, Floats | None]:
    """The schema with its classes named, and the probabilities in their order or the values."""
    taught, source = None, data.columns.source
    require(teacher is None or not scores, "Give `teacher` or `teacher_scores`, not both.")
    require(not (schema.regression and scores), "For a `regression`, give the scores as `labels`.")
    if teacher is not None:
        taught, schema = teachers.ask_teacher(teacher, schema, data, inputs, classifies=classifies)
        source = str(teacher)
    elif not scores and data.label is None:
        raise InputError(f"{source} has no column of classes that is named so. Give `label`.")
    if schema.regression:
        return schema, data.columns.matrix([str(data.label)]) if taught is None else taught
    classes = schema.classes or preparing.learn_classes(data)
    if scores:
        taught = teachers.read_scores(data.columns, scores)
        if len(scores) > 1:
            classes = preparing.classes_of_scores(scores, classes)
    if taught is not None and len(classes) != taught.shape[1]:
        classes = tuple(map(str, range(taught.shape[1])))
    preparing.check_classes(classes, source)
    return replace(schema, classes=classes), taught


def _split(
    schema: Schema, values: Floats, cut: float, taught: bool
) -> tuple[Schema, Floats | None]:
    """A regression as the decision whether its value is above `cut`."""
    low, high = np.nanmin(values), np.nanmax(values)
    require(low <= cut < high, f"`threshold` must lie among the values, from {low:g} to {high:g}.")
    schema = schema.split_at(cut)
    return schema, one_hot(schema.sides(values[:, 0]), 2) if taught else None


def _weights(stated: ClassWeights | None, schema: Schema, targets: Floats) -> Floats:
    totals = targets.sum(axis=0)
    weights = np.ones(len(schema.classes))
    if stated == "balanced":
        weights /= np.maximum(totals, 1)
    elif stated is not None:
        named = stated if isinstance(stated, Mapping) else named_numbers(str(stated), _WEIGHTS)
        for name, weight in named.items():
            if not 0 < weight < math.inf:
                raise InputError(f"The weight of class {name!r} must be positive, not {weight}.")
            weights[schema.class_position(name)] = weight
    return np.asarray(weights * len(targets) / (totals @ weights))


def _shifted(network: Network, amount: float) -> Network:
    *hidden, last = network.layers
    return Network((*hidden, Affine(last.weights, last.bias + amount)), network.activations)
