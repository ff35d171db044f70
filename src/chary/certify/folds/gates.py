"""Chains of folds that stand in for an activation: a comparison, or a ReLU."""

from dataclasses import dataclass

from chary.certify.folds.enclosure import Fold


@dataclass(frozen=True)
class Gate:
    """What the circuit does to each unit of a layer, whose value must be within `input_noise`.

    The unit goes through `folds`, and `zero` is subtracted. If there is a `product_noise`, the
    result is multiplied by the unit's value, within that allowance. The real part is kept.
    """

    folds: tuple[Fold, ...]
    zero: float
    input_noise: float
    product_noise: float = 0.0
