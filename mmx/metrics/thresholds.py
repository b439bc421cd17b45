"""Chooses each class's confidence threshold, for the best mean F1."""

import numpy as np

from mmx.metrics.boxes import USUAL_THRESHOLD, Overlaps, match_greedily
from mmx.ops.boxes import Boxes
from mmx.ops.nms import suppressed_across_classes

_MOST_ROUNDS = 8
# Boxes under this share of their class's own best threshold take no part, which saves most of the work.
_LOWEST_SHARE = 0.25
# Under a class's last score nothing was judged, and saved predictions may have been cut there.
_LAST_MARGIN = 0.02


def best_thresholds(detections: Boxes, is_hit: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Each class by itself. `totals` counts the true boxes."""
    thresholds = np.full(len(totals), USUAL_THRESHOLD)
    order = np.lexsort((-detections.scores, detections.labels))
    bounds = np.searchsorted(detections.labels[order], np.arange(len(totals) + 1))
    for label in np.unique(detections.labels[is_hit]):
        rows = order[bounds[label] : bounds[label + 1]]
        scores = detections.scores[rows]
        f1 = 2 * is_hit[rows].cumsum() / (np.arange(1, len(rows) + 1) + totals[label])
        # No threshold can part detections with equal scores.
        f1[:-1][scores[:-1] == scores[1:]] = -np.inf
        thresholds[label] = scores[f1.argmax()]
    return thresholds


def with_margin(thresholds: np.ndarray, detections: Boxes) -> np.ndarray:
    """Moves a threshold from a score halfway to the class's next, so that rounding seldom drops that box."""
    scores, labels = detections.scores, detections.labels
    under, following = scores < thresholds[labels], np.zeros_like(thresholds)
    np.maximum.at(following, labels[under], scores[under])
    on_a_score = np.isin(np.arange(len(thresholds)), labels[scores == thresholds[labels]])
    lowered = np.where(following > 0, (thresholds + following) / 2, thresholds * (1 - _LAST_MARGIN))
    return np.where(on_a_score & (lowered > following), lowered, thresholds)


def for_one_label(
    start: np.ndarray,
    detections: Boxes,
    fitting: Overlaps,
    excused: np.ndarray,
    totals: np.ndarray,
    class_ious: np.ndarray,
) -> np.ndarray:
    """Improves the thresholds `start` for when a box over its threshold removes those of other classes on its object.

    `fitting` pairs detections with the true boxes that they may match. An `excused` one is never a false alarm.
    """
    scores, labels, size = detections.scores, detections.labels, len(totals)
    considered = scores >= _LOWEST_SHARE * start[labels]
    tried: dict[tuple[float, ...], float] = {}
    thresholds = start
    # Which boxes stand depends on the thresholds, so the two are found in turns.
    while len(tried) < _MOST_ROUNDS and tuple(thresholds) not in tried:
        standing = considered.copy()
        standing[considered] = ~suppressed_across_classes(detections[considered], thresholds, class_ious)
        hits = match_greedily(fitting.where(standing[fitting.detection]), scores)
        is_hit = np.isin(np.arange(len(scores)), hits.detection)
        counted, passing = standing & (is_hit | ~excused), scores >= thresholds[labels]
        right, predicted = (np.bincount(labels[rows & passing], minlength=size) for rows in (is_hit, counted))
        tried[tuple(thresholds)] = np.sum(right / np.maximum(totals + predicted, 1))
        better = best_thresholds(detections[counted], is_hit[counted], totals)
        thresholds = np.where(np.isin(np.arange(size), labels[is_hit]), better, thresholds)
    return np.array(max(tried, key=tried.__getitem__))
