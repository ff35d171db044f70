"""What `compile` chose, and what it expects that to cost."""

import math
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET, UnsetType, to_builtins


def _size(count: int) -> str:
    return (
        f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.{0 if count > 1e7 else 1}f} MB"
    )


@dataclass(frozen=True)
class ExchangeCost:
    """The round trips of one query, its bytes in both directions, and what its masks leave.

    `leak` bounds the statistical distance between what a client sees at the refreshes for any two
    models or inputs within the range.
    """

    round_trips: int
    query_bytes: int
    leak: float


@dataclass(frozen=True)
class Compilation:
    """Sizes are upper bounds. Time and memory are estimates, for one core of a recent server.

    `extra_abstentions` is the share of the calibration rows that exact counting certifies at
    `reference_radius` and the circuit does not, and `out_of_range` the part of it where the guard
    trips. Their bounds hold with 95% confidence.

    The costs are those of one route. An interactive one has an `exchange`. The report of a service
    with both routes is that of the one-message route, and holds the other's as `interactive`.

    Attributes:
        shape: The model's widths, from its input to its outputs.
        ring: The degree of the CKKS ring.
        levels: The circuit's depth in multiplications.
        folds: How many of those turn margins into votes.
        primes: The number of primes in the modulus.
        modulus_bits: Their total size.
        rotation_keys: How many of the evaluation keys rotate slots.
        ciphertexts: How many the noisy samples fill.
        key_bytes: The size of a client's evaluation keys.
        request_bytes: The size of its first message.
        reply_bytes: The size of the last answer.
        seconds: The server's time for one query.
        memory_bytes: The memory of a worker that serves one client.
        calibration_rows: The number of rows on which abstentions were estimated.
        logit_range: The largest lead of one logit over another that stays in range.
        margin: The smallest lead that counts as a full vote.
        summary: The model, in a few words.
        warnings: What the owner should know before serving.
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
    summary: str | UnsetType = UNSET
    exchange: ExchangeCost | UnsetType = UNSET
    interactive: "Compilation | UnsetType" = UNSET

    def as_dict(self) -> dict[str, Any]:
        """The fields that are set, in JSON's types."""
        return dict(to_builtins(self))

    def lines(self) -> list[tuple[str, str]]:
        """Names and texts, to print as a table."""
        routes = [self.interactive, self] if self.interactive else [self]
        costs = [route._costs() for route in routes]
        width = max(map(len, costs[0].values()))
        lines = [
            ("Model", self.summary or "-".join(map(str, self.shape))),
            *routes[0]._quality(),
            *(
                (name, "   ".join(each[name].ljust(width) for each in costs).rstrip())
                for name in costs[0]
            ),
        ]
        if (exchange := routes[0].exchange) and exchange.leak:
            bits = math.floor(-math.log2(exchange.leak))
            lines.append(("Refreshes", f"masked to a statistical distance of 2^-{bits} a query"))
        return lines

    def _costs(self) -> dict[str, str]:
        exchange = self.exchange or ExchangeCost(1, self.request_bytes + self.reply_bytes, 0.0)
        seconds = f"{self.seconds:.2g}" if self.seconds < 10 else f"{self.seconds:,.0f}"
        return {
            "Route": "interactive (serve, ask)" if self.exchange else "one message (evaluate)",
            "Depth": f"{self.levels} levels" + f", {self.folds} of them folds" * bool(self.folds),
            "CKKS, 128-bit": f"ring {self.ring:,}, {self.modulus_bits} bits",
            "Evaluation keys": f"{_size(self.key_bytes)}, sent once",
            "Request": _size(self.request_bytes),
            "Reply": _size(self.reply_bytes),
            "Whole query": f"{_size(exchange.query_bytes)} in {exchange.round_trips} round trip"
            + "s" * (exchange.round_trips > 1),
            "Server time": f"about {seconds} s a query",
            "Server memory": f"about {_size(self.memory_bytes)}",
        }

    def _quality(self) -> list[tuple[str, str]]:
        lines = []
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
