"""Is someone copying my model through its API, and would I notice?"""

from chary.monitor.audit import Audit, audit
from chary.monitor.calibrating import calibrate, calibrate_log
from chary.monitor.calibration import HeldOut
from chary.monitor.middleware import Middleware
from chary.monitor.scanning import Scan, scan
from chary.monitor.stores.base import StateError
from chary.monitor.watch import Monitor, OverBudget, Status, load

__all__ = [
    "Audit",
    "HeldOut",
    "Middleware",
    "Monitor",
    "OverBudget",
    "Scan",
    "StateError",
    "Status",
    "audit",
    "calibrate",
    "calibrate_log",
    "load",
    "scan",
]
