"""Errors whose type says whose fault it is, and whose text names the cause and the mend."""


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
