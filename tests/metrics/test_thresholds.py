import numpy as np
import pytest

from mmx.data import Box, Sample
from mmx.metrics.boxes import USUAL_THRESHOLD
from mmx.metrics.detection import score_detection
from mmx.ops.boxes import Boxes
from mmx.ops.nms import cross_class_ious


def scored(objects, found, class_ious, thresholds=None):
    """`objects` has each image's true class, and `found` its (score, class) pairs on that object."""
    truths = Boxes.labelled([Sample("", "", boxes=[Box(label, 0, 0, 10, 10)]) for label in objects], "abc")
    boxes = [Boxes(np.array([[0, 0, 10, 10, *pair] for pair in own], float), "abc") for own in found]
    return score_detection(truths, Boxes.joined(boxes, "abc"), "abc", "voc", thresholds, None, class_ious)


def test_second_labels_that_predict_drops_dont_raise_a_threshold():
    objects, found = [0] * 8 + [1, 1], [[(0.9, 0), (0.5, 1)]] * 8 + [[(0.8, 1)], [(0.3, 1)]]
    assert scored(objects, found, None).thresholds[1] == pytest.approx(0.65)
    scores = scored(objects, found, cross_class_ious(3, []))
    assert scores.thresholds[1] == pytest.approx(0.294) and scores.metrics["f1"] == 1


def test_rounded_scores_pass_as_the_exact_ones_did():
    exact, rounded = ([[(0.9 + error, 0)], [(0.6 + error, 0), (0.2 + error, 0)]] for error in (0, -1e-3))
    chosen = scored([0, 0], exact, None).thresholds
    assert chosen == pytest.approx([0.4, USUAL_THRESHOLD, USUAL_THRESHOLD])
    assert scored([0, 0], rounded, None, chosen).metrics["recall"] == 1


def test_a_threshold_stays_near_the_last_of_predictions_that_were_cut():
    found = [[(score, 0)] for score in (0.95, 0.8, 0.55)]
    assert 0.5 < scored([0, 0, 0], found, None).thresholds[0] < 0.55


def test_they_are_never_worse_than_those_for_raw_boxes():
    rng, class_ious, gains = np.random.default_rng(0), cross_class_ious(3, []), []
    for _ in range(20):
        objects = rng.integers(3, size=30).tolist()
        found = [[(0.7 * rng.random() + 0.2 * (label == own), label) for label in range(3)] for own in objects]
        raw = scored(objects, found, class_ious, scored(objects, found, None).thresholds)
        gains.append(scored(objects, found, class_ious).metrics["f1"] - raw.metrics["f1"])
    assert min(gains) >= -1e-9 and np.mean(gains) > 0.01
