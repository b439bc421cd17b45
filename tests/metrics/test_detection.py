from multiprocessing.pool import ThreadPool

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmx.data import Box, Sample
from mmx.metrics.detection import score_detection
from mmx.openmmlab import import_stack
from mmx.ops.boxes import Boxes


def score(true_boxes, rows, classes="ab", **options):
    """`rows` are (image, label, x1, y1, x2, y2, score)."""
    table = np.array(rows, float).reshape(-1, 7)
    detections = Boxes(table[:, [2, 3, 4, 5, 6, 1]], classes).with_columns(image=table[:, 0].astype(int))
    truths = Boxes.labelled([Sample("", "", boxes=each) for each in true_boxes], classes)
    return score_detection(truths, detections, classes, **options)


def test_a_case_worked_on_paper():
    truths = [[Box(0, 0, 0, 10, 10), Box(0, 20, 0, 30, 10), Box(0, 40, 0, 50, 10), Box(1, 60, 0, 70, 10)]]
    rows = [
        (0, 0, 0, 0, 10, 8, 0.9),  # Right, with IoU 0.8.
        (0, 0, 60, 0, 70, 10, 0.8),  # On the b.
        (0, 0, 20, 0, 30, 10, 0.7),  # Right, with IoU 1.
        (0, 0, 0, 0, 10, 10, 0.6),  # A repeat.
        (0, 0, 40, 0, 50, 3, 0.5),  # IoU 0.3.
        (0, 2, 90, 0, 99, 10, 0.9),
    ]
    scores = score(truths, rows, "abc")
    a, b, c = scores.per_class
    assert (a.threshold, a.precision, a.recall, a.f1, a.mean_iou) == pytest.approx((0.65, 2 / 3, 2 / 3, 2 / 3, 0.7))
    assert (b.precision, b.recall, b.ap) == (0, 0, 0)
    assert (c.boxes, c.ap, c.precision, c.threshold) == (0, None, None, None)
    assert scores.confusion.tolist() == [[2, 0, 0, 1], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 1, 0]]
    assert [scores.metrics[key] for key in ("recall", "mean_iou")] == pytest.approx([1 / 3, 2.1 / 4])
    assert scores.metrics["map_large"] is None
    assert score(truths, rows, "abc", thresholds=np.full(3, 0.85)).per_class[0].precision == 1


def test_crowds_and_difficult_boxes_are_neither_hits_nor_misses():
    truths = [[Box(0, 0, 0, 10, 10), Box(0, 20, 0, 90, 90, crowd=True), Box(0, 0, 50, 10, 60, difficult=True)]]
    rows = [(0, 0, 30, 10, 40, 20, 0.9), (0, 0, 0, 0, 10, 10, 0.5)]
    assert [score(truths, rows).metrics[key] for key in ("precision", "recall")] == [1, 0.5]
    assert [score(truths, rows, metric="voc").metrics[key] for key in ("precision", "recall")] == [1, 1]


@pytest.mark.parametrize("metric", ["coco", "voc", "voc07"])
def test_nothing_predicted_and_nothing_to_find(metric):
    assert score([[Box(0, 0, 0, 5, 5)]], [], metric=metric).metrics["map"] == 0
    assert set(score([[]], [(0, 0, 0, 0, 5, 5, 1)], metric=metric).metrics.values()) == {None}


def random_case(seed):
    rng = np.random.default_rng(seed)
    truths, rows = [], []
    for image in range(6):
        corners = np.cumsum(rng.uniform(8, 50, (rng.integers(1, 8), 2, 2)), axis=1).reshape(-1, 4)
        truths.append([Box(int(rng.integers(2)), *box, difficult=rng.random() < 0.2) for box in corners])
        for box in truths[-1] * 2:
            rows.append((image, box.label ^ (rng.random() < 0.2), *(box[1:5] + rng.uniform(-4, 4, 4)), rng.random()))
    return truths, rows


@given(st.integers(0, 10**6), st.sampled_from(["voc", "voc07"]))
def test_voc_agrees_with_mmdetection(seed, metric):
    import_stack()
    from mmdet.evaluation.functional import eval_map

    truths, rows = random_case(seed)
    found = [[np.array([r[2:] for r in rows if r[:2] == (i, c)]).reshape(-1, 5) for c in (0, 1)] for i in range(6)]
    annotations = [
        {
            f"{key}{suffix}": np.array([part(box) for box in each if box.difficult == bool(suffix)]).reshape(shape)
            for suffix in ("", "_ignore")
            for key, part, shape in (("bboxes", lambda box: box[1:5], (-1, 4)), ("labels", lambda box: box.label, -1))
        }
        for each in truths
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mmdet.evaluation.functional.mean_ap.Pool", ThreadPool)
        mode = "area" if metric == "voc" else "11points"
        details = eval_map(found, annotations, logger="silent", use_legacy_coordinate=True, eval_mode=mode)[1]
    for ours, theirs in zip(score(truths, rows, metric=metric).per_class, details, strict=True):
        # Its points 0.3, 0.6 and 0.7 come out a hair too high, so a recall of exactly that misses them.
        if ours.boxes and not (metric == "voc07" and ours.boxes % 5 == 0):
            assert ours.ap == pytest.approx(theirs["ap"], abs=1e-6)


@given(st.integers(0, 10**6))
def test_the_threshold_is_the_best_and_the_matrix_adds_up(seed):
    truths, rows = random_case(seed)
    best = score(truths, rows)
    assert best.confusion[:, :-1].sum() == best.details.kept.sum()
    assert best.confusion[:-1].sum() >= sum(map(len, truths)) == best.confusion.trace() + best.details.missed.sum()
    assert best.confusion.min() >= 0
    for threshold in (0.1, 0.4, 0.7):
        assert score(truths, rows, thresholds=np.full(2, threshold)).metrics["f1"] <= best.metrics["f1"] + 1e-12


def test_chunks_change_nothing(monkeypatch):
    expected = score(*random_case(0), metric="voc").per_class
    monkeypatch.setattr("mmx.ops.geometry._PAIRS_AT_ONCE", 3)
    assert score(*random_case(0), metric="voc").per_class == expected
