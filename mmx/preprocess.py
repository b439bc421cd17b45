"""Test-time preprocessing: `frame`, then `scale`, in NumPy, driven by a small spec that travels with the weights."""

from dataclasses import dataclass

import numpy as np

from mmx.data.images import full_scale, read_image
from mmx.errors import MmxError, did_you_mean
from mmx.files import PathLike, shown
from mmx.openmmlab.opencv import cv2

_CHOICES = {"depth": ("uint8", "float", "peak"), "fit": ("stretch", "cover", "contain")}
MAX_SIDE = 16384


@dataclass(frozen=True)
class Preprocess:
    """The steps, in the order in which they run.

    channels: 1 (grey, or a radar's magnitude), 2 (magnitude and phase) or 3 (RGB).
    depth: "uint8" gives 0 to 255, as photo transforms expect; "float" gives 0 to 1 with the file's full depth;
        "peak" divides each image by its own greatest value.
    resize, fit: "stretch" makes both sides `resize` long, "cover" the shorter and "contain" the longer.
    pad, crop: the central `crop` pixels square, filled with `pad` (0 to 1) where the image is smaller.
    power, mean, std: values from 0 to 1 become (value ** power - mean) / std.
    """

    channels: int = 3
    depth: str = "uint8"
    resize: int | None = None
    fit: str = "cover"
    pad: float = 0.0
    crop: int | None = None
    power: float = 1.0
    mean: float | tuple[float, ...] = 0.0
    std: float | tuple[float, ...] = 1.0

    def __post_init__(self) -> None:
        for key, choices in _CHOICES.items():
            if (value := getattr(self, key)) not in choices:
                raise MmxError(f"preprocess.{key} can't be {value!r}.{did_you_mean(str(value), choices)}")
        if self.channels not in (1, 2, 3):
            raise MmxError(f"preprocess.channels must be 1, 2 or 3, not {self.channels!r}.")
        for key in ("resize", "crop"):
            if (value := getattr(self, key)) is not None and not (isinstance(value, int) and 0 < value <= MAX_SIDE):
                raise MmxError(f"preprocess.{key} must be None or 1 to {MAX_SIDE} pixels, not {value!r}.")
        if self.crop is None and not (self.resize and self.fit == "stretch"):
            raise MmxError("preprocess must give every image one size: set crop, or resize with fit='stretch'.")
        for key in ("pad", "power", "mean", "std"):
            values = np.asarray(getattr(self, key))
            if values.dtype.kind not in "if" or values.size not in (1, self.channels):
                raise MmxError(f"preprocess.{key} must be a number, or for mean and std one for each channel.")
            if key in ("power", "std") and values.min() <= 0:
                raise MmxError(f"preprocess.{key} must be above 0.")
            if key != "power" and self.depth != "float" and values.max() > 2:
                raise MmxError(f"preprocess.{key} is for values from 0 to 1. Divide it by 255.")

    @property
    def size(self) -> int:
        """The side of the network's input."""
        return self.crop or self.resize or 0


def frame(image: np.ndarray, spec: Preprocess, margin: int = 0) -> np.ndarray:
    """The steps before augmentation. `margin` widens the crop on every side, to leave room for shifts."""
    image = _to_depth(_to_channels(image, spec.channels), spec.depth)
    if spec.resize:
        image = _resize(image, spec.resize, spec.fit)
    fill = round(spec.pad * 255) if spec.depth == "uint8" else spec.pad
    return centre_crop(image, spec.size + 2 * margin, fill)


def scale(images: np.ndarray, spec: Preprocess) -> np.ndarray:
    """The step after augmentation, on one framed image or a stack of them."""
    values = images.astype(np.float32)
    if spec.depth == "uint8":
        values /= 255
    if spec.power != 1:
        np.maximum(values, 0, out=values)
        values **= spec.power
    if spec.mean != 0 or spec.std != 1:
        values -= np.asarray(spec.mean, np.float32)
        values /= np.asarray(spec.std, np.float32)
    return values


def centre_crop(image: np.ndarray, size: int, fill: float = 0) -> np.ndarray:
    height, width = min(image.shape[0], size), min(image.shape[1], size)
    top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    # Rounded up, so that a wider crop keeps the picture where a narrower one has it.
    down, across = (size - height + 1) // 2, (size - width + 1) // 2
    canvas = np.full((size, size, image.shape[2]), fill, image.dtype)
    canvas[down : down + height, across : across + width] = image[top : top + height, left : left + width]
    return canvas


def _to_channels(image: np.ndarray, channels: int) -> np.ndarray:
    planes = image.shape[2]
    if planes == channels:
        return image
    if channels == 2:
        raise MmxError("it has no phase, which preprocess.channels=2 needs. Use raw radar files, or channels=1.")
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
            raise MmxError("it has negative values, as images in decibels do, and depth='peak' needs amplitudes.")
        peak = values.max(axis=(0, 1)) if image.shape[2] == 2 else values.max()
        return values / np.where(peak > 0, peak, np.float32(1))
    values /= full_scale(image)
    if depth == "float":
        return values
    if values.min() < -0.01 or values.max() > 1.01:
        raise MmxError("its values lie outside 0 to 1, and would be cut off. Set preprocess.depth='peak' or 'float'.")
    return (values.clip(0, 1) * 255).round().astype(np.uint8)


def _resize(image: np.ndarray, size: int, fit: str) -> np.ndarray:
    height, width = image.shape[:2]
    factor = size / (min(height, width) if fit == "cover" else max(height, width))
    target = (size, size) if fit == "stretch" else (max(round(width * factor), 1), max(round(height * factor), 1))
    method = cv2.INTER_AREA if target[0] * target[1] < width * height else cv2.INTER_LINEAR
    return np.atleast_3d(cv2.resize(image, target, interpolation=method))


def read_framed(path: PathLike, spec: Preprocess, margin: int = 0) -> np.ndarray:
    """`frame` for a file, with the file's name in any complaint."""
    image = read_image(path)
    try:
        return frame(image, spec, margin)
    except MmxError as error:
        raise MmxError(f"{shown(path)}: {error}") from None
