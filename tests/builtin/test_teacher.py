import json
import os
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import mmx
from mmx.api import Box, Draw, Preprocess, Sample, building
from mmx.runs.folder import Run
from mmx_teacher import precision, running
from mmx_teacher.classes import align
from mmx_teacher.datasets import TaughtBoxes
from mmx_teacher.features import FeatureTap
from mmx_teacher.losses import DistillationHook, _at_points
from mmx_teacher.outputs import Header, Output, Outputs, file_of
from mmx_teacher.targets import BoxTargets, ClassTargets
from shapes import write_shapes
from stopping import assert_same, stop_at
from support import cli, mistake, save, scene, snapshot, write, write_classes


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("data") / "photos", {"all": 12}) / "images"


@pytest.fixture(scope="module")
def patterns(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("patterns"), {"across": 8, "down": 8}, key="unlabelled")


def stored(run):
    return Outputs.read(json.loads((run / "config.json").read_text())["teacher"]["cached"])


def test_classes_are_aligned_by_name():
    assert align(["Traffic_Light", "dog", "car"], ["Car", "traffic light"]).tolist() == [1, -1, 0]
    assert align(["a", "A"], ["A", "a"]).tolist() == [1, 0]
    assert align(["Bus", "van", "tram"], ["big"], {"bus": "big", "van": "big", "tram": None}).tolist() == [0, 0, -1]


def test_the_teacher_adds_to_labels_and_never_overrules_them():
    targets = BoxTargets(np.array([1, -1]), ["cat", "dog"], [0.5, 0.5])
    found = np.array([[0, 0, 10, 10, 0.9, 0], [20, 0, 30, 10, 0.6, 0], [40, 0, 50, 10, 0.3, 0], [60, 0, 70, 9, 0.9, 1]])
    by_hand = Sample("", "", boxes=[Box(0, 1, 1, 10, 10)], size=(80, 40))
    missed = Box(1, 20, 0, 30, 10, difficult=True)
    assert targets.for_training(by_hand, found, False).boxes == [*by_hand.boxes, missed]

    labelled = targets.labelled(replace(by_hand, boxes=()), found)
    assert labelled.boxes == [Box(1, 0, 0, 10, 10), Box(1, 20, 0, 30, 10)]
    unsure, *regions = targets.for_training(labelled, found, True).boxes[2:]
    assert unsure == Box(1, 40, 0, 50, 10, difficult=True)
    # The teacher knows no cat, so no part of the image teaches that there is none.
    assert {(box.label, box.crowd) for box in regions} == {(0, True)}
    assert sum((box.x2 - box.x1) * (box.y2 - box.y1) for box in regions) == 80 * 40


def test_scores_of_merged_classes_add_up_and_other_classes_are_skipped():
    targets, sample = ClassTargets(np.array([1, 1, 0, -1]), ["a", "b"], []), Sample("", "")
    assert targets.labelled(sample, np.array([[0.3, 0.3, 0.4, 0]])).label == 1
    assert targets.labelled(sample, np.array([[0.1, 0.1, 0.2, 0.6]])) is None


def test_features_follow_their_pixels_through_augmentation(tmp_path):
    """The teacher's features are the image's colours, so the student's input must show them at their points."""
    samples, outputs = [], {}
    for index in range(4):
        image = scene(index, 192, 128)
        samples.append(Sample(str(save(image, tmp_path / f"{index}.png")), "", digest=str(index)))
        y, x = np.mgrid[8:128:16, 8:192:16].reshape(2, -1)
        cells = np.column_stack([x - 8, y - 8, x + 8, y + 8])
        outputs[str(index)] = Output(np.empty((0, 6)), np.asarray(image)[y, x] / 255, cells)
    pipeline = [{"type": "RandomLayout", "stretch": 1.5, "flip_vertical": 0.5, "least_visible": 0.99}]
    with building("", {"default_scope": "mmdet"}):
        spec = Preprocess(resize=96, fit="contain", stride=32)
        images = TaughtBoxes(samples, outputs, (), None, classes=["a"], preprocess=spec, pipeline=pipeline)
    batch = images.__getitems__([Draw(index, index) for index in range(4)])
    wanted = torch.cat([sample.teacher_features for sample in batch["data_samples"]])
    errors = (_at_points([batch["inputs"]], batch["data_samples"], batch["inputs"]) - wanted).abs()
    assert len(wanted) > 100 and errors.mean() < 0.025 < (wanted - wanted.roll(1, 0)).abs().mean() / 4
    assert not any(len(sample.ignored_instances) + len(sample.gt_instances) for sample in batch["data_samples"])


