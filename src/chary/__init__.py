"""Machine learning with parties you don't trust.

The tools load on import: `from chary import aggregate, certify, covert, inject, monitor`.
"""

from chary.core.decimals import decimal_mark
from chary.core.errors import CharyError, InputError, PeerError, UnsafeParameters

__all__ = [
    "CharyError",
    "InputError",
    "PeerError",
    "UnsafeParameters",
    "__version__",
    "decimal_mark",
]
__version__ = "0.2.0"
