"""Test-time preprocessing in NumPy: `resize_and_pad`, then `normalise`, by a spec that travels with the weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmx.data import Sample
from mmx.data.images import decode_image, read_bytes
from mmx.data.pixels import full_scale, white_level
from mmx.data.records import Size
from mmx.openmmlab.opencv import cv2
from mmx.utils.errors import MmxError, did_you_mean
from mmx.utils.files import PathLike, shown
from mmx.utils.messages import log

_CHOICES = {
    "depth": ("uint8", "float", "peak"),
    "fit": ("stretch", "cover", "contain"),
    "rounding": ("nearest", "down"),
    "interpolation": ("fast", "linear", "antialias", "gaussian"),
    "align": ("centre", "corner"),
    "order": ("rgb", "bgr"),
}
MAX_SIDE = 16384
# What resize="auto" stands for, until training has seen the data.
USUAL_SIDE = 320
_MOST_ZOOM = 16
_LEAST_TILE, _LEAST_OVERLAP, _MOST_OVERLAP = 32, 0.05, 0.75


@dataclass(frozen=True)
class Preprocess:
    """The steps, in the order in which they run.

    literal: lays every band that is tagged as alpha on white, and takes no notice of no-data values and `bits`.
    bits: how many of a 16-bit file's bits the sensor fills. Training finds it from the data; with None, each image's
        own values tell.
    tile, overlap: for detectors: the image is cut into squares of `tile` pixels that overlap by that share, and the
        steps below run on each. With "auto", training chooses from the data.
    channels: 1 (grey, or a complex image's magnitude), 2 (its magnitude and angle) or 3 (RGB).
    depth: "uint8" gives 0 to 255, as photo transforms expect; "float" gives 0 to 1 with the file's full depth;
        "peak" divides each image by its own greatest value.
    resize, fit: "stretch" makes both sides `resize` long, "cover" the shorter and "contain" the longer. A number
        with a point is a multiple of `crop`. With "auto", training chooses a detector's from the data.
    limit: the most that the longer side may then be.
    aspect: with "stretch", the width over the height; `resize` is then the longer side.
    rounding, interpolation: for weights from elsewhere. "down" rounds the sides as torchvision does. "antialias" is
        Pillow's bilinear filter, "linear" has no antialiasing, and "gaussian" blurs before it.
    pad, crop: the central `crop` pixels square, filled with `pad` (0 to 1) where the image is smaller.
    stride: in place of a crop, for detectors: the whole image, padded to multiples of `stride`.
    align: "corner" puts the image at the top left of either, in place of the centre.
    order: "bgr" reverses the channels.
    power, mean, std: values from 0 to 1 become (value ** power - mean) / std.
    """

    channels: int = 3
    depth: str = "uint8"
    resize: Any = None
    fit: str = "cover"
    limit: int | None = None
    pad: float = 0.0
    crop: int | None = None
    stride: int | None = None
    order: str = "rgb"
    power: float = 1.0
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    literal: bool = False
    bits: int | None = None
    tile: Any = None
    overlap: float = 0.2
    aspect: float = 1.0
    rounding: str = "nearest"
    interpolation: str = "fast"
    align: str = "centre"

    def __post_init__(self) -> None:
        for key, choices in _CHOICES.items():
            if (value := getattr(self, key)) not in choices:
                raise MmxError(f"preprocess.{key} can't be {value!r}.{did_you_mean(str(value), choices)}")
        if self.channels not in (1, 2, 3):
            raise MmxError(f"preprocess.channels must be 1, 2 or 3, not {self.channels!r}.")
        if self.bits not in (None, *range(8, 65)):
            raise MmxError(f"preprocess.bits must be None or a sensor's depth, such as 12 or 16, not {self.bits!r}.")
        if not 1 / _MOST_ZOOM <= self.aspect <= _MOST_ZOOM:
            raise MmxError(f"preprocess.aspect must lie between 1/{_MOST_ZOOM} and {_MOST_ZOOM}, not {self.aspect!r}.")
        if self.resize == "auto":
            object.__setattr__(self, "resize", USUAL_SIDE)
        if self.tile == "auto":
            object.__setattr__(self, "tile", None)
        check_tiles("preprocess.", self.tile, self.overlap)
        if isinstance(self.resize, float) and isinstance(self.crop, int) and 0 < self.resize <= _MOST_ZOOM:
            object.__setattr__(self, "resize", round(self.resize * self.crop))
        for key in ("crop", "resize", "limit", "stride"):
            if (value := getattr(self, key)) is not None and not (isinstance(value, int) and 0 < value <= MAX_SIDE):
                raise MmxError(f"preprocess.{key} must be None or 1 to {MAX_SIDE} pixels, not {value!r}.")
        if self.crop is None and not (self.resize and (self.stride or self.fit == "stretch")):
            raise MmxError(
                "preprocess needs a crop, or resize with fit='stretch', or for a detector resize and stride."
            )
        for key in ("pad", "power", "mean", "std"):
            values = np.asarray(getattr(self, key))
            if values.dtype.kind not in "if" or values.size not in (1, self.channels):
                raise MmxError(f"preprocess.{key} must be a number, or for mean and std one for each channel.")
            if key in ("power", "std") and values.min() <= 0:
                raise MmxError(f"preprocess.{key} must be above 0.")
            if key != "power" and self.depth != "float" and values.max() > 2:
                raise MmxError(f"preprocess.{key} is for values from 0 to 1. Divide it by 255.")

    @property
    def longest_side(self) -> float:
        """The most that resizing may give the longer side."""
        return min(self.limit or math.inf, self.resize if self.fit == "contain" else math.inf)

    @property
    def size(self) -> int:
        """The side of the network's input."""
        return self.crop or self.resize or 0

    def at_size(self, size: int) -> "Preprocess":
        """The same for an input of another side."""
        if not (isinstance(size, int | np.integer) and 0 < size <= MAX_SIDE):
            raise MmxError(f"--imgsz must be a whole number from 1 to {MAX_SIDE}, not {size!r}.")
        sides = {
            key: round(old * size / self.size) for key in ("resize", "limit", "crop") if (old := getattr(self, key))
        }
        return replace(self, **sides)

    @property
    def fill(self) -> float:
        """`pad`, as a value of a resized image."""
        return round(self.pad * 255) if self.depth == "uint8" else self.pad

    @cached_property
    def _levels(self) -> np.ndarray:
        """What `normalise` makes of each 8-bit value."""
        return _normalised(np.arange(256).reshape(1, 256, 1).repeat(self.channels, axis=2), self)


def check_tiles(prefix: str, tile: object, overlap: object) -> None:
    """`prefix` leads their names in a message, as options or as keys."""
    if not (tile is None or (isinstance(tile, int | np.integer) and _LEAST_TILE <= int(tile) <= MAX_SIDE)):
        raise MmxError(f"{prefix}tile is a tile's side, from {_LEAST_TILE} to {MAX_SIDE} pixels, not {tile!r}.")
    if not (isinstance(overlap, int | float) and _LEAST_OVERLAP <= overlap <= _MOST_OVERLAP):
        raise MmxError(
            f"{prefix}overlap is a share of the tile's side, from {_LEAST_OVERLAP} to {_MOST_OVERLAP}, not {overlap!r}."
        )


class Placement(NamedTuple):
    """Where an image lies in the network's input. Each size is (width, height); corners are rows of x1, y1, x2, y2."""

    original: Size
    resized: Size
    canvas: Size
    centred: bool = True

    @property
    def factors(self) -> np.ndarray:
        return np.divide(self.resized * 2, self.original * 2)

    @property
    def offsets(self) -> np.ndarray:
        return (np.subtract(self.canvas * 2, self.resized * 2) + 1) // 2 * self.centred

    def to_input(self, corners: np.ndarray) -> np.ndarray:
        return (corners.clip(0, self.original * 2) * self.factors + self.offsets).clip(0, self.canvas * 2)

    def to_image(self, corners: np.ndarray) -> np.ndarray:
        return ((corners - self.offsets) / self.factors).clip(0, self.original * 2)


def place(size: Size, spec: Preprocess, margin: int = 0) -> Placement:
    """`margin` widens the canvas on every side, to leave room for shifts."""
    resized = size
    if spec.resize and spec.fit == "stretch":
        width, height = spec.resize * min(spec.aspect, 1), spec.resize / max(spec.aspect, 1)
        resized = max(round(width), 1), max(round(height), 1)
    elif spec.resize and spec.rounding == "down":
        resized = _rounded_down(size, spec)
    elif spec.resize:
        factor = min(spec.resize / (min if spec.fit == "cover" else max)(size), (spec.limit or math.inf) / max(size))
        resized = max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)
    step = spec.stride or 1
    width, height = ((spec.crop or math.ceil(side / step) * step) + 2 * margin for side in resized)
    return Placement(size, resized, (width, height), spec.align == "centre")


