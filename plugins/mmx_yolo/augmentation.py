"""Augmentation for detectors, as MMDetection transforms.

A run that passes over the data only a few times can't overfit it, and learns faster from plain images. So in a run of
fewer than `full_epochs` epochs, each transform is weaker in proportion.
"""

import math
from collections.abc import Sized
from typing import Any, ClassVar

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.structures.bbox import BaseBoxes, HorizontalBoxes

from mmx.api import MmxError, cv2

Results = dict[str, Any]

_STRIDE = 32
_LEAST_SIDE = 2


def _strength(results: Results, full_epochs: float) -> float:
    return min(results.get("epochs", math.inf) / full_epochs, 1.0) if full_epochs else 1.0


def _check_shares(owner: str, **values: float) -> None:
    for name, value in values.items():
        if not 0 <= value <= 1:
            raise MmxError(f"{owner}'s {name} must lie between 0 and 1, not {value}.")


class RandomLayout(BaseTransform):
    """Draws one image, or with the chance `mosaic` four, onto a square of the network's input size.

    Each is enlarged or reduced by up to `zoom` times, has its aspect ratio changed by up to `stretch` times, is
    mirrored with the chances `flip` and `flip_vertical`, is turned by up to `rotate` degrees either way, and is moved
    by up to `shift` of the side. An upright box grows to enclose its turned corners. A box that has less than
    `least_visible` of its area left is dropped. Mosaics end at the share `mosaic_until` of the run. They would cut
    large objects up, so an image begins none if its median box is longer than `large_object` of the side. Everything
    starts at `start_size` of its size, and grows to the full size by the share `grow_until`. `size` is for stock
    scripts.
    """

    flip_arguments: ClassVar = {"flip": "horizontal", "flip_vertical": "vertical"}

    def __init__(
        self,
        mosaic: float = 1.0,
        mosaic_until: float = 0.9,
        zoom: float = 1.5,
        stretch: float = 1.0,
        shift: float = 0.1,
        flip: float = 0.5,
        flip_vertical: float = 0.0,
        least_visible: float = 0.2,
        start_size: float = 1.0,
        grow_until: float = 0.8,
        full_epochs: float = 0,
        size: int | None = None,
        rotate: float = 0.0,
        large_object: float = math.inf,
    ) -> None:
        shares = {"mosaic": mosaic, "mosaic_until": mosaic_until, "flip": flip, "flip_vertical": flip_vertical}
        _check_shares("RandomLayout", **shares, shift=shift, start_size=start_size, grow_until=grow_until)
        if min(zoom, stretch) < 1:
            raise MmxError("RandomLayout's zoom and stretch are factors from 1 up; 1 changes nothing.")
        if not 0 <= rotate <= 180:
            raise MmxError(f"RandomLayout's rotate is in degrees from 0 to 180, not {rotate}.")
        self.rotate, self.large_object = rotate, large_object
        self.mosaic, self.mosaic_until, self.zoom, self.stretch, self.shift = mosaic, mosaic_until, zoom, stretch, shift
        self.flips, self.least_visible = np.array([flip, flip_vertical]), least_visible
        self.start_size, self.grow_until, self.full_epochs, self.size = start_size, grow_until, full_epochs, size

    def get_indexes(self, dataset: Sized) -> list[int]:
        """MMDetection's way to ask for more images, which arrive as `mix_results`."""
        return np.random.randint(len(dataset), size=3).tolist()

    def transform(self, results: Results) -> Results:
        strength, progress = _strength(results, self.full_epochs), results.get("progress", 0.0)
        full_side = math.ceil((self.size or results["input_size"]) / _STRIDE) * _STRIDE
        grown = min(progress / self.grow_until, 1) if self.grow_until else 1
        # In whole strides, and at least two, since batch norm needs several cells.
        side = round(full_side * (self.start_size + (1 - self.start_size) * grown) / _STRIDE) * _STRIDE
        side = min(max(side, 2 * _STRIDE), full_side)

        tiles, sources = [(0, 0, side, side)], [results]
        is_mosaic = progress < self.mosaic_until and np.random.random() < self.mosaic * strength
        if is_mosaic and _usual_length(results) <= self.large_object * full_side:
            x, y = np.random.randint(side // 4, side - side // 4, size=2).tolist()
            tiles = [(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)]
            sources += list(results["mix_results"])
        image = np.atleast_3d(results["img"])
        canvas = np.empty((side, side, image.shape[2]), image.dtype)
        fill = results.get("pad_value", 114)
        drawn = [
            self._draw(source, canvas, tile, side / full_side, strength, fill)
            for source, tile in zip(sources, tiles, strict=True)
        ]
        boxes, labels, ignored = map(np.concatenate, zip(*drawn, strict=True))
        results.update(
            img=canvas, img_shape=(side, side), gt_bboxes=type(results["gt_bboxes"])(boxes.astype(np.float32))
        )
        results.update(gt_bboxes_labels=labels, gt_ignore_flags=ignored)
        return results

    def _draw(
        self, source: Results, canvas: np.ndarray, tile: tuple[int, ...], size: float, strength: float, fill: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Fills one tile, and returns its boxes, their labels and their ignore flags."""
        left, top, right, bottom = tile
        window, image = np.array([right - left, bottom - top]), source["img"]
        zoom, stretch = np.array([self.zoom, self.stretch]) ** (np.random.uniform(-1, 1, 2) * strength)
        factors = size * zoom * stretch ** np.array([0.5, -0.5])
        extent = factors * image.shape[1::-1]
        offsets = (window - extent) * np.random.random(2) + np.random.uniform(-1, 1, 2) * self.shift * strength * window
        mirrored = np.random.random(2) < self.flips * strength
        factors, offsets = np.where(mirrored, -factors, factors), offsets + extent * mirrored

        linear = np.diag(factors)
        if self.rotate:
            turn = cv2.getRotationMatrix2D((0, 0), np.random.uniform(-1, 1) * self.rotate * strength, 1)[:, :2]
            # About the point of the image that lies in the middle of the tile, so that the tile stays filled.
            linear, offsets = turn @ linear, turn @ (offsets - window / 2) + window / 2

        # OpenCV counts from the centre of the first pixel, and boxes from its corner.
        matrix = np.column_stack([linear, offsets + (linear.sum(axis=1) - 1) / 2])
        warped = cv2.warpAffine(image, matrix, window.tolist(), borderValue=(fill,) * 4)
        canvas[top:bottom, left:right] = np.atleast_3d(warped)

        place = _place_upright if isinstance(source["gt_bboxes"], HorizontalBoxes) else _place
        boxes, whole, left_over = place(source["gt_bboxes"], linear, offsets + tile[:2], tile)
        # A box that was tiny to begin with stays.
        kept = (left_over >= np.minimum(whole, _LEAST_SIDE) - 1e-3).all(axis=1)
        kept &= left_over.prod(axis=1) > self.least_visible * whole.prod(axis=1)
        return boxes[kept], source["gt_bboxes_labels"][kept], source["gt_ignore_flags"][kept]


def _usual_length(results: Results) -> float:
    """The median of the labelled boxes' longer sides."""
    boxes = results["gt_bboxes"]
    lengths = np.maximum(boxes.widths.numpy(), boxes.heights.numpy())[~results["gt_ignore_flags"]]
    return float(np.median(lengths)) if len(lengths) else 0.0


def _place(boxes: BaseBoxes, linear: np.ndarray, offsets: np.ndarray, tile: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Their rows on the canvas, cut to the tile; and their widths and heights before and after that cut."""
    boxes, (left, top, right, bottom) = boxes.clone(), tile
    boxes.project_(np.vstack([np.column_stack([linear, offsets - (left, top)]), (0, 0, 1)]))
    whole = np.column_stack([boxes.widths, boxes.heights])
    boxes.clip_((bottom - top, right - left))
    boxes.translate_((left, top))
    return boxes.numpy(), whole, np.column_stack([boxes.widths, boxes.heights])


def _place_upright(
    boxes: HorizontalBoxes, linear: np.ndarray, offsets: np.ndarray, tile: tuple[int, ...]
) -> tuple[np.ndarray, ...]:
    """As `_place`, without the many small torch operations of the box type."""
    points = boxes.numpy()[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ linear.T + offsets
    corners = np.stack([points.min(axis=1), points.max(axis=1)], axis=1)
    visible = corners.clip(tile[:2], tile[2:])
    return visible.reshape(-1, 4), *(np.diff(each, axis=1)[:, 0] for each in (corners, visible))


class RandomColour(BaseTransform):
    """Turns the hue by up to `hue` of the circle, and changes `saturation` and `brightness` by up to those shares.

    An image that isn't 8-bit colour gets the brightness alone.
    """

    def __init__(
        self, hue: float = 0.015, saturation: float = 0.7, brightness: float = 0.4, full_epochs: float = 0
    ) -> None:
        _check_shares("RandomColour", hue=hue, saturation=saturation, brightness=brightness)
        self.limits, self.full_epochs = np.array([hue, saturation, brightness]), full_epochs

    def transform(self, results: Results) -> Results:
        image = np.atleast_3d(results["img"])
        hue, saturation, brightness = np.random.uniform(-1, 1, 3) * self.limits * _strength(results, self.full_epochs)
        if image.dtype != np.uint8 or image.shape[2] != 3:
            brighter = image * np.float32(1 + brightness)
            return {**results, "img": brighter.clip(0, 255).astype(np.uint8) if image.dtype == np.uint8 else brighter}
        levels = np.arange(256)
        # In 8 bits, OpenCV's hue runs from 0 to 179.
        curves = [(levels + round(180 * hue)) % 180, levels * (1 + saturation), levels * (1 + brightness)]
        table = np.dstack(curves).round().clip(0, 255).astype(np.uint8)
        changed = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table)
        return {**results, "img": cv2.cvtColor(changed, cv2.COLOR_HSV2RGB)}
