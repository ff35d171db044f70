"""Certified predictions on encrypted input.

Names load on first use, so a client never imports the compiler, nor a server the trainer.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chary.certify.batch import evaluate_batch as evaluate_batch
    from chary.certify.card import Card as Card
    from chary.certify.client import Client as Client
    from chary.certify.compiler import compile as compile
    from chary.certify.fairness import Certificate as Certificate
    from chary.certify.fairness import explain as explain
    from chary.certify.keys import EvaluationKeys as EvaluationKeys
    from chary.certify.messages import Reply as Reply
    from chary.certify.messages import Request as Request
    from chary.certify.model import Model as Model
    from chary.certify.network import Affine as Affine
    from chary.certify.network import Network as Network
    from chary.certify.network import Quadratic as Quadratic
    from chary.certify.noise import Gaussian as Gaussian
    from chary.certify.noise import Noise as Noise
    from chary.certify.noise import Uniform as Uniform
    from chary.certify.onnx_import import NeedsDistilling as NeedsDistilling
    from chary.certify.onnx_import import load_model as load_model
    from chary.certify.remote import Remote as Remote
    from chary.certify.report import Compilation as Compilation
    from chary.certify.schema import Schema as Schema
    from chary.certify.service import Comparison as Comparison
    from chary.certify.service import Service as Service
    from chary.certify.serving import Server as Server
    from chary.certify.serving import serve as serve
    from chary.certify.session import Session as Session
    from chary.certify.training import Training as Training
    from chary.certify.training import train as train
    from chary.certify.verdict import Verdict as Verdict

_MODULES = {
    "Affine": "network",
    "Card": "card",
    "Certificate": "fairness",
    "Client": "client",
    "Comparison": "service",
    "Compilation": "report",
    "EvaluationKeys": "keys",
    "Gaussian": "noise",
    "Model": "model",
    "NeedsDistilling": "onnx_import",
    "Network": "network",
    "Noise": "noise",
    "Quadratic": "network",
    "Remote": "remote",
    "Reply": "messages",
    "Request": "messages",
    "Schema": "schema",
    "Server": "serving",
    "Service": "service",
    "Session": "session",
    "Training": "training",
    "Uniform": "noise",
    "Verdict": "verdict",
    "compile": "compiler",
    "evaluate_batch": "batch",
    "explain": "fairness",
    "load_model": "onnx_import",
    "serve": "serving",
    "train": "training",
}

if not TYPE_CHECKING:
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return list(_MODULES)
