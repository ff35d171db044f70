"""certify: pipelines, trees and ReLU networks, from their import to their rehearsal."""

import numpy as np
import onnx
import pandas
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.sweep.cases import case, command
from chary import certify
from tests.certify.examples import loans, write_csv


def lender(trees):
    """Write a boosted pipeline, and return the rows that it was fitted to."""
    rows = pandas.DataFrame(loans(1000)).astype({"age": "float32", "income": "float32"})
    x = rows[["age", "income", "home"]]
    encoders = make_column_transformer(
        (StandardScaler(), ["age", "income"]), (OneHotEncoder(), ["home"])
    )
    pipeline = make_pipeline(encoders, GradientBoostingClassifier(n_estimators=trees))
    onnx.save(to_onnx(pipeline.fit(x, rows["decision"]), x[:1]), "lender.onnx")
    return rows


@case("certify.load_model, trees", "a pipeline with 20 boosted trees")
def load_trees(scale):
    lender(20 * scale)
    return lambda: certify.load_model("lender.onnx")


@case("chary certify compile, trees", "a pipeline with 10 boosted trees")
def compile_trees(scale):
    write_csv("rows.csv", dict(lender(10 * scale)))
    return command(
        "certify compile lender.onnx --calibration rows.csv --sigma 'age 5, income 2000'"
    )


@case("certify.compile, rare categories", "20 of one row each")
def compile_rare(scale):
    rows = pandas.DataFrame(loans(1000))
    rows.loc[: 20 * scale - 1, "home"] = [f"house {n}" for n in range(20 * scale)]
    x, pipeline = rows[["home"]], make_pipeline(OneHotEncoder(), LogisticRegression())
    model = certify.load_model(to_onnx(pipeline.fit(x, rows["decision"]), x[:1]))
    return lambda: certify.compile(model, x, reveal="scores")


@case("certify.compile, ReLU", "50-16-3")
def compile_relu(scale):
    random, units = np.random.default_rng(0), 16 * scale
    layers = [
        certify.Affine(random.normal(size=shape), np.zeros(shape[0]))
        for shape in ((units, 50), (3, units))
    ]
    x = random.normal(size=(1000, 50))
    return lambda: certify.compile(certify.Network(layers, ["relu"]), x, 0.2)


@case("certify.assess", "100 rows, by group")
def assess(scale):
    service = certify.compile("lender.onnx", lender(10), "age 5")
    rows = loans(100 * scale, seed=1)
    return lambda: certify.assess(service, rows, "decision", groups=["sex"])
