"""From an ONNX graph to a model, or to a refusal that lists what stands in the way."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto

from chary.certify.model.annotated import Model
from chary.certify.model.distilling import NeedsDistilling
from chary.certify.model.network import Network
from chary.certify.onnx_import.calls import Arrays, Call, evaluator
from chary.certify.onnx_import.encoders import ENCODERS, FLOATS, WIDE_INTEGERS, cast
from chary.certify.onnx_import.ensembles import Replay, tree_ensemble
from chary.certify.onnx_import.head import CLASSIFIERS, Head, Probe, find_head
from chary.certify.onnx_import.interface import Interface
from chary.certify.onnx_import.layers import layered
from chary.certify.onnx_import.operators import EXACT, MOVING, REAL
from chary.certify.onnx_import.tensors import Formula, Unsupported, Value, positions_of
from chary.core.errors import InputError
from chary.core.onnx_files import graph_inputs

MAX_NODES = 10_000
# Before this, arithmetic operators broadcast by other rules.
OLDEST_OPSET = 7
ML = "ai.onnx.ml"
ENSEMBLES = ("TreeEnsembleClassifier", "TreeEnsembleRegressor")
OPERATORS = MOVING | EXACT | REAL | ENCODERS
KNOWN = {*OPERATORS, *ENSEMBLES, "Cast"}
_EXPORTERS_OF_LABELS = ("skl2onnx", "OnnxMLTools")


class _MixesRows(Exception):
    """What was taken for a batch is not one: its rows are not treated alike and apart."""


def is_regressor(model: onnx.ModelProto) -> bool:
    """Whether the file shows that its outputs are values. A bare network's might be logits."""
    kinds = {node.op_type for node in model.graph.node}
    if find_head(model.graph).nodes or any(kind.endswith("Classifier") for kind in kinds):
        return False
    labelled = any(
        output.type.tensor_type.elem_type in (TensorProto.STRING, TensorProto.INT64)
        for output in model.graph.output
    )
    return not labelled and (
        model.producer_name in _EXPORTERS_OF_LABELS or any(k.endswith("Regressor") for k in kinds)
    )


def trace(model: onnx.ModelProto, source: str) -> Model:
    """The model that a graph computes."""
    tracer = _Tracer(model, source)
    with tracer.at("its input"):
        interface = Interface.of(model.graph)
    try:
        found = tracer.run(interface, 0)
        if interface.rows > 1 and not _same(found, tracer.run(interface, interface.rows - 1)):
            raise _MixesRows
    except _MixesRows:
        found = tracer.run(Interface.of(model.graph, batched=False), 0)
    return found.as_regressor() if is_regressor(model) else found


def _same(first: Model, second: Model) -> bool:
    probes = np.random.default_rng(0).normal(size=(8, first.network.inputs))
    return np.allclose(first.network(probes), second.network(probes), rtol=1e-9, atol=1e-12)


