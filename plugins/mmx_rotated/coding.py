"""A rotated box as seven numbers, none of which jumps as the box turns or as it passes through a square.

For a box of w by h at the angle t, they are the centre's x and y, the size sqrt(w h), and two vectors:

- the elongation, log(w / h) / 2 times (cos 2t, sin 2t). It is the same for every way to write one box.
- the frame, (cos 4t, sin 4t). It gives a square's angle, where the elongation is zero, and fades for longer boxes.

`library` is NumPy or torch.
"""

from typing import Any

from mmx_rotated.quadrilaterals import SIGNS, area, half_sides

LENGTH = 7
# Beside the elongation's square, the frame decides up to an aspect ratio of about 1.5.
_FRAME_WEIGHT, _FRAME_FADING = 0.1, 8.0
_MOST_ELONGATION = 4.0
_TINY = 1e-6


def encode(quads: Any, library: Any) -> Any:
    """From (N, 4, 2) to (N, 7)."""

    def squared(vectors: Any) -> Any:
        """(2, N) as complex numbers, whose powers Apple's GPUs lack or get wrong."""
        x, y = vectors
        return library.stack([x * x - y * y, 2 * x * y])

    first, second = ((side**2).sum(1) + _TINY for side in half_sides(quads))
    along, across = (squared(side.T) for side in half_sides(quads))
    doubled = (along + across) / (first + second)
    reach = library.hypot(*doubled)
    length = library.arctanh(reach.clip(max=1 - _TINY)) / 2
    elongation = doubled * length / (reach + _TINY)
    frame = (squared(along) / first + squared(across) / second) / (first + second)
    frame = frame * library.exp(-_FRAME_FADING * length**2)
    return library.stack([*quads.mean(1).T, area(quads) ** 0.5, *elongation, *frame], 1)


def decode(shapes: Any, library: Any) -> Any:
    """From (N, 7) to rectangles (N, 4, 2), clockwise. Where the angle wraps round, the sides trade places."""
    x, y, size, a, b, c, d = shapes.T
    angle = library.arctan2(2 * a * b + _FRAME_WEIGHT * d, a * a - b * b + _FRAME_WEIGHT * c + _TINY) / 4
    cos, sin = library.cos(angle), library.sin(angle)
    stretch = library.exp((a * (cos * cos - sin * sin) + b * 2 * cos * sin).clip(-_MOST_ELONGATION, _MOST_ELONGATION))
    half_width, half_height = size * stretch / 2, size / stretch / 2
    centre, along, across = (
        library.stack(pair, 1)
        for pair in ((x, y), (cos * half_width, sin * half_width), (-sin * half_height, cos * half_height))
    )
    return library.stack([centre + first * along + second * across for first, second in SIGNS], 1)
