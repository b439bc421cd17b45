"""Every score of a detector: average precision, and what it finds and confuses at a threshold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mmx.metrics.average_precision import COCO_MOST_DETECTIONS, coco_figures, voc_figures
from mmx.metrics.boxes import Overlaps, find_overlaps, match_greedily
from mmx.metrics.scores import Scores
from mmx.metrics.thresholds import best_thresholds, for_one_label, with_margin
from mmx.ops.boxes import Boxes
from mmx.ops.nms import suppressed_across_classes

MATCHING_IOU = 0.5


@dataclass(frozen=True)
class BoxRule:
    """A way to score. `figures(truths, detections, classes)` gives at least each class's `map`, `map50` and `map75`.

    `most_detections` is how many boxes of a class it scores in an image, if not all.
    """

    figures: Callable[[Boxes, Boxes, int], dict[str, np.ndarray]]
    ignores_difficult: bool
    most_detections: int | None = None
    # At how many recalls it takes the precision, or 0 for all.
    recall_points: int = 101


RULES = {
    "coco": BoxRule(coco_figures, False, COCO_MOST_DETECTIONS),
    "voc": BoxRule(partial(voc_figures, eleven_points=False), True, recall_points=0),
    "voc07": BoxRule(partial(voc_figures, eleven_points=True), True, recall_points=11),
}
METRICS = tuple(RULES)


@dataclass(frozen=True)
class BoxScore:
    """The figures are None for a class with no true box."""

    name: str
    boxes: int
    ap: float | None
    ap50: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    mean_iou: float | None
    threshold: float | None


@dataclass(frozen=True)
class Outcomes:
    """What became of each box, as flags in the order of `detections` and `truths`.

    `hit`: it matches a true box. `counted`: it is not on an ignored one, nor a second label for an object. `kept`:
    counted, and at or above its class's threshold. `missed`: the true box counts, and no kept detection of its
    class matches it. `ignored`: it doesn't count, and a detection on it is `excused`.

    `pairs` are all that overlap. Of those, `hits` match for average precision, and `standing` with one label each.
    """

    detections: Boxes
    hit: np.ndarray
    counted: np.ndarray
    kept: np.ndarray
    truths: Boxes
    missed: np.ndarray
    ignored: np.ndarray
    excused: np.ndarray
    pairs: Overlaps
    hits: Overlaps
    standing: Overlaps
    recall_points: int


def score_detection(
    truths: Boxes,
    detections: Boxes,
    classes: Sequence[str],
    metric: str = "coco",
    thresholds: np.ndarray | None = None,
    complete: Boxes | None = None,
    class_ious: np.ndarray | None = None,
    rules: Mapping[str, BoxRule] = RULES,
) -> Scores:
    """Precision, recall, F1 and confusion are at each class's threshold: by default the one with the best F1 here.

    So that they describe what `predict` gives, they are of `complete`, which no limit on the number of boxes has cut,
    and with `class_ious` (see `cross_class_ious`) of one label for each object. Average precision is of `detections`.
    Every box on an object of another class is a confusion, even if that object has a right box too. The `details` are
    the `Outcomes`.
    """
    size, rule = len(classes), rules[metric]
    figures, ignored = rule.figures(truths, detections, size), truths.crowd | truths.difficult & rule.ignores_difficult
    totals = np.bincount(truths.labels[~ignored], minlength=size)

    detections = detections if complete is None else complete
    pairs = find_overlaps(detections, truths)
    same_class = detections.labels[pairs.detection] == truths.labels[pairs.truth]
    counting, close = ~ignored[pairs.truth], pairs.iou >= MATCHING_IOU
    fitting = pairs.where(same_class & counting & close)
    hits = match_greedily(fitting, detections.scores)
    on_ignored = same_class & ~counting & np.where(truths.crowd[pairs.truth], pairs.inside >= MATCHING_IOU, close)
    excused = _marked(pairs.detection[on_ignored], len(detections))
    standing, is_hit = hits, _marked(hits.detection, len(detections))
    counted = is_hit | ~excused
    if thresholds is None:
        thresholds = best_thresholds(detections[counted], is_hit[counted], totals)
        if class_ious is not None:
            thresholds = for_one_label(thresholds, detections, fitting, excused, totals, class_ious)
        thresholds = with_margin(thresholds, detections)
    if class_ious is not None:
        suppressed = suppressed_across_classes(detections, thresholds, class_ious)
        standing = match_greedily(fitting.where(~suppressed[fitting.detection]), detections.scores)
        is_hit = _marked(standing.detection, len(detections))
        counted = (is_hit | ~excused) & ~suppressed
    kept = counted & (detections.scores >= thresholds[detections.labels])

    right = standing.where(kept[standing.detection])
    confusion, matched = _confusion(
        truths, detections, pairs.where(counting & close & kept[pairs.detection]), right, size
    )
    predicted, correct = np.bincount(detections.labels[kept], minlength=size), confusion.diagonal()[:size]
    confusion[size, :size] = predicted - confusion[:size, :size].sum(axis=0)
    confusion[:size, size] = totals - np.bincount(truths.labels[matched], minlength=size)

    # A true box that no detection hits still gets the best that is left for it.
    loose = match_greedily(pairs.where(same_class & counting & _free(pairs, hits)))
    ious = sum(np.bincount(truths.labels[found.truth], found.iou, size) for found in (hits, loose))
    boxes = np.where(totals > 0, totals, np.nan)
    figures |= {
        "precision": np.where(totals > 0, correct / np.maximum(predicted, 1), np.nan),
        "recall": correct / boxes,
        "f1": 2 * correct / (boxes + predicted),
        "mean_iou": ious / boxes,
    }
    metrics = {name: _mean(values) for name, values in figures.items()}
    metrics["mean_iou"] = float(np.sum(ious) / totals.sum()) if totals.any() else None
    columns = [*(figures[name] for name in ("map", "map50", "precision", "recall", "f1", "mean_iou")), thresholds]
    per_class = [
        BoxScore(name, int(totals[label]), *(float(column[label]) if totals[label] else None for column in columns))
        for label, name in enumerate(classes)
    ]
    missed = ~ignored & ~_marked(right.truth, len(truths))
    outcomes = Outcomes(
        detections, is_hit, counted, kept, truths, missed, ignored, excused, pairs, hits, standing, rule.recall_points
    )
    return Scores(metrics, per_class, confusion, thresholds, metric, details=outcomes)


def _confusion(
    truths: Boxes, detections: Boxes, pairs: Overlaps, right: Overlaps, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """From the `pairs` of kept boxes on true ones: the matrix between classes, and the true boxes that got one."""
    other_class = detections.labels[pairs.detection] != truths.labels[pairs.truth]
    mistaken = match_greedily(pairs.where(other_class & _free(pairs, right)), detections.scores)
    # A box that is left lies on an object that has one already. On its own class, that is a false alarm.
    left = pairs.where(~np.isin(pairs.detection, np.hstack([right.detection, mistaken.detection])))
    left = left.where(np.argsort(-left.iou, kind="stable"))
    left = left.where(np.unique(left.detection, return_index=True)[1])
    further = left.where(detections.labels[left.detection] != truths.labels[left.truth])
    confusion = np.zeros((size + 1, size + 1), int)
    for found in (right, mistaken, further):
        np.add.at(confusion, (truths.labels[found.truth], detections.labels[found.detection]), 1)
    return confusion, np.hstack([right.truth, mistaken.truth])


def _marked(rows: np.ndarray, total: int) -> np.ndarray:
    return np.bincount(rows, minlength=total) > 0


def _free(pairs: Overlaps, taken: Overlaps) -> np.ndarray:
    return ~np.isin(pairs.detection, taken.detection) & ~np.isin(pairs.truth, taken.truth)


def _mean(values: np.ndarray) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