class _Tracer:
    def __init__(self, model: onnx.ModelProto, source: str) -> None:
        self._graph, self._source = model.graph, source
        self._opsets = {o.domain: o.version for o in model.opset_import}
        self._opsets.setdefault("", self._opsets.pop("ai.onnx", 17))
        if (count := len(model.graph.node)) > MAX_NODES:
            raise InputError(f"{source} has {count:,} nodes; the limit is {MAX_NODES:,}")
        if not model.graph.output:
            raise InputError(f"{source} has no output")
        if (opset := self._opsets[""]) < OLDEST_OPSET:
            raise InputError(f"{source} uses opset {opset}; export it at {OLDEST_OPSET} or later")
        with self.at("its outputs"):
            self._head = find_head(model.graph)
            self._body = self._upstream({self._head.logits, *self._head.constants})
            self._check_outputs(self._head)
        self._check_operators()

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Say where an error arose, and whose fault it is."""
        try:
            with np.errstate(all="ignore"):  # The network refuses weights that are not finite.
                yield
        except (NeedsDistilling, _MixesRows):
            raise
        except Unsupported as reason:
            raise NeedsDistilling(self._source, [f"{place}: {reason}"]) from None
        except KeyError as missing:
            fault = f"is not a valid model: {place} lacks {missing}"
            raise InputError(f"{self._source} {fault}") from None
        except Exception as error:  # NumPy and ONNX report a malformed node by many types.
            raise InputError(f"{self._source} cannot be read at {place}: {error}") from None

    def _upstream(self, names: Iterable[str]) -> dict[int, onnx.NodeProto]:
        """The nodes that these tensors depend on, in order."""
        needed, nodes = set(names), {}
        for index, node in reversed(list(enumerate(self._graph.node))):
            if needed.intersection(node.output):
                needed.update(filter(None, node.input))
                nodes[index] = node
        return dict(reversed(nodes.items()))

    def _check_outputs(self, head: Head) -> None:
        accounted = head.results | {name for node in self._body.values() for name in node.output}
        for output in self._graph.output:
            if output.name not in accounted:
                raise ValueError(f"'{output.name}' does not come from the logits '{head.logits}'")

    def _check_operators(self) -> None:
        """Name every kind of operator that cannot run, not only the first."""
        varying = {each.name for each in graph_inputs(self._graph)}
        unknown: Counter[str] = Counter()
        firsts: dict[str, str] = {}
        for index, node in self._body.items():
            varies = bool(varying.intersection(node.input))
            if node.domain not in ("", ML) or (varies and node.op_type not in KNOWN):
                unknown[node.op_type] += 1
                firsts.setdefault(node.op_type, _describe(index, node))
            if varies and node.op_type not in ("Shape", "Size"):
                varying.update(node.output)
        if unknown:
            obstacles = [firsts[k] + f" and {n - 1:,} more" * (n > 1) for k, n in unknown.items()]
            raise NeedsDistilling(self._source, obstacles)

    def run(self, interface: Interface, row: int) -> Model:
        values: dict[str, Value] = {**interface.formulas(row)}
        types = {port.name: port.element for port in interface.ports}
        with self.at("its weights"):
            values |= {t.name: onnx.numpy_helper.to_array(t) for t in self._graph.initializer}
        for index, node in self._body.items():
            with self.at(_describe(index, node)):
                call = Call(node, {name: values[name] for name in node.input if name}, self._opsets)
                if varying := [
                    name for name in node.input if isinstance(values.get(name), Formula)
                ]:
                    source = types[varying[-1] if node.op_type == "Where" else varying[0]]
                    result = self._apply(call, source, interface, values)
                    types |= dict.fromkeys(node.output, _result_type(call, source))
                else:
                    result = list[Value](call.run())
                results = result if isinstance(result, list) else [result]
                values.update(zip(filter(None, node.output), results, strict=False))
        with self.at("its outputs"):
            return self._model(values, types, interface, row)

    def _apply(
        self, call: Call, source: int, interface: Interface, values: dict[str, Value]
    ) -> Value | list[Value]:
        operator, node = call.node.op_type, call.node
        if operator == "Cast":
            return cast(call, source)
        real = source in (*FLOATS, TensorProto.FLOAT16) or (
            node.domain == ML and source != TensorProto.STRING
        )
        exact = operator in EXACT and source in WIDE_INTEGERS
        if not (real or exact or operator in MOVING or operator in ENCODERS):
            kind = TensorProto.DataType.Name(source).lower()  # type: ignore[arg-type, unused-ignore]
            raise Unsupported(f"it computes in {kind}, which rounds or wraps; cast to float first")
        transform = call.attributes.get("post_transform", b"NONE")
        if transform != b"NONE" and node is not self._head.classifier:
            raise Unsupported(f"it applies {transform.decode()} to its result")
        if operator in CLASSIFIERS and node is not self._head.classifier:
            raise Unsupported("more is computed from its answer")
        if operator in ENSEMBLES:
            return tree_ensemble(call, self._replay(node.input[0], interface, values))
        return OPERATORS[operator](call)

    def _replay(self, name: str, interface: Interface, values: dict[str, Value]) -> Replay:
        run = evaluator(self._upstream([name]).values(), self._opsets).run
        constants = _constants(values)

        def replay(cells: NDArray[Any]) -> NDArray[Any]:
            batches = [cells] if interface.free else cells[:, None]
            parts = [next(iter(run([name], constants | interface.feeds(b)))) for b in batches]
            return np.reshape(parts, (len(cells), -1))

        return replay

    def _model(
        self, values: dict[str, Value], types: dict[str, int], interface: Interface, row: int
    ) -> Model:
        head, rows, logits = self._head, interface.rows, values[self._head.logits]
        if not isinstance(logits, Formula):
            raise ValueError("they do not depend on the input")
        if any(isinstance(values[name], Formula) for name in head.constants):
            raise Unsupported("the nodes after the logits read the input too")
        if rows > 1 and logits.shape[:1] != (rows,):
            raise _MixesRows
        own = logits.folded.picked(positions_of(logits.shape).reshape(rows, -1)[row])
        try:
            first, activations, layers = layered(own)
            schema, layer = interface.described(first)
        except InputError:  # NaN has come over from another row
            if rows > 1:
                raise _MixesRows from None
            raise
        network = Network((layer, *layers), tuple(activations))
        if not head.nodes and not head.classifier:
            return Model(network, schema)
        outputs = [output.name for output in self._graph.output if output.name in head.results]
        dtype = np.float64 if types[head.logits] == TensorProto.DOUBLE else np.float32
        if not outputs or math.prod(logits.shape) == 0:
            raise ValueError("none of them comes from the logits")
        probe = Probe(head, outputs, _constants(values), self._opsets, logits.shape, rows, dtype)
        last = network.layers[-1]
        classes, link = probe.meaning(np.column_stack([last.weights, last.bias]))
        return Model(network, replace(schema, classes=classes), link=link)


def _constants(values: dict[str, Value]) -> Arrays:
    return {name: value for name, value in values.items() if not isinstance(value, Formula)}


def _result_type(call: Call, source: int) -> int:
    match call.node.op_type:
        case "Cast":
            return int(call.attributes["to"])
        case "IsNaN":
            return TensorProto.BOOL
        case "LabelEncoder" if "values_int64s" in call.attributes:
            return TensorProto.INT64
        case "Imputer" | "ArrayFeatureExtractor":
            return source
    return TensorProto.FLOAT if call.node.domain == ML else source


def _describe(index: int, node: onnx.NodeProto) -> str:
    return f"{node.op_type} (node {index}" + (f", {node.name[:40]!r})" if node.name else ")")
