"""From an image file to a network's input."""

import math

import numpy as np

from chary.core.errors import InputError
from chary.core.files import StrPath, open_input
from chary.core.types import Floats

IMAGE_ENDINGS = (".png", ".jpg", ".jpeg")


def read_image(path: StrPath, shape: tuple[int, ...]) -> Floats:
    """The pixels, from 0 for black to 1 for white: (height, width) or (height, width, 3).

    Nothing is resized, since a certificate would then be about another image.
    """
    from PIL import Image, ImageOps

    sides = tuple(side for side in shape if side > 1)
    colour = len(sides) == 3
    if colour:
        sides = sides[:2] if sides[2] == 3 else sides[1:]
    with open_input(path) as file:
        try:
            image: Image.Image = Image.open(file, formats=["PNG", "JPEG"])
            if image.width * image.height == math.prod(sides):
                image = ImageOps.exif_transpose(image)
                image.load()
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            raise InputError(f"{path} is not a PNG or JPEG image, or is damaged.") from None
    if sides not in ((image.height, image.width), (image.height * image.width,)):
        wanted = "×".join(map(str, sides[::-1])) + (" pixels" if len(sides) > 1 else " grey pixels")
        raise InputError(
            f"{path} has {image.width}×{image.height} pixels, and the model takes {wanted}."
        )
    if image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        raise InputError(f"{path} has transparent pixels. Save it on the background you mean.")
    if image.mode.startswith("I"):
        grey = np.asarray(image, np.float64) / 65535
        return np.stack([grey] * 3, -1) if colour else grey
    return np.asarray(image.convert("RGB" if colour else "L"), np.float64) / 255
