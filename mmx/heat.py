"""A heat map of where a classifier looked."""

from dataclasses import dataclass

import numpy as np

from mmx.openmmlab.opencv import cv2
from mmx.preprocess import Placement

Corners = tuple[int, int, int, int]

_MEASURING_SIDE = 64


@dataclass(frozen=True, eq=False)
class Heat:
    """`cells` (rows, columns) cover the network's input, but for the share `border` on every side.

    `placement` says where the input lies in the image.
    """

    cells: np.ndarray
    border: float = 0.0
    placement: Placement | None = None

    @property
    def centre_share(self) -> float | None:
        """The share in the middle half of the input's width and height. None if nothing speaks for the class."""
        side = _MEASURING_SIDE
        levels = self._spread(np.array([[0, 0], [side, side]]), (side, side))
        centre = slice(side // 4, side - side // 4)
        return float(levels[centre, centre].sum() / levels.sum()) if levels.any() else None

    def on_picture(self, size: tuple[int, int]) -> tuple[np.ndarray, Corners, Corners]:
        """For the image at any `size`: levels (H, W) up to 1, and the corners of the input and of its centre."""
        assert self.placement is not None
        _, resized, canvas = self.placement
        seen = (np.array([[0, 0], canvas]) - self.placement.offsets[:2]) * np.divide(size, resized)
        centre = np.array([[0.75, 0.25], [0.25, 0.75]]) @ seen
        corners = (tuple(box.clip(0, size).round().astype(int).ravel().tolist()) for box in (seen, centre))
        return self._spread(seen, size), *corners  # type: ignore[return-value]

    def _spread(self, corners: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        sides = corners[1] - corners[0]
        steps = sides * (1 - 2 * self.border) / self.cells.shape[::-1]
        # OpenCV counts from the centre of the first pixel.
        matrix = np.column_stack([np.diag(steps), corners[0] + sides * self.border + (steps - 1) / 2])
        levels = self.cells / (self.cells.max() or 1)
        return cv2.warpAffine(levels.astype(np.float32), matrix, size, borderMode=cv2.BORDER_REPLICATE).clip(0, 1)
