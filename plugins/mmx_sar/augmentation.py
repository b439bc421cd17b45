"""Augmentation for radar chips: `img` is float32 (height, width, planes), with the magnitude in plane 0."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

Results = dict[str, Any]


def _float_image(results: Results) -> np.ndarray:
    if results["img"].dtype != np.float32:
        raise ValueError("radar augmentation needs preprocess.depth='peak' or 'float'")
    return results["img"]


class RandomPatch(BaseTransform):
    def __init__(self, size: int | None = None) -> None:
        self.size = size

    def transform(self, results: Results) -> Results:
        image, size = results["img"], self.size or results["input_size"]
        if min(image.shape[:2]) < size:
            raise ValueError(f"RandomPatch can't cut {size} pixels from {min(image.shape[:2])}")
        top = int(np.random.random() * (image.shape[0] - size + 1))
        left = int(np.random.random() * (image.shape[1] - size + 1))
        results.update(img=image[top : top + size, left : left + size], img_shape=(size, size))
        return results


class RandomHeading(BaseTransform):
    """With probability `prob`, turns by up to `degrees` either way. With `mirror`, half of the chips are mirrored."""

    def __init__(self, degrees: float = 180, mirror: bool = False, prob: float = 1.0) -> None:
        self.degrees, self.mirror, self.prob = degrees, mirror, prob

    def transform(self, results: Results) -> Results:
        image = results["img"]
        if self.mirror and np.random.random() < 0.5:
            image = image[:, ::-1]
        if np.random.random() < self.prob:
            height, width = image.shape[:2]
            angle = self.degrees * (2 * np.random.random() - 1)
            turn = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), angle, 1)
            image = cv2.warpAffine(image, turn, (width, height), borderMode=cv2.BORDER_REFLECT).reshape(image.shape)
        results["img"] = image
        return results


class RandomGain(BaseTransform):
    """The factor lies between 1 / `most` and `most`, evenly in decibels."""

    def __init__(self, most: float = 1.5) -> None:
        self.most = most

    def transform(self, results: Results) -> Results:
        _float_image(results)[..., 0] *= self.most ** (2 * np.random.random() - 1)
        return results


class RandomSpeckle(BaseTransform):
    """The noise has mean 1, and for each chip a standard deviation between 0 and `strength`."""

    def __init__(self, strength: float = 0.4) -> None:
        self.strength = strength

    def transform(self, results: Results) -> Results:
        magnitude = _float_image(results)[..., 0]
        bank = _noise_bank(magnitude.size)
        start = int(np.random.random() * (bank.size - magnitude.size))
        noise = bank[start : start + magnitude.size] * np.float32(self.strength * np.random.random())
        noise += 1
        magnitude *= np.abs(noise, out=noise).reshape(magnitude.shape)
        return results


@cache
def _noise_bank(pixels: int) -> np.ndarray:
    """Slicing stored noise at a random place is many times faster than drawing it for each chip."""
    return np.random.default_rng(0).standard_normal(pixels + 2**17, np.float32)


class RandomSharpen(BaseTransform):
    def __init__(self, amount: float = 1.0, prob: float = 0.5) -> None:
        self.amount, self.prob = amount, prob

    def transform(self, results: Results) -> Results:
        if np.random.random() < self.prob:
            magnitude = _float_image(results)[..., 0]
            magnitude += self.amount * (magnitude - cv2.GaussianBlur(magnitude, (3, 3), 0))
            np.maximum(magnitude, 0, out=magnitude)
        return results
