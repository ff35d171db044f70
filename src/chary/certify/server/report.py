"""What `compile` chose, and what it expects that to cost."""

from dataclasses import dataclass


def _size(count: int) -> str:
    return (
        f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.{0 if count > 1e7 else 1}f} MB"
    )


@dataclass(frozen=True)
class Compilation:
    """Sizes are upper bounds. Time and memory are estimates, for one core of a recent server.

    `extra_abstentions` is the share of the calibration rows that exact counting certifies at
    `reference_radius` and the circuit does not, and `out_of_range` the part of it where the guard
    trips. Their bounds hold with 95% confidence.
    """

    shape: tuple[int, ...]
    ring: int
    levels: int
    folds: int
    primes: int
    modulus_bits: int
    rotation_keys: int
    ciphertexts: int
    key_bytes: int
    request_bytes: int
    reply_bytes: int
    memory_bytes: int
    seconds: float
    calibration_rows: int
    logit_range: float = 0.0
    margin: float = 0.0
    reference_radius: float = 0.0
    extra_abstentions: float = 0.0
    extra_abstentions_bound: float = 0.0
    out_of_range: float = 0.0
    out_of_range_bound: float = 0.0
    warnings: tuple[str, ...] = ()

    def lines(self) -> list[tuple[str, str]]:
        """Names and texts, to print as a table."""
        lines = [
            ("Network", "-".join(map(str, self.shape))),
            ("Depth", f"{self.levels} levels" + f", {self.folds} of them folds" * bool(self.folds)),
            (
                "Encryption",
                f"ring {self.ring:,}, {self.primes} primes, {self.modulus_bits} bits of modulus, "
                "128-bit security",
            ),
            ("Evaluation keys", f"{_size(self.key_bytes)}, sent once"),
            ("Request", _size(self.request_bytes)),
            ("Reply", _size(self.reply_bytes)),
            (
                "Server time",
                f"about {self.seconds:.2g} s a request"
                if self.seconds < 10
                else f"about {self.seconds:,.0f} s a request",
            ),
            ("Server memory", f"about {_size(self.memory_bytes)} a client"),
        ]
        if self.folds:
            lines += [
                ("Margins", f"from {self.margin:.3g} to {self.logit_range:.3g} count in full"),
                (
                    "Extra abstentions",
                    f"{self.extra_abstentions:.2%} of {self.calibration_rows:,} calibration rows "
                    f"at radius {self.reference_radius:.3g} "
                    f"(at most {self.extra_abstentions_bound:.2%})",
                ),
                (
                    "Out of range",
                    f"{self.out_of_range:.2%} (at most {self.out_of_range_bound:.2%})",
                ),
            ]
        return lines
