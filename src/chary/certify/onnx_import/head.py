"""The nodes after the logits, which turn them into probabilities or a label.

Import drops them, once it has run them on near-ties and seen that they let the same class win.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from scipy.special import expit, softmax

from chary.certify.model.annotated import log_odds
from chary.certify.onnx_import.calls import Arrays, Call, attributes_of, evaluator
from chary.certify.onnx_import.ensembles import is_share
from chary.certify.onnx_import.tensors import Shape, Unsupported
from chary.core.types import Floats

CLASSIFIERS = {"LinearClassifier", "TreeEnsembleClassifier"}
OPENING = {"Softmax", "LogSoftmax", "Sigmoid", "ArgMax", "ZipMap", *CLASSIFIERS}
FOLLOWING = {
    *("Softmax", "LogSoftmax", "Sigmoid", "ArgMax", "ZipMap", "Normalizer", "LabelEncoder"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "Identity", "Concat", "Shape"),
    *("ArrayFeatureExtractor", "Gather", "Slice", "Abs", "ReduceSum", "Add", "Sub", "Mul", "Div"),
    *("Equal", "Greater", "Less", "Where", "ConstantOfShape"),
}
_NEAR_TIE = 1e-4

Link = Callable[[float], float]


def half_log_odds(share: float) -> float:
    """The lead of a class whose two logits are z and −z, each through a sigmoid, is twice z."""
    return 2 * log_odds(share)


def above_half(share: float) -> float:
    return share - 0.5


class Meaning(NamedTuple):
    classes: tuple[str, ...]
    link: Link | None


@dataclass(frozen=True)
class Head:
    logits: str
    nodes: dict[int, onnx.NodeProto]
    #: A node that both computes the logits and presents them.
    classifier: onnx.NodeProto | None = None

    @property
    def results(self) -> set[str]:
        nodes = filter(None, [self.classifier, *self.nodes.values()])
        return {self.logits, *(name for node in nodes for name in node.output)}

    @property
    def constants(self) -> set[str]:
        return {name for n in self.nodes.values() for name in n.input if name} - self.results


def find_head(graph: onnx.GraphProto) -> Head:
    """The longest tail of the graph that may only present the logits. It may be empty."""
    nodes = list(graph.node)
    for index, node in enumerate(nodes):
        if node.op_type not in OPENING or not node.input:
            continue
        # A classifier's scores are the logits, and it stands for them under its first name.
        own_scores = node.op_type in CLASSIFIERS
        logits = node.output[0] if own_scores else node.input[0]
        reached = set(node.output) if own_scores else {logits}
        tail: dict[int, onnx.NodeProto] = {}
        for place, later in enumerate(nodes):
            if reached.intersection(later.input) and (place >= index or not own_scores):
                tail[place] = later
                reached.update(later.output)
        if all(later.op_type in FOLLOWING for later in tail.values()):
            return Head(logits, tail, node if own_scores else None)
    return Head(graph.output[0].name, {})


class Probe:
    """Runs a head on chosen logits."""

    def __init__(
        self,
        head: Head,
        outputs: list[str],
        constants: Arrays,
        opsets: dict[str, int],
        shape: Shape,
        rows: int,
        dtype: type,
    ) -> None:
        self._head, self._outputs, self._constants = head, outputs, constants
        self._shape, self._rows, self._dtype = shape, rows, dtype
        self._scores = int(np.prod(shape)) // rows
        self._random = np.random.default_rng(0)
        self._zipped = [n for n in head.nodes.values() if n.op_type == "ZipMap"]
        nodes = [
            onnx.helper.make_node("Identity", n.input, n.output) if n.op_type == "ZipMap" else n
            for n in head.nodes.values()
        ]
        self._evaluator = evaluator(nodes, opsets)

    def __call__(self, logits: Floats) -> list[NDArray[Any]]:
        """Each output's entries for these logits, with others in the rest of a fixed batch."""
        batch = self._random.normal(size=(self._rows, self._scores))
        batch[0] = logits
        feeds: Arrays = {self._head.logits: batch.reshape(self._shape).astype(self._dtype)}
        if self._head.classifier:
            results = _classified(Call(self._head.classifier, {}, {}), batch)
            feeds = dict(zip(self._head.classifier.output, results, strict=False))
        outputs = self._evaluator.run(self._outputs, self._constants | feeds)
        return [np.reshape(output, (self._rows, -1))[0] for output in outputs]

    def meaning(self, last: Floats) -> Meaning:
        """The classes' names and the link. `last` is the last layer, with its bias as a column."""
        for node in self._head.nodes.values():  # Runtimes differ on a negative top score.
            if node.op_type == "Normalizer" and attributes_of(node).get("norm", b"MAX") == b"MAX":
                raise Unsupported("its Normalizer divides by the top score, which may be negative")
        count = max(2, self._scores)
        outputs = self(np.zeros(self._scores))
        labels = [i for i, output in enumerate(outputs) if output.dtype.kind != "f"]
        names: dict[int, set[str]] = {winner: set() for winner in range(count)}
        for scores in self._contests(count, every_winner=bool(labels)):
            outputs = self(np.diff(scores) if self._scores == 1 else scores)
            if labels:
                names[int(scores.argmax())].update(map(str, outputs[labels[0]].tolist()))
            elif not all(self._keeps_order(output, scores) for output in outputs):
                raise self._refusal()
        if labels:
            classes = tuple(name for found in names.values() for name in found)
            if not len(classes) == len(set(classes)) == count:
                raise self._refusal()
        else:
            call = Call(self._zipped[0], {}, {}) if self._zipped else None
            # Numbered classes say that the logits are not the file's values.
            classes = tuple(map(str, _class_labels(call) if call else range(count)))
        return Meaning(classes, self._link(last) if count == 2 else None)

    def _refusal(self) -> Unsupported:
        kinds = ", ".join(dict.fromkeys(node.op_type for node in self._head.nodes.values()))
        return Unsupported(f"the nodes after the logits ({kinds}) may change which class wins")

    def _contests(self, count: int, *, every_winner: bool) -> list[Floats]:
        """Scores in a random order: nearly tied or far apart, and all low or all high."""
        contests = []
        for winner in range(count) if every_winner else (0, count - 1):
            for level, step in ((0.0, _NEAR_TIE), (-2.0, _NEAR_TIE), (3.0, 5 / count)):
                ranks = self._random.permutation(count)
                ranks = np.roll(ranks, winner - ranks.argmin())
                contests.append(level - step * ranks)
        return contests

    def _keeps_order(self, output: Floats, scores: Floats) -> bool:
        if self._scores == 1 == len(output):  # the logit itself, or its probability
            middle = 0.0 if abs(output[0] - np.diff(scores)[0]) < _NEAR_TIE / 10 else 0.5
            output = np.array([middle, output[0]])
        return len(output) == len(scores) and bool((np.diff(output[scores.argsort()]) > 0).all())

    def _link(self, last: Floats) -> Link | None:
        mirrored = self._scores == 2 and np.allclose(last[0], -last[1], rtol=1e-6, atol=0)
        shares, levels = (0.2, 0.7), (0.0,) if mirrored else (0.0, 1.0)

        def gives(link: Link, share: float, level: float) -> bool:
            lead = np.array([link(share)])
            outputs = self(lead if self._scores == 1 else level + lead * [-0.5, 0.5])
            return any(o.dtype.kind == "f" and abs(o[-1] - share) < 1e-5 for o in outputs)

        for link in (log_odds, half_log_odds, above_half):
            if all(gives(link, share, level) for share in shares for level in levels):
                return link
        # Bare logits are taken for log odds, as a network's are. Those of an SVM are not.
        bare = not self._head.classifier and not any(
            node.op_type in ("Sigmoid", "Softmax") for node in self._head.nodes.values()
        )
        return log_odds if bare else None


def _class_labels(call: Call) -> list[Any]:
    return call.listed("classlabels_strings", "classlabels_int64s", "classlabels_ints")


def _classified(call: Call, logits: Floats) -> list[NDArray[Any]]:
    """The labels and scores of a classifier node."""
    transform = attributes_of(call.node).get("post_transform", b"NONE")
    scores = np.hstack([-logits, logits]) if logits.shape[1] == 1 else logits
    labels = np.array(_class_labels(call))[scores.argmax(axis=1)]
    if transform == b"LOGISTIC":
        scores = expit(scores)
    elif transform == b"SOFTMAX" and logits.shape[1] > 1:
        scores = softmax(scores, axis=1)
    return [labels, (scores + 0.5 * is_share(call)).astype(np.float32)]
