"""Images that arrive in base64, as small squares of pixels."""

import base64
import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from chary.core.types import Singles

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_SIDE = 32
MAX_PIXELS = 64_000_000
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_LEAST_CHARACTERS = 40


def image_width(sample: Sequence[object]) -> int | None:
    """How many features a field with these values takes, if most are images."""
    images = [image for image in map(_opened, sample) if image]
    if 2 * len(images) <= len(sample):
        return None
    side = min(MAX_SIDE, int(np.median([max(image.size) for image in images])))
    grey = all(image.mode in ("1", "L", "LA") for image in images)
    return side * side * (1 if grey else 3)


def is_image_width(width: int) -> bool:
    return any(width == channels * math.isqrt(width // channels) ** 2 for channels in (1, 3))


def count_pixels(values: Sequence[object]) -> int:
    """How many `read_images` would decode, going by the headers."""
    return sum(image.width * image.height for image in map(_opened, values) if image)


def read_images(values: Sequence[object], width: int) -> Singles:
    """Pixels from 0 to 1, or a row of NaN for what is no image."""
    from PIL.Image import Resampling

    grey = math.isqrt(width) ** 2 == width
    side = math.isqrt(width if grey else width // 3)
    rows = np.full((len(values), width), np.nan, np.float32)
    for row, image in enumerate(map(_opened, values)):
        try:
            if image:
                # Averaging would smooth away the noise that gives a synthetic image away.
                small = image.resize((side, side), Resampling.NEAREST)
                rows[row] = np.ravel(np.asarray(small.convert("L" if grey else "RGB"))) / 255
        except Exception:  # a damaged image raises whatever its decoder meets
            continue
    return rows


def _opened(value: object) -> "Image | None":
    """The image's header. Its pixels are decoded when they are first used."""
    if not isinstance(value, str) or len(value) < _LEAST_CHARACTERS:
        return None
    from PIL import Image

    try:
        data = base64.urlsafe_b64decode(value.rpartition("base64,")[2] + "==")
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except Exception:
        return None
    return image if image.width * image.height <= MAX_PIXELS else None
