"""Microsoft SEAL, through the bindings that TenSEAL ships."""

from chary.core.optional import needing

with needing(
    "Encryption in certify",
    advice="TenSEAL has no wheel for Intel Macs, Alpine or Python 3.15. Use Python 3.11 to 3.14 on "
    "glibc Linux, Windows or an Arm Mac, and run: pip install tenseal",
):
    import tenseal.sealapi as seal

__all__ = ["seal"]
