"""Certified predictions on encrypted input.

Names load on first use, so a client never imports the compiler, nor a server the trainer.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chary.certify.card import Card as Card
    from chary.certify.client import Client as Client
    from chary.certify.compiler import compile as compile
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
    from chary.certify.onnx_import import load_model as load_model
    from chary.certify.report import Compilation as Compilation
    from chary.certify.schema import Schema as Schema
    from chary.certify.service import Comparison as Comparison
    from chary.certify.service import Service as Service
    from chary.certify.session import Session as Session
    from chary.certify.verdict import Verdict as Verdict

_MODULES = {
    "Affine": "network",
    "Card": "card",
    "Client": "client",
    "Comparison": "service",
    "Compilation": "report",
    "EvaluationKeys": "keys",
    "Gaussian": "noise",
    "Model": "model",
    "Network": "network",
    "Noise": "noise",
    "Quadratic": "network",
    "Reply": "messages",
    "Request": "messages",
    "Schema": "schema",
    "Service": "service",
    "Session": "session",
    "Uniform": "noise",
    "Verdict": "verdict",
    "compile": "compiler",
    "load_model": "onnx_import",
}

if not TYPE_CHECKING:
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return list(_MODULES)
