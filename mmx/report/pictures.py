"""Images as people can see them, with and without a caption."""

import base64
import io
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from mmx.data import read_image

RIGHT, WRONG = "#15703a", "#b3261e"
LINE_HEIGHT = 20


def viewable(path: str, side: int, brighten: bool = False) -> Image.Image:
    """RGB, with its longer side `side` pixels. `brighten` lifts the dark tones, where radar has its detail."""
    pixels = read_image(path)
    pixels = pixels if pixels.shape[2] == 3 else pixels[..., 0]
    if brighten or pixels.dtype != np.uint8:
        values = pixels.astype(np.float32) - min(float(pixels.min()), 0)
        values /= values.max() or 1
        pixels = (255 * (np.sqrt(values) if brighten else values)).astype(np.uint8)
    return ImageOps.contain(Image.fromarray(pixels).convert("RGB"), (side, side))


@cache
def font() -> ImageFont.FreeTypeFont:
    """Matplotlib's, which has Greek and Cyrillic. Pillow's own has only Latin letters."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 14)


def captioned(image: Image.Image, lines: list[str], colour: str) -> Image.Image:
    """The caption goes above the picture, so that it hides nothing."""
    bar = LINE_HEIGHT * len(lines) + 6
    width = max(image.width, *(int(font().getlength(line)) + 12 for line in lines))
    canvas = Image.new("RGB", (width, image.height + bar), colour)
    canvas.paste(image, (0, bar))
    for row, line in enumerate(lines):
        ImageDraw.Draw(canvas).text((6, 4 + row * LINE_HEIGHT), line, "white", font())
    return canvas


def data_url(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