def _rounded_down(size: Size, spec: Preprocess) -> Size:
    """The longer side follows from the shorter. In this order of operations, since the last bit can cost a pixel."""
    short, long = sorted(size)
    exact = min(spec.resize, spec.longest_side * short / long)
    sides = (short, long) if round(exact) == short else (max(round(exact), 1), max(int(exact * long / short), 1))
    return sides if size[0] <= size[1] else (sides[1], sides[0])


def resize_and_pad(image: np.ndarray, spec: Preprocess, margin: int = 0, original: Size | None = None) -> np.ndarray:
    """The steps before augmentation. `original` is the image's real size, where it was decoded at a smaller one."""
    image = _to_depth(_to_channels(at_full_range(image, spec), spec.channels), spec.depth)
    size = image.shape[1], image.shape[0]
    _, resized, canvas, centred = place(original or size, spec, margin)
    if max(resized) > _MOST_ZOOM * max(canvas):
        image, resized = _middle(image, resized, 2 * max(canvas))
        size = image.shape[1], image.shape[0]
    if resized != size:
        image = np.atleast_3d(resize(image, resized, spec.interpolation))
    return _on_canvas(image, canvas, spec.fill, centred)


def at_full_range(image: np.ndarray, spec: Preprocess) -> np.ndarray:
    """A deep integer image as 8 bits or floats. Do it before cutting an image up, so that its parts share a scale."""
    if spec.depth == "peak" or image.dtype.kind == "f" or image.dtype == np.uint8:
        return image
    if spec.literal and 255 < white_level(image) < 2**13:
        _warn_of_dark_input()
    white = np.float32(full_scale(image) if spec.literal else white_level(image, spec.bits))
    if spec.depth == "uint8" and image.dtype == np.uint16:
        return (np.minimum(np.arange(2**16, dtype=np.float32) / white, 1) * 255).round().astype(np.uint8)[image]
    values = np.divide(image, white, dtype=np.float32)
    if spec.depth == "float":
        return values
    # Calibration leaves dark pixels a little under 0. Lower values are refused later.
    return values.clip(0 if image.min() >= -0.01 * full_scale(image) else None, 1, out=values)


