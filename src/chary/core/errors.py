"""Errors whose type says whose fault it is, and whose text names the cause and the mend.

A message names an argument in backticks, as `label` or `decoys="mimic"`. The command line shows
those as its own flags, --label and --decoys mimic.
"""

from collections.abc import Sequence


class CharyError(Exception):
    """The base of every error that Chary raises on purpose."""

    exit_code = 2


class InputError(CharyError):
    """An argument or a file of the user's is wrong."""


class UnsafeParameters(CharyError):
    """The request is well formed, but could be met only by breaking the guarantee."""


class PeerError(CharyError):
    """Another party cheated, sent something malformed, or made a protocol abort."""

    exit_code = 1


def listing(names: Sequence[str], most: int = 12) -> str:
    """The first few of a user's names, quoted and cut short, for a message."""
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
