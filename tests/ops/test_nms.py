import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms, box_iou

import mmx
from mmx.config.fitting import fit_to_classes
from mmx.config.loading import load_config
from mmx.data import Box, Sample
from mmx.inference.pipeline import infer_samples
from mmx.metrics.detection import score_detection
from mmx.ops.boxes import Boxes, BoxGeometry
from mmx.ops.geometry import overlapping
from mmx.ops.nms import cross_class_ious, one_label_each, overlapping_classes, select, suppressed_across_classes
from mmx.ops.tiling import Tiles
from mmx.utils.nested import dicts_in
from shapes import write_shapes
from support import cli, cli_json, mistake, write

SETTINGS = {"score_thr": 0.001, "nms_pre": 1000, "min_bbox_size": 0, "iou_threshold": 0.5, "max_per_img": 100}


def of_one_image(rows, classes):
    return Boxes.joined([Boxes(np.array(rows), classes)], classes)


def random_boxes(rng, number):
    corners = rng.uniform(-50, 200, (number, 2))
    return np.hstack([corners, corners + rng.lognormal(2.5, 1, (number, 2))])


@given(st.integers(0, 10**6), st.integers(0, 60), st.integers(0, 60))
def test_the_grid_finds_the_pairs_that_comparing_all_does(seed, ours, theirs):
    rng = np.random.default_rng(seed)
    first, second = random_boxes(rng, ours), random_boxes(rng, theirs)
    groups = rng.integers(2, size=ours), rng.integers(2, size=theirs)
    expected = box_iou(torch.tensor(first), torch.tensor(second)).numpy() * (groups[0][:, None] == groups[1])
    *rows, iou = overlapping(first, second, *groups)
    np.testing.assert_array_equal(rows, expected.nonzero())
    np.testing.assert_allclose(iou, expected[expected > 0])


@pytest.mark.parametrize("agnostic", [False, True])
def test_nms_in_blocks_equals_torchvisions(agnostic, monkeypatch):
    monkeypatch.setattr("mmx.ops.nms._NMS_BLOCK", 64)
    rng = np.random.default_rng(0)
    boxes, scores = random_boxes(rng, 400), rng.uniform(0.1, 1, (400, 2))
    place, label = np.nonzero(scores)
    kept = batched_nms(*map(torch.tensor, (boxes[place], scores.ravel(), label * (not agnostic))), 0.5)
    settings = {**SETTINGS, "class_agnostic": agnostic}
    np.testing.assert_array_equal(select(boxes, scores, settings, 0)[:, 4], scores.ravel()[kept])
    np.testing.assert_array_equal(select(boxes, scores, settings, None)[:, 4], scores.ravel()[kept[:100]])


def test_a_crowd_is_whole_at_the_threshold_and_cut_for_map():
    corners = np.mgrid[:50, :60].reshape(2, -1).T * 10.0
    boxes = np.hstack([corners, corners + 8])
    raw, complete = (
        of_one_image(select(boxes, np.full((3000, 1), 0.9), SETTINGS, least), "a") for least in (None, 0.5)
    )
    truths = Boxes.labelled([Sample("", "", boxes=[Box(0, *box) for box in boxes])], "a")
    metrics = score_detection(truths, raw, "a", complete=complete).metrics
    assert (metrics["recall"], metrics["precision"], metrics["mar100"]) == pytest.approx((1, 1, 100 / 3000))


def test_an_object_has_one_label_but_a_person_keeps_the_vest():
    person, vest, car, truck = range(4)
    labelled = [Box(person, 0, 0, 10, 20), Box(vest, 0, 4, 10, 18), Box(car, 50, 0, 90, 20), Box(truck, 0, 50, 9, 70)]
    mislabelled = Sample("", "", boxes=[Box(car, 0, 0, 9, 9), Box(truck, 0, 0, 9, 9)])
    pairs = overlapping_classes(Boxes.labelled([Sample("", "", boxes=labelled)] * 50 + [mislabelled], "pvct"))
    assert pairs == [[person, vest]]
    rows = [
        [0, 0, 10, 20, 0.9, person],
        [0, 4, 10, 18, 0.8, vest],
        [50, 0, 90, 20, 0.4, car],
        [51, 0, 90, 20, 0.6, truck],
    ]
    found = Boxes(np.array(rows), "pvct")
    for known in (pairs, None):
        assert one_label_each(found, np.zeros(4), cross_class_ious(4, known)).labels.tolist() == [person, vest, truck]
    # A class under its threshold takes no object away from another.
    assert one_label_each(found, np.array([0, 0, 0, 0.7]), cross_class_ious(4, pairs)).labels[-1] == car


