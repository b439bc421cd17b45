"""An image's fingerprint, and whether two fingerprints show the same picture.

A fingerprint is two 32 x 32 thumbnails. Luma survives turning grey; the brightest channel survives a change of hue.
"""

import numpy as np
from PIL import Image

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
    if pixels.shape[2] == 3:
        red, green, blue = np.moveaxis(pixels, 2, 0)
        channels = [_shrink(plane) for plane in (red, green, blue, np.maximum(np.maximum(red, green), blue))]
        planes = np.stack([0.299 * channels[0] + 0.587 * channels[1] + 0.114 * channels[2], channels[3]])
    else:
        planes = np.stack([_shrink(pixels[..., 0])] * 2)
    planes -= planes.min(axis=(1, 2), keepdims=True)
    span = planes.max(axis=(1, 2), keepdims=True)
    return (planes * (255 / np.where(span > 0, span, 1)) + 0.5).astype(np.uint8)


def _shrink(plane: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(plane.astype(np.float32)).resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def _blur(maps: np.ndarray, sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(SIDE), np.arange(SIDE)) / sigma) ** 2)
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return weights @ maps @ weights.T


def texture(thumbnails: np.ndarray) -> np.ndarray:
    """Fine detail at even local contrast and of unit length, which exposure and colour hardly change. (N, 32, 32)."""
    values = thumbnails.astype(np.float32)
    detail = values - _blur(values, 1)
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
    values = thumbnails.astype(np.float32)
    spectrum = (_COSINES @ (values - _blur(values, 1)) @ _COSINES.T).reshape(len(values), -1)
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