def test_a_map_is_kept_where_it_shows_the_image_and_within_the_memory(trained_detector, photos):
    def cells(megabytes):
        teacher = mmx.load(trained_detector.run, cfg_options={"preprocess.resize": 192})
        tap, sample = FeatureTap(teacher, megabytes, True), Sample(str(photos / "all/0.png"), "", digest="ab")
        return running._infer(teacher, [sample], BoxTargets(np.arange(2), "ab", [0.5] * 2), tap, 1)["ab"].cells

    # 192 x 144 pixels are padded to 192 x 160, which makes 6 x 5 cells.
    every = cells(1)
    assert len(every) == 30 and every[0] == pytest.approx([0, 0, 64 / 3, 16]) and every[-1, 2:].tolist() == [128, 96]
    assert len(cells(0.002)) == 14


@pytest.mark.parametrize("is_fast", [False, True])
def test_only_a_teachers_backbone_runs_in_bfloat16_and_only_where_that_is_fast(is_fast, monkeypatch):
    monkeypatch.setattr(precision, "has_fast_bfloat16", lambda device: is_fast)
    backbone, images = torch.nn.Linear(8, 8), torch.randn(4, 8, generator=torch.Generator().manual_seed(0))
    exact = backbone(images)
    precision.run_backbone_in_bfloat16(SimpleNamespace(model=SimpleNamespace(backbone=backbone), device=images.device))
    torch.testing.assert_close(backbone(images), exact, rtol=0, atol=0.05)
    assert torch.equal(backbone(images), exact) != is_fast


def test_the_regression_finds_a_linear_map():
    ours = torch.randn(500, 6, generator=torch.Generator().manual_seed(0))
    weights = torch.arange(12.0).view(6, 2)
    torch.testing.assert_close(DistillationHook()._regression(ours, ours @ weights), weights, rtol=0.03, atol=0.03)


@pytest.mark.slow
def test_a_detector_resumes_exactly_with_no_teacher_and_no_cache(
    detector, few_shapes, trained_detector, photos, tmp_path
):
    teacher, before = shutil.copytree(trained_detector.run, tmp_path / "teacher"), snapshot(photos)
    options = {"data": few_shapes, "epochs": 2, "teacher": teacher, "unlabelled": photos}
    whole = mmx.train(detector, **options).run
    stopped = stop_at(2, detector, **options).folder
    facts = Run(whole).manifest["teacher"]
    assert (facts["model"], facts["images_labelled"]) == (str(teacher / "best.pth"), 12)
    assert Run(whole).history[-1]["images_seen"] == 2 * (4 + 12)
    assert torch.load(whole / "last.pth")["distillation"].any()
    assert json.loads((whole / "split.json").read_text()).keys() == {"train", "val", "leaks_left_out"}
    shutil.rmtree(teacher)
    shutil.rmtree(file_of("0-0").parent)
    assert mmx.train(detector, work_dir=stopped, resume=True).images == 2
    assert_same(whole, stopped)
    assert snapshot(photos) == before
    assert "trained on all 12 images" in mistake("test", whole, "--data", photos.parent)


def test_unlabelled_leaks_are_left_out(config, five_batches, trained, patterns, tmp_path):
    folder = shutil.copytree(patterns, tmp_path / "more")
    shutil.copy(five_batches / "val/down/0.png", folder / "same.png")
    shutil.copy(five_batches / "train/down/0.png", folder / "labelled.png")
    save(ImageOps.mirror(Image.open(five_batches / "test/across/1.png")), folder / "mirrored.jpg", quality=95)
    write(folder / "broken.jpg", "no image")
    done = cli("train", config, "--data", five_batches, "--teacher", trained.run, "--unlabelled", folder, "--json")
    assert done.stderr.count("Skipped 1 unlabelled file that can't be read") == 1
    result = json.loads(done.stdout)
    assert any("Left out 2 unlabelled images" in note for note in result["notes"]) and result["images"] == 8
    names = {name for name, *_ in stored(mmx.list_runs()[-1].folder).header.unlabelled.values()}
    assert names == {path.relative_to(patterns).as_posix() for path in patterns.rglob("*.png")}


def test_a_teacher_that_saw_held_out_images_is_named_beside_the_scores(config, stripes, trained, tmp_path):
    data = write_classes(tmp_path / "data", {"train/across": 4, "train/down": 4, "val/across": 2, "val/down": 2}, "new")
    name = json.loads((trained.run / "split.json").read_text())["train"][0]
    save(Image.open(stripes / name), data / "val" / name.split("/")[1] / "copy.jpg", quality=95)
    write_classes(data, {"train/new_photos": 3})
    result = mmx.train(config, data=data, epochs=1, teacher=trained.run, unlabelled=data / "train/new_photos")
    for notes in (result.notes, mmx.test(result.run).notes):
        assert any("was trained on 1 validation image of this run" in note for note in notes)
    assert mmx.load(result.run).classes == ["across", "down"]


