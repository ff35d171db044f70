"""Files and messages: one envelope, a `Kind` for each thing that it holds, and migrations."""

from chary.core.stored.envelope import (
    MAX_FIELD_BYTES,
    Buffer,
    Kind,
    Migration,
    Stored,
    kind_of,
    protect_secret,
)

__all__ = ["MAX_FIELD_BYTES", "Buffer", "Kind", "Migration", "Stored", "kind_of", "protect_secret"]