@pytest.mark.parametrize("known", [None, [], [[0, 1]], [[0, 1], [0, 2]], "all"])
@pytest.mark.parametrize("block", [8, 60, 400])
def test_suppression_across_classes_equals_a_plain_loop(known, block, monkeypatch):
    monkeypatch.setattr("mmx.ops.nms._CLASSES_BLOCK", block)
    rng, thresholds, ious = np.random.default_rng(0), np.array([0.1, 0.3, 0.6]), cross_class_ious(3, known)
    corners = np.tile(rng.uniform(0, 15, (300, 2)), 2) + np.array([0, 0, 30, 30])
    scores, labels, images = rng.random(300).round(2), rng.integers(3, size=300), rng.choice([0, 2, 2, 2, 3], 300)
    overlaps, standing = box_iou(*[torch.tensor(corners)] * 2).numpy() * (images[:, None] == images), []
    expected = np.zeros(300, bool)
    for row in np.argsort(-scores, kind="stable"):
        expected[row] = any(overlaps[standing, row] >= ious[labels[standing], labels[row]])
        standing += [row] * bool(not expected[row] and scores[row] >= thresholds[labels[row]])
    boxes = Boxes(np.column_stack([corners, scores, labels]), "abc", extra={"image": images})
    np.testing.assert_array_equal(suppressed_across_classes(boxes, thresholds, ious), expected)
    assert expected.any() == (known != "all") and not len(suppressed_across_classes(boxes[:0], thresholds, ious))


@pytest.mark.parametrize("known", [None, [], "all"])
def test_the_pairs_grow_with_the_boxes_when_every_class_passes(known):
    pairs, rng = [], np.random.default_rng(0)

    class Counting(BoxGeometry):
        def overlapping(self, first, second, *rest):
            pairs.append(len(first) * len(second))
            return super().overlapping(first, second, *rest)

    corners = np.tile(rng.uniform(0, 100, (100, 2)), (80, 2)) + np.array([0, 0, 60, 60])
    table = np.column_stack([corners, rng.random(8000), np.arange(80).repeat(100)])
    one_label_each(Boxes(table, "a" * 80, geometry=Counting()), np.zeros(80), cross_class_ious(80, known))
    assert sum(pairs) < 100 * len(table)


def test_pieces_that_two_tiles_name_differently_are_one_object():
    pieces = [np.array([[40, 10, 100, 50, 0.9, 0]]), np.array([[0, 10, 60, 50, 0.6, 1]])]
    joined = Tiles((180, 100), 100, 0.2).join([Boxes(own, "ab") for own in pieces], ~np.eye(2, dtype=bool))
    assert joined.table.tolist() == [[40, 10, 140, 50, 0.9, 0]]


def test_a_second_label_is_a_confusion_unless_predict_drops_it():
    truths = Boxes.labelled([Sample("", "", boxes=[Box(0, 0, 0, 10, 10)])], "ab")
    found = of_one_image([[0, 0, 10, 10, 0.6, 0], [0, 0, 10, 9, 0.9, 1], [0, 1, 10, 10, 0.5, 0]], "ab")
    both, one = (
        score_detection(truths, found, "ab", "coco", np.zeros(2), None, r) for r in (None, cross_class_ious(2, []))
    )
    assert both.confusion.tolist() == [[1, 1, 0], [0, 0, 0], [1, 0, 0]]
    assert one.confusion.tolist() == [[0, 1, 0], [0, 0, 0], [0, 0, 0]]
    assert both.metrics["map"] == one.metrics["map"] == 1