def test_a_classifier_learns_with_no_label_read(config, stripes, trained, patterns, tmp_path):
    """The folders' names are the wrong way round."""
    for old, new in (("across", "down"), ("down", "across")):
        shutil.copytree(patterns / old, tmp_path / "swapped" / new)
    options = {"teacher": trained.run, "unlabelled": tmp_path / "swapped", "epochs": 15}
    options["cfg_options"] = {"train_cfg.val_interval": 15}
    result, stopped = mmx.train(config, **options), stop_at(27, config, **options).folder
    shutil.rmtree(file_of("0-0").parent)
    resumed = mmx.train(config, work_dir=stopped, resume=True)
    assert_same(result.run, stopped)
    shutil.rmtree(file_of("0-0").parent)
    for notes in (result.notes, resumed.notes, mmx.test(result.run).notes):
        assert any("against model-made labels" in note for note in notes)
    assert "(model-made labels)" in cli("runs").stdout
    assert mmx.test(result.run, data=stripes).metrics["accuracy"] > 0.9


def test_a_detector_takes_some_of_the_teachers_classes_under_other_names(detector, trained_detector, photos):
    chosen = {"teacher.rename": {"disc": "ball"}, "teacher.classes": ["ball"]}
    result = mmx.train(detector, teacher=trained_detector.run, unlabelled=photos, cfg_options=chosen)
    assert mmx.load(result.run).classes == ["ball"]
    labels = json.loads((result.run / "labels.json").read_text())
    boxes = [box for split in ("train", "val") for _, own, _ in labels[split] for box in own]
    found = [own for each in mmx.load(trained_detector.run).predict(photos) for own in each.boxes.labels if own == 1]
    assert len(boxes) == len(found) > 6


@pytest.mark.slow
def test_an_export_teaches_and_its_student_exports(config, trained, patterns, tmp_path):
    export = mmx.export(trained.run, format="onnx", out=tmp_path / "teacher.onnx").path
    run = mmx.train(config, epochs=15, teacher=export, unlabelled=patterns).run
    assert len(stored(run).by_digest) == 16
    student = mmx.export(run, format="onnx", out=tmp_path / "student.onnx").path
    assert any("against model-made labels" in note for note in mmx.test(student).notes)


def test_the_teacher_stops_at_its_share_of_the_time_and_runs_once(config, stripes, trained, monkeypatch):
    from mmx.training.planning import Plan

    plan = Plan.of(config, {"teacher": trained.run, "unlabelled": stripes, "time": "1s"})
    name = running.run_teacher(plan.settings, None, "cpu", 0)
    assert Outputs.read(name).header.remarks == ["The teacher got to 16 of 59 images in its share of --time."]
    monkeypatch.setattr(running, "infer", None)
    assert running.run_teacher(plan.settings, None, "cpu", 0) == name


def test_the_outputs_that_were_read_longest_ago_leave_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("MMX_CACHE_DIR", str(tmp_path))
    header = Header({}, "classification", [], [], [], None, None, {}, [])
    own = Outputs(header, {"a": Output(np.ones((1, 2)), np.empty((0, 0)), np.empty((0, 4)))})
    names = [own.save("a"), own.save("b")]
    for age, name in enumerate(names):
        os.utime(file_of(name), (age, age))
    monkeypatch.setattr("mmx_teacher.outputs._MOST_BYTES", 2 * file_of(names[0]).stat().st_size)
    Outputs.read(names[0])
    names.append(own.save("c"))
    assert [file_of(name).exists() for name in names] == [True, False, True]


def test_mistakes(config, detector, stripes, few_shapes, trained, patterns, tmp_path):
    command = "train", config, "--data", stripes
    taught = *command, "--teacher", trained.run
    assert "Give --teacher MODEL" in mistake(*command, "--unlabelled", patterns)
    assert "--teacher: The model 'nothing' doesn't exist" in mistake(*command, "--teacher", "nothing")
    assert "holds no images" in mistake(*taught, "--unlabelled", tmp_path)
    assert "is a classifier" in mistake("train", detector, "--data", few_shapes, "--teacher", trained.run)
    rotated = "train", "detect_rotated", "--teacher", trained.run
    assert "--teacher doesn't work with a detector of rotated boxes" in mistake(*rotated)
    assert "never writes" in mistake(*taught, "--unlabelled", patterns, "--work-dir", patterns / "run")
    renamed = "--cfg-options", "teacher.rename.down=up"
    assert "doesn't know down" in mistake(*taught, "--unlabelled", patterns, *renamed)
    assert "The teacher knows x, up" in mistake(*taught, *renamed, "teacher.rename.across=x")
    assert not mmx.list_runs()
