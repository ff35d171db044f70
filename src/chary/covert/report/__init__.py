"""The HTML report of a study."""

from chary.covert.report.page import write_report

__all__ = ["write_report"]