def test_test_describes_what_predict_gives_past_the_limits(trained_detector, shapes, tmp_path):
    run, conf = trained_detector.run, 0.002
    done = mmx.predict(run, shapes / "images/val", out=tmp_path, format="json", conf=conf)
    evaluated = mmx.eval(shapes, done.results, split="val", conf=conf)
    tested = mmx.test(run, split="val", conf=conf)
    assert tested.scores.confusion.tolist() == evaluated.scores.confusion.tolist()
    assert tested.metrics["map"] == mmx.test(run, split="val").metrics["map"]
    model = mmx.load(run)
    assert model.metadata.extra["overlapping_classes"] == []
    model.runtime.network.model.bbox_head.test_cfg.update(nms_pre=1, max_per_img=1)
    assert sum(len(result.detections) for result in model.predict(shapes / "images/val", conf)) == done.boxes > 8
    (output,) = infer_samples(model, [Sample(str(shapes / "images/val/1.png"), "")], np.full(2, conf))
    assert output.value.for_ap.sum() == 1 < output.value.for_counts.sum()


def test_a_limit_that_is_asked_for_holds(trained_detector, shapes):
    options = "--conf", 0, "--cfg-options", "model.test_cfg.max_per_img=1"
    (result,) = cli_json("predict", trained_detector.run, shapes / "images/val/1.png", *options)["results"]
    assert len(result["detections"]) == 1


def test_unknown_keys_are_refused(trained_detector, shapes):
    assert "no key 'banana'" in mistake("test", trained_detector.run, "--cfg-options", "model.test_cfg.nms.banana=True")
    stock = "train", "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py", "--data", shapes, "--weights", "none"
    assert "max_per_img" in mistake(*stock, "--cfg-options", "model.test_cfg.max_per_image=5")


def test_steady_follows_an_iterator_of_frames(trained_detector, shapes):
    model, frames = (
        mmx.load(trained_detector.run),
        [mmx.data.read_image(shapes / f"images/val/{i}.png") for i in (1, 0)],
    )
    first, second = model.stream(iter(frames), 0.3, postprocess="steady")
    assert first.detections and second.detections == first.detections
    assert model.predict(frames, 0.3, postprocess="steady")[1].detections != first.detections


def test_backgrounds_are_scored_by_their_false_alarms(trained_detector, tmp_path):
    data = write_shapes(tmp_path / "empty", {"test": 4}, negatives=4)
    write(tmp_path / "found/0.txt", "0 .5 .5 .2 .2 .9\n1 .2 .2 .1 .1 .8\n1 .7 .7 .1 .1 .1")
    command = "eval", "--data", data, "--predictions", tmp_path / "found"
    found = cli_json(*command)["backgrounds"]
    assert [found[key] for key in ("images", "false_alarms", "per_image", "share")] == [4, 2, 0.5, 0.25]
    assert "2 false alarms on 4 background images" in cli(*command).stdout
    tested = mmx.test(trained_detector.run, data=data, conf=0.002, show_dir=tmp_path / "shown")
    assert tested.backgrounds.false_alarms == mmx.predict(trained_detector.run, data / "images", conf=0.002).boxes
    assert str(tested.backgrounds) in tested.report.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "retinanet/retinanet_r18_fpn_1x_coco.py",
        "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
        "conditional_detr/conditional-detr_r50_8xb2-50e_coco.py",
    ],
    ids=lambda name: name.partition("/")[0],
)
def test_stock_heads_give_every_box(name, capsys):
    from mmx.engine.building import build_model
    from mmx.tasks.detection.limits import detect, every_box

    settings = load_config(f"mmdet::{name}")[1]
    fit_to_classes(settings, 2)
    for _, part in dicts_in(settings["model"]["test_cfg"]):
        part.update({key: value for key, value in (("max_per_img", 5), ("score_thr", 0)) if key in part})
    torch.manual_seed(0)
    model, images = build_model(settings).eval(), [torch.rand(3, 96, 96)]
    with torch.no_grad():
        (table,), (raw,) = every_box(model, images, 0), detect(model, images)
    assert len(table) > 5 >= len(raw.pred_instances)
    assert ("300 queries" in capsys.readouterr().err) == ("detr" in name)
