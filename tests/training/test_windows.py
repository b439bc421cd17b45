"""Training on large images, in windows."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import mmx
from mmx.config.sizing import fitting_tile
from mmx.data import Box, Sample
from mmx.data.opening import open_dataset
from mmx.datatools import preview
from mmx.engine.budget import Budget
from mmx.engine.sampler import Draw
from mmx.engine.workers import Loader
from mmx.interfaces.task import task_named
from mmx.metrics.scores import Scoring
from mmx.ops.boxes import Boxes
from mmx.ops.windows import Scene
from mmx.preprocess import Preprocess
from mmx.tasks.detection.dataset import BoxedImages
from mmx.tasks.detection.painting import side_by_side
from mmx.training.choosing import Chooser
from mmx.training.planning import Plan
from stopping import assert_same, stop_at
from support import mistake, save, scene, write

SIZE = 400, 300


def scene_of(size, boxes, side=64, path=""):
    sample = Sample(str(path), "scene", boxes=[Box(0, *box) for box in boxes], size=size, digest=str(path))
    return Scene(sample, side, 0.2, task_named("detection").box_in_window)


def draw_scene(key):
    rng, image = np.random.default_rng(list(key.encode())), scene(key, *SIZE).point(lambda value: value // 3)
    boxes = []
    for cell in rng.permutation(48)[:9]:
        side = rng.integers(14, 22)
        x, y = np.multiply((cell % 8, cell // 8), 50) + rng.integers(50 - side, size=2)
        ImageDraw.Draw(image).rectangle([x, y, x + side - 1, y + side - 1], "yellow")
        boxes.append((x, y, x + side, y + side))
    return image, boxes


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "scenes"
    write(root / "classes.txt", "square")
    for split, number in (("train", 3), ("val", 2)):
        for index in range(number):
            image, boxes = draw_scene(f"{split}{index}")
            save(image, root / "images" / split / f"{index}.png")
            rows = [np.divide([(a + c) / 2, (b + d) / 2, c - a, d - b], SIZE * 2) for a, b, c, d in boxes]
            write(root / "labels" / split / f"{index}.txt", "\n".join(f"0 {' '.join(map(str, row))}" for row in rows))
    return root


def test_each_draw_is_another_window_whose_boxes_lie_on_its_objects(tmp_path):
    image, boxes = draw_scene("one")
    windows = scene_of(SIZE, boxes, path=save(image, tmp_path / "scene.png")).training_windows()
    spec = Preprocess(tile=64, resize=64, stride=32, fit="contain")
    images, seen = BoxedImages(windows, ["square"], spec, [{"type": "RandomFlip", "prob": 0.0}]), set()
    for seed in range(20):
        batch = images.__getitems__([Draw(0, seed)])
        seen.add(batch["inputs"][0].numpy().tobytes())
        for x1, y1, x2, y2 in batch["data_samples"][0].gt_instances.bboxes.round().int().tolist():
            assert batch["inputs"][0][:2, y1:y2, x1:x2].min() == 1
    assert len(seen) > 15


@given(st.integers(40, 900), st.integers(40, 900), st.floats(0, 1), st.floats(0, 1), st.integers(4, 300))
def test_every_object_is_in_a_training_window_and_empty_ones_are_few(width, height, across, down, side):
    x, y = across * (width - 4), down * (height - 4)
    windows = scene_of((width, height), [(x, y, min(x + side, width), min(y + side, height))]).training_windows()
    full = sum(bool(window.boxes) for window in windows)
    assert full >= max(len(windows) - full, 1)
    assert all(0 <= min(box[1:5]) <= max(box[1:5]) <= 64 for window in windows for box in window.boxes)


@pytest.mark.parametrize(
    ("size", "side", "tile"),
    [((4000, 3000), 20, 320), ((8000, 6000), 48, 640), ((4000, 3000), 200, None), (SIZE, 2, None)],
)
def test_only_tiny_objects_in_large_images_call_for_tiles(size, side, tile):
    assert fitting_tile([Sample("", "", boxes=[Box(0, 0, 0, side, side)], size=size)]) == tile


def test_the_limit_on_boxes_follows_the_fullest_tile(detector, scenes):
    def limit(**options):
        plan = Plan.of(detector, {"cfg_options": {"model.test_cfg.max_per_img": 1}, **options})
        plan.fit_to(open_dataset(scenes))
        return plan.settings["model"]["test_cfg"]["max_per_img"]

    assert 1 < limit(tile=64) <= 8 and limit() == 18


def test_each_image_is_cut_once_for_all_recipes_and_steps(scenes, monkeypatch):
    cut, usual = [], Scene.all_windows
    monkeypatch.setattr(Scene, "all_windows", lambda scene: cut.append(scene.sample.path) or usual(scene))
    chooser = Chooser({"data": scenes, "tile": 64, "time": "0.001s"})
    plan = chooser.choose("cpu", 0).plan
    plan.fit_settings(chooser.dataset, "cpu")
    assert {window.size for window in plan.in_windows(chooser.dataset).splits["val"]} == {(64, 64)}
    assert len(cut) == len(set(cut)) == 5
    plan.settings["preprocess"]["tile"] = 96
    assert {window.size for window in plan.in_windows(chooser.dataset).splits["train"]} == {(96, 96)}


def test_a_preview_shows_windows(detector, scenes, monkeypatch):
    shown, usual = [], preview._tile
    monkeypatch.setattr(preview, "_tile", lambda seen, *more: shown.append(seen) or usual(seen, *more))
    mmx.preview_data(detector, data=scenes, split="val", count=8, imgsz=64, cfg_options={"preprocess.tile": 64})
    # A whole scene has nine objects.
    assert 1 <= max(len(seen.boxes) for seen in shown) <= 4


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (("--tile", 8), "--tile is a tile's side, from 32 to 16384 pixels, not 8."),
        (("--tile", 20000), "--tile is a tile's side"),
        (("--cfg-options", "preprocess.overlap=0.9"), "preprocess.overlap is a share of the tile's side"),
        (("--cfg-options", "preprocess.overlap=None"), "preprocess.overlap is a share of the tile's side"),
    ],
)
def test_tiles_have_limits(option, message, detector, scenes):
    assert message in mistake("train", detector, "--data", scenes, *option)


@pytest.mark.slow
def test_a_spawned_worker_reads_the_decoded_scenes(tmp_path):
    image, boxes = draw_scene("one")
    windows = scene_of(SIZE, boxes, path=save(image, tmp_path / "scene.png")).training_windows()
    images = BoxedImages(windows, ["square"], Preprocess(tile=64, resize=64, stride=32, fit="contain"))
    (tmp_path / "scene.png").unlink()
    draws = [Draw(0, 0), Draw(1, 1)]
    (batch,) = Loader(images, "spawn", batch_sampler=[draws], collate_fn=dict, num_workers=1)
    assert torch.equal(batch["inputs"], images.__getitems__(draws)["inputs"]) and images.scenes.latest is None


def test_a_close_up_draws_its_own_outlines_in_place():
    diamond = [(150, 110), (190, 150), (150, 190), (110, 150)]
    sample = Sample("", "", boxes=[Box(0, 0, 0, 0, 0).around(diamond), Box(0, 0, 0, 20, 20)], size=SIZE)
    outcomes = task_named("rotated").score([sample], [Boxes(np.empty((0, 6)), ["a"])], ["a"], Scoring()).details
    drawn = np.array(side_by_side(outcomes, 0, (100, 100, 200, 200), Image.new("RGB", (200, 200)))).any(axis=2)
    # The middle of a side; a corner of the enclosing box; where the other box's tag would be pushed.
    assert drawn[140, 140] and not drawn[178:182, 178:182].any() and not drawn[:10, :10].any()


@pytest.mark.slow
def test_a_tiled_run_validates_tests_and_predicts_alike(detector, scenes):
    before = sorted(scenes.rglob("*"))
    trained = mmx.train(detector, data=scenes, tile=64, epochs=15, cfg_options={"train_cfg.val_interval": 15})
    assert json.loads(Path(trained.run, "config.json").read_text())["preprocess"]["tile"] == 64
    assert trained.images == 2 and trained.metrics["map50"] > 0.9 and sorted(scenes.rglob("*")) == before
    tested = mmx.test(trained.run, split="val", show_dir="report")
    assert tested.metrics["map"] == pytest.approx(trained.metrics["map"], abs=0.005)
    (found,) = mmx.load(trained.run).predict(scenes / "images/val/0.png")
    assert abs(len(found.detections) - 9) <= 1 and found.size == Image.open(scenes / "images/val/0.png").size
    assert "Too few training" not in str(trained)
    coarse = mmx.test(trained.run, split="val", tile=256, show_dir="coarse")
    assert coarse.metrics["map50"] < 0.5 and "<h2>Close-ups</h2>" in Path(coarse.report).read_text()


@pytest.mark.slow
def test_a_validation_on_some_tiles_counts_those(detector, scenes, monkeypatch):
    monkeypatch.setattr(Budget, "images_for", lambda self, share, costs, most: min(most, 5))
    trained = mmx.train(detector, data=scenes, tile=128, imgsz=64, epochs=1)
    assert trained.images == 5 and "Validation takes 5 of its 24 tiles" in str(trained)
    assert " on -" not in str(trained)


@pytest.mark.slow
def test_a_tiled_run_resumes_exactly_with_any_workers(detector, scenes):
    given = {"data": scenes, "tile": 96, "imgsz": 64, "epochs": 2}
    calm = mmx.train(detector, **given, cfg_options={"train_dataloader.num_workers": 1})
    run = stop_at(3, detector, **given)
    mmx.train(detector, resume=True)
    assert_same(calm.run, run.folder)
