"""ONNX's own test cases, for every operator that import claims: right, or refused with a reason."""

import importlib
import pkgutil
import re
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as cases

from chary.certify.onnx_import import load_model
from chary.certify.onnx_import.operators import EXACT, MOVING, REAL
from chary.core.errors import InputError

# These give constants, or have no cases of their own. `test_pipelines` covers the last four.
CLAIMED = {*MOVING, *EXACT, *REAL} - {
    "Shape",
    "Size",
    "FeatureVectorizer",
    "Scaler",
    "LinearClassifier",
    "LinearRegressor",
}
FAIR_REFUSALS = (
    "rounds or wraps|training mode|stack of matrices|exponent|positions of its maxima|"
    "does not fix the size|must take tensors|does not come from the logits|must not be empty|"
    "allowzero|Actual:int32"
)


@pytest.fixture(scope="module")
def by_operator():
    """Importing a module of cases registers them. Those of all operators would take far longer."""
    wanted = {name.lower() for name in CLAIMED} | {"batchnorm", "arrayfeatureextractor"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in pkgutil.walk_packages(cases.__path__, f"{cases.__name__}."):
            if module.name.rpartition(".")[2].replace("_", "") in wanted:
                importlib.import_module(module.name)
    found = {}
    for case in cases._NodeTestCases:
        if len(case.model.graph.node) == 1 and "expanded" not in case.name:
            found.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return found


def with_one_input(case):
    """The case's first operand stays the input, and the others become weights."""
    model, ((x, *weights), (expected, *_)) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    for declared, value in zip(model.graph.input[1:], weights, strict=True):
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.asarray(value), declared.name)
        )
    del model.graph.output[1:]
    return model, x, expected


@pytest.mark.parametrize("operator", sorted(CLAIMED))
def test_node_cases(operator, by_operator):
    outcomes = Counter()
    for case in by_operator[operator]:
        model, x, expected = with_one_input(case)
        if not isinstance(x, np.ndarray) or x.size > 2000 or not np.isfinite(expected).all():
            continue
        try:
            network = load_model(model).network
        except InputError as refusal:
            outcomes[f"refused: {case.name}: {refusal}"] += 1
            continue
        ours = network(x.reshape(-1, network.inputs))
        np.testing.assert_allclose(ours.ravel(), expected.ravel(), 1e-3, 1e-4, err_msg=case.name)
        outcomes["right"] += 1
    assert outcomes.pop("right", 0)
    assert not [text for text in outcomes if not re.search(FAIR_REFUSALS, text)]
