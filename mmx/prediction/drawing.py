"""Results drawn onto their images."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from mmx.prediction.records import Prediction
from mmx.report.pictures import BOX_COLOURS, as_viewable, draw_tag, with_heat

_FONT_SIZE = 14
# Letters and lines are sized for a picture of this side, and grow with larger ones.
_USUAL_SIDE = 800
_LEAST_CLASSIFIED_SIDE = 224


def drawn(image: Image.Image, result: Prediction, classes: Sequence[str], seen_side: int | None) -> Image.Image:
    """Draws into `image`, or into an enlarged copy. `seen_side` is a tile's side, for a picture that is zoomed into."""
    if result.detections is None and max(image.size) < _LEAST_CLASSIFIED_SIDE:
        factor = _LEAST_CLASSIFIED_SIDE / max(image.size)
        image = image.resize((round(image.width * factor), round(image.height * factor)))
    if result.heat:
        image = with_heat(image, result.heat)
    zoom = max((seen_side or max(image.size)) / _USUAL_SIDE, 1)
    size, draw = round(_FONT_SIZE * zoom), ImageDraw.Draw(image)
    boxes = [(found, BOX_COLOURS[classes.index(found.label) % len(BOX_COLOURS)]) for found in result.detections or ()]
    for found, colour in boxes:
        draw.rectangle(found.box, None, colour, round(2 * zoom))
    # The surest last, on top.
    for found, colour in reversed(boxes):
        draw_tag(image, found.box[0], found.box[1], found.label, colour, f" {found.score:.2f}", size)
    for row, (label, score) in enumerate(result.named):
        draw_tag(
            image,
            0,
            (row + 1) * (size + 2),
            label,
            "white" if row else BOX_COLOURS[0],
            "" if result.guess and not row else f" {score:.0%}",
            size,
        )
    return image


def crop(pixels: np.ndarray, box: Sequence[float]) -> Image.Image:
    left, top = np.floor(box[:2]).astype(int)
    right, bottom = np.ceil(box[2:]).astype(int)
    return as_viewable(pixels[top:bottom, left:right], brighten=False)
