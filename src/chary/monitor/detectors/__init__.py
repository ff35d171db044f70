"""The monitors' mathematics. Each turns a client's history and new queries into a `Reading`."""

from chary.monitor.detectors.default.detector import Segmented
from chary.monitor.detectors.default.edits import Recent
from chary.monitor.detectors.published.extraction import ExtractionHistory, ExtractionMonitor
from chary.monitor.detectors.published.prada import Prada, PradaHistory
from chary.monitor.detectors.published.vardetect import VarDetect, VarDetectHistory
from chary.monitor.options import Method

Detector = Segmented | Prada | ExtractionMonitor | VarDetect
History = Recent | PradaHistory | ExtractionHistory | VarDetectHistory

DETECTORS: dict[Method, type[Detector]] = {
    "default": Segmented,
    "prada": Prada,
    "extraction": ExtractionMonitor,
    "vardetect": VarDetect,
}
