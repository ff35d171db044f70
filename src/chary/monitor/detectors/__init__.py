"""The monitors' mathematics. Each turns a client's history and new queries into a `Reading`."""

from typing import Literal

from chary.monitor.detectors.default.conformal import Conformal, ConformalHistory
from chary.monitor.detectors.published.extraction import ExtractionHistory, ExtractionMonitor
from chary.monitor.detectors.published.prada import Prada, PradaHistory
from chary.monitor.detectors.published.vardetect import VarDetect, VarDetectHistory

Method = Literal["default", "prada", "extraction", "vardetect"]
Detector = Conformal | Prada | ExtractionMonitor | VarDetect
History = ConformalHistory | PradaHistory | ExtractionHistory | VarDetectHistory

DETECTORS: dict[Method, type[Detector]] = {
    "default": Conformal,
    "prada": Prada,
    "extraction": ExtractionMonitor,
    "vardetect": VarDetect,
}
