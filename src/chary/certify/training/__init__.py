"""From a user's data, or another model, to a network that can run encrypted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from msgspec import UNSET
from numpy.typing import ArrayLike
from scipy.special import logit

from chary.certify.compiler.compiler import compile
from chary.certify.model.annotated import Model
from chary.certify.model.datasets import Dataset
from chary.certify.model.network import Affine, Network
from chary.certify.model.schema import Input, Schema
from chary.certify.model.units import StatedNoise, check_noise, noise_for
from chary.certify.training import examples as preparing
from chary.certify.training import teachers
from chary.certify.training.assessment import Assessment, judged
from chary.certify.training.examples import Examples
from chary.certify.training.fitting import BATCH, fit
from chary.core.checks import probability, real, whole
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.randomness import Coins
from chary.core.types import Floats

if TYPE_CHECKING:
    from chary.certify.server.service import Service

MAX_UNITS = 256
MAX_HELD_OUT = 4000
# Without `epochs`, training takes about this many steps, within these bounds on passes.
USUAL_STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 12_000, 2, 200

ClassWeights = Mapping[str, float] | Literal["balanced"]


@dataclass(frozen=True, eq=False, repr=False)
class Training:
    """A trained model, with the rows to calibrate it on and the rows to judge it by."""

    model: Model
    calibration: Floats
    held_out: Examples
    epochs: int
    #: Rows without a class, which were skipped.
    skipped: int
    threshold: float

    def compile(self, **options: Any) -> "Service":
        """The model as a service, under the noise it was trained with. See `certify.compile`."""
        return compile(self.model, calibration=self.calibration, **options)

    def assess(self, service: "Service") -> Assessment:
        """Accuracy, agreement with the teacher, and the service's rates by group."""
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
    epochs: int | None = None,
    held_out: float = 0.1,
    seed: int = 0,
) -> Training:
    """Train a network with quadratic activations under `noise`, given in the data's own units.

    `data` is a CSV, xlsx or npz file, an array, or cells by column name. `labels` is the name of
    a column, or the classes themselves. With a `teacher` (an ONNX classifier) or `teacher_scores`
    (columns of probabilities) the network learns their answers, and labels only judge it.
    The `positive` one of two classes wins where its probability is above `threshold`.
    """
    _check_options(hidden, epochs, held_out)
    scores = [teacher_scores] if isinstance(teacher_scores, str) else list(teacher_scores)
    dataset = Dataset.of(data, labels, columns)
    schema = preparing.learn_schema(dataset, leave_out, categorical, scores)
    schema = replace(schema, header=tuple(columns or ()))
    inputs = dataset.encoded(schema)
    smoothing = None if noise is None else noise_for(schema, noise)
    check_noise(smoothing, inputs)
    schema, taught = _classes(dataset, schema, inputs, teacher, scores, positive, threshold)
    if schema.cut is not UNSET:  # the threshold was a regressor's value, and made the classes
        threshold = None
    elif threshold is not None:
        probability(threshold, "threshold")
    if threshold is not None and len(schema.classes) != 2:
        raise InputError("A threshold needs two classes. With more, give class weights.")
    grouped = {name: preparing.read_groups(dataset.columns, name) for name in groups}
    examples = Examples(inputs, dataset.truth(schema), taught, grouped)

    # Nothing here is secret, so a seed may fix the split, the first weights and the noise.
    random = np.random.default_rng(abs(seed))
    coins = Coins.from_key(random.bytes(32))
    order = random.permutation(examples.usable())
    aside = min(int(len(order) * held_out), MAX_HELD_OUT)
    seen = examples[order[aside:]]
    targets = seen.targets(len(schema.classes))
    usual = USUAL_STEPS // math.ceil(len(seen) / BATCH)
    epochs = epochs or min(max(usual, FEWEST_EPOCHS), MOST_EPOCHS)

    def draw_noise(count: int) -> Floats:
        if smoothing is None:
            return np.zeros((count, schema.inputs))
        return smoothing.sample(coins, count, schema.inputs)

    network = fit(
        seen.inputs,
        targets * _weights(class_weights, schema, targets),
        draw_noise,
        hidden=hidden,
        epochs=epochs,
        random=random,
    )
    threshold = 0.5 if threshold is None else threshold
    model = Model(_shifted(network, -float(logit(threshold))), schema, smoothing, None)
    skipped = len(examples) - len(order)
    return Training(model, inputs, examples[order[:aside]], epochs, skipped, threshold)


def _check_options(hidden: Sequence[int], epochs: int | None, held_out: float) -> None:
    if len(hidden) > 2 or not all(1 <= width <= MAX_UNITS for width in hidden):
        raise InputError(f"`hidden` takes at most two layers, of 1 to {MAX_UNITS} units each.")
    if epochs is not None:
        whole(epochs, "epochs", 1)
    real(held_out, "held_out", least=0, below=1)


def _classes(
    data: Dataset,
    schema: Schema,
    inputs: Floats,
    teacher: StrPath | None,
    scores: Sequence[str],
    positive: str | None,
    threshold: float | None,
) -> tuple[Schema, Floats | None]:
    """The schema with its classes named, and the teacher's probabilities in their order."""
    classes, taught, source = preparing.learn_classes(data), None, data.columns.source
    if teacher is not None and scores:
        raise InputError("Give a teacher's model or its scores, not both.")
    if teacher is not None:
        taught, schema = teachers.ask_teacher(teacher, schema, data, inputs, threshold)
        classes, source = schema.classes or classes, str(teacher)
    elif scores:
        taught = teachers.read_scores(data.columns, scores)
        if len(scores) > 1:
            classes = preparing.classes_of_scores(scores, classes)
    elif data.label is None:
        raise InputError(f"{source} has no column of classes that is named so. Give `label`.")
    if taught is not None and len(classes) != taught.shape[1]:
        classes = tuple(map(str, range(taught.shape[1])))
    preparing.check_classes(classes, source)
    schema = replace(schema, classes=classes)
    if positive is not None:
        schema = schema.with_positive(positive)
    # A single column of scores already speaks of the positive class, whichever that is.
    if taught is not None and schema.classes != classes and len(scores) != 1:
        taught = taught[:, ::-1]
    return schema, taught


def _weights(stated: ClassWeights | None, schema: Schema, targets: Floats) -> Floats:
    totals = targets.sum(axis=0)
    weights = np.ones(len(schema.classes))
    if isinstance(stated, Mapping):
        for name, weight in stated.items():
            if not 0 < weight < math.inf:
                raise InputError(f"The weight of class {name!r} must be positive, not {weight}.")
            weights[schema.class_position(name)] = weight
    elif stated == "balanced":
        weights /= np.maximum(totals, 1)
    elif stated is not None:
        raise InputError(f'Class weights are "balanced" or a weight by class, not {stated!r}.')
    return np.asarray(weights * len(targets) / (totals @ weights))


def _shifted(network: Network, amount: float) -> Network:
    *hidden, last = network.layers
    return Network((*hidden, Affine(last.weights, last.bias + amount)), network.activations)