@cache
def _warn_of_dark_input() -> None:
    log.warning(
        "This model reads 12-bit and other shallow values in 16-bit files as nearly black. Unless it was trained on "
        "such files, add --cfg-options preprocess.literal=False."
    )


def resize(image: np.ndarray, size: Size, interpolation: str = "fast") -> np.ndarray:
    """`interpolation` is as in `Preprocess`."""
    if interpolation == "antialias":
        planes = map(Image.fromarray, cv2.split(image))
        return cv2.merge([np.asarray(plane.resize(size, Image.Resampling.BILINEAR)) for plane in planes])
    if interpolation == "gaussian" and (sigma := (image.shape[1] / size[0] - 1) / 2) > 0:
        image = cv2.GaussianBlur(image, (2 * math.ceil(3 * sigma) + 1,) * 2, sigma)
    # Down to half the size, interpolation skips no pixel, and takes a seventh of the time of averaging.
    averaged = interpolation == "fast" and (image.shape[1] > 2 * size[0] or image.shape[0] > 2 * size[1])
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if averaged else cv2.INTER_LINEAR)


def normalise(images: np.ndarray, spec: Preprocess) -> np.ndarray:
    """The step after augmentation, on one resized image or a stack of them."""
    if spec.order == "bgr":
        images = images[..., ::-1]
    if images.dtype == np.uint8:
        return cv2.LUT(images.reshape(-1, *images.shape[-2:]), spec._levels).reshape(images.shape)
    return _normalised(images, spec)


def _normalised(images: np.ndarray, spec: Preprocess) -> np.ndarray:
    values = images.astype(np.float32, order="C")
    if spec.depth == "uint8":
        values /= 255
    if spec.power != 1:
        np.maximum(values, 0, out=values)
        values **= spec.power
    if spec.mean != 0 or spec.std != 1:
        values -= np.asarray(spec.mean, np.float32)
        values /= np.asarray(spec.std, np.float32)
    return values


def denormalise(values: np.ndarray, spec: Preprocess) -> np.ndarray:
    """From the network's input to RGB values from 0 to 1. `power` stays applied, since the network sees it."""
    values = values * np.asarray(spec.std, np.float32) + np.asarray(spec.mean, np.float32)
    return values[..., ::-1] if spec.order == "bgr" else values


