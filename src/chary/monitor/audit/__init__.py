"""Play honest clients and thieves against every monitor, on the owner's own model."""

from chary.monitor.audit.findings import Audit, Encounter, Player
from chary.monitor.audit.running import audit

__all__ = ["Audit", "Encounter", "Player", "audit"]
