"""The two ways in which a round fails through no fault of the caller's."""

from chary.core.errors import PeerError


class Aborted(PeerError):
    """The round ended without a result: too few clients stayed, or one of them cheated."""


class Refused(PeerError):
    """A message broke the protocol, and its receiver takes no further part with the sender."""
