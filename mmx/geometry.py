"""Small sums on boxes, for post-processors. Corners are rows of x1, y1, x2, y2."""

from collections.abc import Iterable

import numpy as np


def sides(corners: np.ndarray) -> np.ndarray:
    return corners[..., 2:4] - corners[..., :2]


def shared_sides(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(first, second, 2): how far each pair overlaps along x and y. A gap is negative."""
    return np.minimum(first[:, None, 2:4], second[:, 2:4]) - np.maximum(first[:, None, :2], second[:, :2])


def pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = shared_sides(first, second).clip(min=0).prod(axis=2)
    return shared / (sides(first).prod(axis=1)[:, None] + sides(second).prod(axis=1) - shared).clip(min=1e-9)


def enclosing(table: np.ndarray) -> np.ndarray:
    """One row for a table of corners, score and label: the box around all, with the surest one's score and label."""
    return np.hstack([table[:, :2].min(axis=0), table[:, 2:4].max(axis=0), table[table[:, 4].argmax(), 4:]])


def linked_groups(number: int, links: Iterable[Iterable[int]]) -> list[list[int]]:
    """The items from 0 to `number`, grouped so that each linked pair is in one group."""
    groups = [[item] for item in range(number)]
    for first, second in links:
        smaller, larger = sorted((groups[first], groups[second]), key=len)
        if smaller is not larger:
            larger += smaller
            for item in smaller:
                groups[item] = larger
    return list({id(group): group for group in groups}.values())
