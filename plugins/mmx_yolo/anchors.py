"""Anchor shapes: fitting them to boxes by k-means, and drawing them. A shape is (width, height)."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_SHAPES = 20_000
_STARTS, _ROUNDS = 5, 50


def shape_iou(shapes: Any, anchors: Any) -> Any:
    """(shapes, anchors): the IoU of boxes that share a centre. For arrays or tensors."""
    shared = shapes[:, None].clip(max=anchors[None]).prod(2)
    return shared / (shapes.prod(1)[:, None] + anchors.prod(1) - shared)


def fit_anchors(shapes: np.ndarray, number: int) -> np.ndarray:
    """k-means with 1 - IoU as the distance (Redmon and Farhadi, CVPR 2017), smallest first."""
    rng = np.random.default_rng(0)
    shapes = rng.permutation(shapes.clip(min=1))[:MOST_SHAPES]
    best = max((_cluster(shapes, number, rng) for _ in range(_STARTS)), key=lambda found: mean_fit(shapes, found))
    return best[np.argsort(best.prod(axis=1))]


def mean_fit(shapes: np.ndarray, anchors: np.ndarray) -> float:
    return float(shape_iou(shapes, anchors).max(axis=1).mean())


def _cluster(shapes: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
    anchors = shapes[rng.integers(len(shapes), size=1)]
    while len(anchors) < number:
        # As k-means++: a shape that no anchor fits is the likeliest next one.
        chances = (1 - shape_iou(shapes, anchors).max(axis=1)) ** 2 + 1e-9
        anchors = np.vstack([anchors, rng.choice(shapes, p=chances / chances.sum())])
    for _ in range(_ROUNDS):
        nearest = shape_iou(shapes, anchors).argmax(axis=1)
        for index in np.unique(nearest):
            anchors[index] = shapes[nearest == index].mean(axis=0)
    return anchors


def anchor_plot(shapes: np.ndarray, anchors: np.ndarray) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.8, 4.2), layout="constrained")
    axes = figure.subplots()
    shown = shapes[:: len(shapes) // MOST_SHAPES + 1]
    axes.scatter(shown[:, 0], shown[:, 1], s=6, alpha=0.3, label="true boxes", rasterized=True)
    axes.scatter(anchors[:, 0], anchors[:, 1], s=70, marker="X", color="#b3261e", edgecolor="white", label="anchors")
    axes.set(xlabel="width in input pixels", ylabel="height in input pixels", xlim=0, ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure
