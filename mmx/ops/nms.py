"""From a detector's scored boxes to its predictions: non-maximum suppression, and one label for each object."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mmx.openmmlab.opencv import cv2
from mmx.ops.boxes import Boxes
from mmx.ops.geometry import overlapping, sides
from mmx.utils.errors import MmxError

# The keys of `test_cfg` that bound how many boxes mAP is computed from.
LIMITS = ("nms_pre", "max_per_img")
PLAIN_NMS_KEYS = ("type", "iou_threshold", "class_agnostic", "split_thr")
# Where the threshold is yet to be chosen, a crowded image's boxes are sought down to this score.
LEAST_THRESHOLD = 0.01
SAME_OBJECT_IOU = 0.5
# The key in a detector's `Metadata.extra` for the pairs of classes whose boxes may lie on each other, or else for all.
OVERLAPPING, EVERY_PAIR = "overlapping_classes", "all"
# Without the training labels, only boxes that nearly coincide show one object: a vest is smaller than its wearer.
_COINCIDING_IOU = 0.8
# Classes overlap if this share of the rarer one's boxes do. Fewer are chance, or mistakes in the labels.
_OVERLAPPING_SHARE, _OVERLAPPING_IOU = 0.03, 0.4
_MANY_BOXES = 20
# So many boxes are compared all with all: by OpenCV, and by another geometry.
_NMS_BLOCK, _GEOMETRY_BLOCK = 2048, 48
# And across classes, where a detector's usual 300 in an image need no halving.
_CLASSES_BLOCK = 400

# From two lists of rows to the positions in each of the pairs that overlap too much.
_Clashes = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def selection_of(head: Any, user: str) -> dict[str, Any]:
    """The settings for `select` from a head's `test_cfg`. `user` names what needs them, for messages."""
    settings = getattr(head, "test_cfg", None) or {}
    options = settings.get("nms") or {}
    if options.get("type", "nms") != "nms":
        raise MmxError(f"{user} has plain NMS only. Set model.test_cfg.nms.type to 'nms'.")
    if others := options.keys() - PLAIN_NMS_KEYS:
        raise MmxError(f"{user} has plain NMS only. Leave out model.test_cfg.nms.{min(others)}.")
    agnostic = bool(options.get("class_agnostic"))
    return {
        "score_thr": settings.get("score_thr", 0.0),
        "min_bbox_size": settings.get("min_bbox_size", -1),
        "iou_threshold": options.get("iou_threshold") if agnostic or getattr(head, "needs_nms", True) else None,
        "class_agnostic": agnostic,
        # -1 is MMDetection's way to say that there is no limit.
        **{key: max(settings.get(key, 0), 0) or sys.maxsize for key in LIMITS},
    }


def select(boxes: np.ndarray, scores: np.ndarray, settings: Mapping[str, Any], least_score: float | None) -> np.ndarray:
    """From boxes (anchors, 4) and scores (anchors, classes) to rows of corners, score and label, as `test_cfg` says.

    With `least_score`, these are all the boxes from there up, past any `LIMITS` that `settings` doesn't fix.
    """
    anchor, label, groups, most = _candidates(boxes, scores, settings, least_score)
    table = np.column_stack([boxes[anchor], scores[anchor, label], label])
    if settings["iou_threshold"] is not None:
        table = table[nms(table[:, :4], groups, settings["iou_threshold"], most)]
    return table[:most]


def select_by_geometry(
    anchors: Boxes, scores: np.ndarray, settings: Mapping[str, Any], least_score: float | None
) -> Boxes:
    """As `select`, for boxes of any geometry. `anchors` has one for each row of `scores`, and lends its columns."""
    anchor, label, groups, most = _candidates(anchors.corners, scores, settings, least_score)
    boxes = replace(anchors[anchor], table=np.column_stack([anchors.corners[anchor], scores[anchor, label], label]))
    if settings["iou_threshold"] is not None:
        boxes = boxes[nms_by_geometry(boxes, groups, settings["iou_threshold"], most)]
    return boxes[:most]


def _candidates(
    boxes: np.ndarray, scores: np.ndarray, settings: Mapping[str, Any], least_score: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """By falling score, their anchors, labels and groups for NMS; and how many may stay after that."""
    before, after = (
        settings[key] if least_score is None or key in settings.get("fixed", ()) else sys.maxsize for key in LIMITS
    )
    # A box can suppress only lower-scoring ones, so leaving those out first changes none of the others.
    found = np.flatnonzero((scores > settings["score_thr"]) & (scores >= (least_score or 0)))
    found = found[(np.minimum(*sides(boxes).T) > settings["min_bbox_size"])[found // scores.shape[1]]]
    candidates = scores.ravel()[found]
    if before < len(found):
        found = found[candidates >= np.partition(candidates, -before)[-before]]
    anchor, label = np.divmod(found[np.argsort(-scores.ravel()[found], kind="stable")[:before]], scores.shape[1])
    return anchor, label, np.zeros_like(label) if settings.get("class_agnostic") else label, after


def nms(corners: np.ndarray, groups: np.ndarray, iou: float, enough: int = sys.maxsize) -> np.ndarray:
    """The rows that no kept, earlier row of their group overlaps by more than `iou`. It may stop at `enough`."""

    def clashes(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, b, overlap = overlapping(corners[first], corners[second], groups[first], groups[second], iou)
        return a[overlap > iou], b[overlap > iou]

    def few(rows: np.ndarray) -> np.ndarray:
        rectangles = np.hstack([corners[rows, :2], sides(corners[rows])]).astype(float)
        stays = np.zeros(len(rows), bool)
        for group in np.unique(groups[rows]):
            own = np.flatnonzero(groups[rows] == group)
            stays[own[cv2.dnn.NMSBoxes(rectangles[own], np.arange(len(own), 0.0, -1), 0, iou)]] = True  # type: ignore[arg-type]
        return rows[stays]

    return _in_halves(np.arange(len(corners)), clashes, few, _NMS_BLOCK, enough)


def nms_by_geometry(boxes: Boxes, groups: np.ndarray, iou: float, enough: int = sys.maxsize) -> np.ndarray:
    """As `nms`, by the boxes' own geometry."""

    def clashes(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, b, overlap = boxes.geometry.overlapping(boxes[first], boxes[second], groups[first], groups[second], iou)
        return a[overlap > iou], b[overlap > iou]

    def few(rows: np.ndarray) -> np.ndarray:
        return rows[~_suppressed(*clashes(rows, rows), len(rows))]

    return _in_halves(np.arange(len(boxes)), clashes, few, _GEOMETRY_BLOCK, enough)


def _in_halves(
    rows: np.ndarray, clashes: _Clashes, few: Callable[[np.ndarray], np.ndarray], block: int, enough: int
) -> np.ndarray:
    """What the first half keeps removes most of the second, so most pairs are never compared."""
    if len(rows) <= block:
        return few(rows)
    first, second = np.split(rows, [len(rows) // 2])
    if len(kept := _in_halves(first, clashes, few, block, enough)) >= enough:
        return kept
    rest = np.delete(second, clashes(second, kept)[0])
    return np.append(kept, _in_halves(rest, clashes, few, block, enough - len(kept)))


def _suppressed(first: np.ndarray, second: np.ndarray, number: int) -> np.ndarray:
    """Which of `number` rows are the later one of a pair whose earlier one stays."""
    suppressed, ordered = [False] * number, first < second
    for higher, lower in sorted(zip(first[ordered].tolist(), second[ordered].tolist(), strict=True)):
        suppressed[lower] |= not suppressed[higher]
    return np.array(suppressed, bool)


def may_be_cut(raw: np.ndarray, least_score: float) -> bool:
    """Whether `LIMITS` may have kept boxes from `least_score` up out of this table."""
    passing = int(np.sum(raw[:, 4] >= least_score))
    # A stock head's `nms_pre` is for each level, so low-scoring boxes of one level don't show that another is whole.
    return passing > 0 and (passing == len(raw) or passing >= _MANY_BOXES)


def overlapping_classes(truths: Boxes) -> list[list[int]]:
    """The pairs of classes whose true boxes lie on each other, as a person's and a vest's do."""
    labels = truths.labels
    first, second, iou = truths.geometry.overlapping(truths, truths, truths.image, truths.image)
    close = (iou >= _OVERLAPPING_IOU) & (labels[first] != labels[second])
    lying_on = set(zip(first[close].tolist(), labels[second[close]].tolist(), strict=True))
    counts, totals = Counter((int(labels[row]), other) for row, other in lying_on), np.bincount(labels)
    pairs = {tuple(sorted(pair)) for pair, number in counts.items() if number >= _OVERLAPPING_SHARE * totals[pair[0]]}
    return sorted(map(list, pairs))


def cross_class_ious(classes: int, overlapping_pairs: Sequence[Sequence[int]] | str | None) -> np.ndarray:
    """(classes, classes): the IoU from which boxes of two classes are one object. None is for unknown labels."""
    if isinstance(overlapping_pairs, str):
        return np.full((classes, classes), np.inf)
    ious = np.full((classes, classes), _COINCIDING_IOU if overlapping_pairs is None else SAME_OBJECT_IOU)
    np.fill_diagonal(ious, np.inf)
    for first, second in overlapping_pairs or ():
        ious[first, second] = ious[second, first] = np.inf
    return ious


def suppressed_across_classes(boxes: Boxes, thresholds: np.ndarray, class_ious: np.ndarray) -> np.ndarray:
    """Which boxes show an object that a higher-scoring box, over its threshold, has given another class."""
    order = np.argsort(-boxes.scores, kind="stable")
    boxes, least_iou = boxes[order], max(class_ious.min(initial=np.inf), SAME_OBJECT_IOU)
    labels, images = boxes.labels, boxes.extra.get("image", np.zeros(len(order), int)).astype(int)

    def clashes(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, b, iou = boxes.geometry.overlapping(boxes[first], boxes[second], images[first], images[second], least_iou)
        same_object = iou >= class_ious[labels[first[a]], labels[second[b]]]
        return a[same_object], b[same_object]

    def few(rows: np.ndarray) -> np.ndarray:
        return rows[~_suppressed(*clashes(rows, rows), len(rows))]

    is_open, suppressed = np.isfinite(class_ious).any(axis=0)[labels], np.zeros(len(order), bool)
    passing = np.flatnonzero(is_open & (boxes.scores >= thresholds[labels]))
    by_image = passing[np.argsort(images[passing], kind="stable")]
    ends = np.bincount(images[passing]).cumsum()
    starts = np.append(0, ends[:-1])
    for image in np.flatnonzero(ends - starts > _CLASSES_BLOCK):
        rows = by_image[starts[image] : ends[image]]
        suppressed[np.setdiff1d(rows, _in_halves(rows, clashes, few, _CLASSES_BLOCK, sys.maxsize))] = True
        is_open[rows] = False
    # The other images all at once, with the boxes under their thresholds.
    passing, rest = passing[~suppressed[passing]], np.flatnonzero(is_open)
    higher, lower = clashes(passing, rest)
    return (suppressed | _suppressed(passing[higher], rest[lower], len(order)))[np.argsort(order)]


def one_label_each(boxes: Boxes, thresholds: np.ndarray, class_ious: np.ndarray) -> Boxes:
    """The boxes that pass their class's threshold, with only the top-scoring class for each object."""
    boxes = boxes.above(thresholds)
    if len(np.unique(boxes.labels)) < 2:
        return boxes
    return boxes[~suppressed_across_classes(boxes, thresholds, class_ious)]