def _middle(image: np.ndarray, resized: Size, most: int) -> tuple[np.ndarray, Size]:
    """Of a long thin image, the part that will be about `most` pixels long. Resized whole, it could fill the memory."""
    sides = np.array(image.shape[1::-1])
    left, top = cut = ((sides * (1 - most / np.array(resized)) - 1) / 2).clip(0).astype(int)
    width, height = (resized * (1 - 2 * cut / sides)).round().astype(int).tolist()
    return image[top : sides[1] - top, left : sides[0] - left], (width, height)


def _on_canvas(image: np.ndarray, size: Size, fill: float, centred: bool) -> np.ndarray:
    if image.shape[1::-1] == size:
        return image
    height, width = min(image.shape[0], size[1]), min(image.shape[1], size[0])
    top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    # Rounded up, so that a wider crop keeps the picture where a narrower one has it.
    down, across = (size[1] - height + 1) // 2, (size[0] - width + 1) // 2
    if not centred:
        top = left = down = across = 0
    canvas = np.full((size[1], size[0], image.shape[2]), fill, image.dtype)
    canvas[down : down + height, across : across + width] = image[top : top + height, left : left + width]
    return canvas


def _to_channels(image: np.ndarray, channels: int) -> np.ndarray:
    planes = image.shape[2]
    if planes == channels:
        return image
    if channels == 2:
        raise MmxError("it is no complex image, which preprocess.channels=2 needs. Use raw files, or channels=1.")
    if planes == 3:
        grey = image @ np.array([[0.299], [0.587], [0.114]], np.float32)
        return grey if image.dtype.kind == "f" else grey.round().astype(image.dtype)
    return np.repeat(image[..., :1], channels, axis=2)


def _to_depth(image: np.ndarray, depth: str) -> np.ndarray:
    if depth == "uint8" and image.dtype == np.uint8:
        return image
    values = image.astype(np.float32)
    if depth == "peak":
        if values.min() < 0:
            raise MmxError(
                "it has negative values, as on a logarithmic scale (dB), and depth='peak' needs linear ones."
            )
        peak = values.max(axis=(0, 1)) if image.shape[2] == 2 else values.max()
        return values / np.where(peak > 0, peak, np.float32(1))
    values /= full_scale(image)
    if depth == "float":
        return values
    if values.min() < -0.01 or values.max() > 1.01:
        raise MmxError("its values lie outside 0 to 1. Scale them to that, or set preprocess.depth='peak' or 'float'.")
    return (values.clip(0, 1) * 255).round().astype(np.uint8)


def read_resized(
    path: PathLike, spec: Preprocess, margin: int = 0, content: bytes | None = None
) -> tuple[np.ndarray, Placement]:
    """`resize_and_pad` for a file, or for its `content`, with the file's name in any complaint."""
    # A large JPEG decodes several times faster at a fraction of its size. A peak needs every pixel.
    least_side = spec.resize if spec.depth != "peak" and spec.interpolation == "fast" else None
    content = read_bytes(path) if content is None else content
    image, (width, height, _) = decode_image(content, path, least_side, spec.fit == "contain", spec.literal)
    return resize_pixels(image, spec, shown(path), margin, (width, height))


def resize_pixels(
    image: np.ndarray, spec: Preprocess, name: str, margin: int = 0, original: Size | None = None
) -> tuple[np.ndarray, Placement]:
    size = original or (image.shape[1], image.shape[0])
    try:
        return resize_and_pad(image, spec, margin, size), place(size, spec, margin)
    except MmxError as error:
        raise MmxError(f"{name}: {error}") from None


def input_box_sizes(samples: Sequence[Sample], spec: Preprocess) -> np.ndarray:
    """(boxes, 2): the width and height of each box but crowd regions, in pixels of the network's input.

    A box that its object's outline doesn't fill is shrunk to the outline's area.
    """
    sizes = {sample.size for sample in samples}
    factors = {size: place((spec.tile,) * 2 if spec.tile else size, spec).factors[:2] for size in sizes if size}
    rows = [
        (box.x2 - box.x1, box.y2 - box.y1, *factors[sample.size], *(box.filled**0.5,) * 2)
        for sample in samples
        for box in sample.boxes
        if sample.size and not box.crowd
    ]
    return np.reshape(rows, (-1, 3, 2)).prod(axis=1)
