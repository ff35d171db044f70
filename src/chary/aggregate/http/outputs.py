"""The file that gets a model or statistics, on the coordinator and at the sites alike."""

from chary.aggregate.models.files import model_format, save_arrays
from chary.aggregate.planning.plans import Plan
from chary.aggregate.statistics.summary import Summary, check_table_path
from chary.core.files import StrPath


def check(path: StrPath | None, plan: Plan, model: object = None) -> None:
    """Fail now on a name that could not be written after hours of training."""
    if path is not None and plan.query:
        check_table_path(path)
    elif path is not None:
        model_format(path, model)


def write(path: StrPath | None, model: object, summary: Summary | None) -> None:
    if path is not None and summary is not None:
        summary.save(path)
    elif path is not None:
        save_arrays(path, model)
