"""An image's fingerprint, and whether two fingerprints show the same picture.

A fingerprint is two 32 x 32 thumbnails. Luma survives turning grey; the brightest channel survives a change of hue.
"""

from functools import lru_cache
from typing import Any

import numpy as np

SIDE = 32
SHAPE = (2, SIDE, SIDE)
# Unrelated photos stay under about 0.6, and so do neighbouring radar chips.
LEAST_SIMILARITY = 0.75
# Plain pictures agree by chance, so the fewer pixels hold detail, the closer the two must be.
LEAST_EVIDENCE = 170
_NOISE_FLOOR = 2
_COSINES = np.cos(np.pi / SIDE * np.outer(np.arange(SIDE), np.arange(SIDE) + 0.5), dtype=np.float32)
_COSINES /= np.linalg.norm(_COSINES, axis=1, keepdims=True)


def fingerprint(pixels: np.ndarray) -> np.ndarray:
    """SHAPE uint8, from `read_image`'s result. Each plane is stretched to the full range."""
    rows, columns = _shrinking(pixels.shape[0]), _shrinking(pixels.shape[1])
    small: Any = 0
    # In strips, so that a huge image is never held as floats.
    for top in range(0, len(pixels), 256):
        strip = np.ascontiguousarray(np.moveaxis(pixels[top : top + 256], 2, 0))
        strip = np.concatenate([strip, strip.max(axis=0, keepdims=True)]) if len(strip) == 3 else strip[:1]
        small += rows[:, top : top + 256] @ strip.astype(np.float32) @ columns.T
    planes = np.stack(
        [0.299 * small[0] + 0.587 * small[1] + 0.114 * small[2] if len(small) > 1 else small[0], small[-1]]
    )
    planes -= planes.min(axis=(1, 2), keepdims=True)
    span = planes.max(axis=(1, 2), keepdims=True)
    # In a flat picture, only rounding would be stretched.
    flat = span <= 1e-5 * np.abs(small).max()
    return (planes * (255 / np.where(flat, np.inf, span)) + 0.5).astype(np.uint8)


@lru_cache(64)
def _shrinking(length: int) -> np.ndarray:
    """(SIDE, length): the weights of a bilinear resize."""
    step = length / SIDE
    distance = np.abs(np.subtract.outer((np.arange(SIDE) + 0.5) * step, np.arange(length) + 0.5)) / max(step, 1)
    weights = np.maximum(1 - distance, 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _blur(maps: np.ndarray, sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(SIDE), np.arange(SIDE)) / sigma) ** 2)
    # Rounded, since tiny weights would make the products subnormal, and slow.
    weights = (weights / weights.sum(axis=1, keepdims=True)).round(6).astype(np.float32)
    return weights @ maps @ weights.T


def _detail(thumbnails: np.ndarray) -> np.ndarray:
    values = thumbnails.astype(np.float32)
    return values - _blur(values, 1)


def texture(thumbnails: np.ndarray) -> np.ndarray:
    """Fine detail at even local contrast and of unit length, which exposure and colour hardly change. (N, 32, 32)."""
    detail = _detail(thumbnails)
    return _unit(detail / np.sqrt(_blur(detail * detail, 2) + _NOISE_FLOOR**2))


def _unit(values: np.ndarray) -> np.ndarray:
    length = np.sqrt(np.square(values).sum(axis=tuple(range(1, values.ndim)), keepdims=True))
    return values / np.maximum(length, 1e-3)


def turned(maps: np.ndarray, turn: int) -> np.ndarray:
    """One of the eight flips and quarter turns."""
    maps = maps.swapaxes(-1, -2) if turn & 4 else maps
    return maps[..., :: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]


def descriptor(textures: np.ndarray) -> np.ndarray:
    """A short unit vector that is the same under every turn. Copies have close ones, but not only copies do."""
    rows, columns = np.triu_indices(SIDE // 2)
    return _unit(np.sum([turned(textures, turn)[:, rows, columns] for turn in range(8)], axis=0))


def compare(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For pairs of textures: the best correlation, and the turn of `second` that gives it."""
    scores = np.stack([np.einsum("nij,nij->n", first, np.ascontiguousarray(turned(second, t))) for t in range(8)])
    return scores.max(axis=0), scores.argmax(axis=0)


def detailed_pixels(textures: np.ndarray) -> np.ndarray:
    """About how many independent pixels carry each texture: few if most of it is blank, or all of it is smooth."""
    covered = 1 / np.maximum(np.square(np.square(textures)).sum(axis=(1, 2)), 1e-6)
    roughness = np.max([np.square(np.diff(textures, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2)], axis=0)
    return covered * np.minimum(roughness, 1) ** 2


def convincing(similarity: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    evidence = -np.log(np.maximum(1 - similarity**2, 1e-9)) * pixels
    return (similarity >= LEAST_SIMILARITY) & (evidence >= LEAST_EVIDENCE)


def only_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For pairs of aligned thumbnails with similar textures: whether they are different pictures all the same."""
    a, b = texture(first), texture(second)
    unlike = _blur((a - b) ** 2, 1) > 0.4 * _blur(a * a + b * b, 1)
    agreement = np.sum(_without_pattern(first) * _without_pattern(second), axis=1)
    return (agreement < 0.5) | _something_moved(first, second, unlike)


def _without_pattern(thumbnails: np.ndarray) -> np.ndarray:
    """The detail's spectrum with its peaks cut off, since any two pictures of one weave or grid share those."""
    spectrum = (_COSINES @ _detail(thumbnails) @ _COSINES.T).reshape(len(thumbnails), -1)
    cap = np.maximum(2 * np.percentile(np.abs(spectrum), 80, axis=1, keepdims=True), 4)
    return _unit(np.clip(spectrum, -cap, cap))


def _something_moved(first: np.ndarray, second: np.ndarray, unlike: np.ndarray) -> np.ndarray:
    """Whether one spot differs in tone and in texture while the rest agrees, as under a fixed camera."""
    moved = np.ones(len(first), bool)
    # Both ways round: highlights that one copy has clipped can be derived from the other, but not the reverse.
    for source, target in ((first, second), (second, first)):
        source, target = source.reshape(len(source), -1), target.reshape(len(target), -1)
        retoned = np.empty(source.shape, np.float32)
        np.put_along_axis(retoned, source.argsort(axis=1, kind="stable"), np.sort(target, axis=1), axis=1)
        residual = np.abs(retoned - target)
        peak = (residual * unlike.reshape(residual.shape)).max(axis=1)
        moved &= peak > np.maximum(8 * np.percentile(residual, 75, axis=1), 24)
    return moved
