import ast
import json
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import mmx
from mmx.ops.nms import select
from support import ROOT, cli, cli_json, mistake, python, scene, snapshot, write

pytestmark = pytest.mark.usefixtures("each_network_traced_once")
FORMATS = ["onnx", "openvino"]
WITH_NCNN = [*FORMATS, "ncnn"]
KINDS = {
    "detect": {},
    "crosswalk_yolov8": {"model.scale": "n"},
    "vdvwc_se_yolov10": {"model.scale": "n"},
    "voc_yolo_resnet18": {"model.bbox_head.width": 16},
    "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py": {},
    "mmdet::yolox/yolox_tiny_8xb8-300e_coco.py": {},
    "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py": {},
    "mmdet::fcos/fcos_r18_fpn_gn-head-center-normbbox-centeronreg-giou_8xb8-amp-lsj-200e_coco.py": {},
}


@pytest.fixture(scope="module")
def exported(trained_detector, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    return {name: mmx.export(trained_detector.run, format=name, out=folder / name) for name in WITH_NCNN}


@pytest.mark.parametrize("format", WITH_NCNN)
def test_a_detectors_export_gives_its_boxes(format, exported, trained_detector, shapes):
    pictures = [Image.open(shapes / f"images/test/day/{number}.png") for number in range(1, 5)]
    pictures += [
        pictures[0].crop((0, 0, 96, 96)),
        pictures[1].rotate(90, expand=True),
        pictures[2].crop((0, 20, 128, 70)),
    ]
    ours, theirs = (
        mmx.load(path).predict(pictures, 0.05, postprocess="none")
        for path in (exported[format].path, trained_detector.run)
    )
    for found, expected in zip(ours, theirs, strict=True):
        assert [each.label for each in found.detections] == [each.label for each in expected.detections] != []
        np.testing.assert_allclose(*([each.box for each in r.detections] for r in (found, expected)), atol=0.05)


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_is_tested_as_its_run_is(format, exported, trained_detector, tmp_path):
    moved = shutil.copytree(exported[format].path.parent, tmp_path / "moved")
    tested = mmx.test(moved, show=True)
    assert tested.metrics == pytest.approx(mmx.test(trained_detector.run).metrics, abs=1e-3) and tested.report.exists()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("int8", [False, True], ids=["float", "int8"])
def test_a_classifiers_export(format, int8, trained, stripes, tmp_path):
    result = mmx.export(trained.run, format=format, int8=int8, out=tmp_path)
    assert (result.split, result.export.metrics["accuracy"]) == ("val", 1)
    sources = sorted(stripes.glob("test/*/*.png"))
    sources.append(Image.open(sources[0]).resize((150, 96)))
    ours, theirs = (mmx.load(path).predict(sources) for path in (tmp_path, trained.run))
    assert [each.label for each in ours] == [each.label for each in theirs]
    assert [each.score for each in ours] == pytest.approx([each.score for each in theirs], abs=0.1 if int8 else 1e-4)


@pytest.mark.parametrize("format", ["onnx", pytest.param("openvino", marks=pytest.mark.slow)])
def test_int8_is_smaller_and_still_detects(format, exported, trained_detector, tmp_path):
    result = mmx.export(trained_detector.run, format=format, int8=True, out=tmp_path, max_loss=0.1)
    sizes = [max(file.stat().st_size for file in each.path.parent.iterdir()) for each in (result, exported[format])]
    assert sizes[0] < sizes[1] / 2 and result.export.metrics["map50"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS, ids=lambda name: name.removeprefix("mmdet::").partition("/")[0])
def test_every_kind_of_detector_exports(name, few_shapes):
    """`export` itself compares the outputs, at other sizes and on a batch too. Here, so is the way to the boxes."""
    run = mmx.train(name, data=few_shapes, epochs=1, imgsz=96, weights="none", amp=False, cfg_options=KINDS[name]).run
    # After one step most scores are tied, and mAP depends on how ties fall.
    lenient = {"model.test_cfg.score_thr": 0.0}
    paths = [
        mmx.export(run, format=format, max_loss=1, cfg_options=lenient).path
        for format in FORMATS[: 2 if name in ("detect", "vdvwc_se_yolov10") else 1]
    ]
    source = mmx.load(run, cfg_options=lenient)
    for picture in (scene(1, 96, 96), scene(2, 200, 90)):
        best = source.predict(picture, 0, postprocess="none")[0].detections[0]
        for path in paths:
            found = mmx.load(path).predict(picture, 0, postprocess="none")[0].detections[0]
            assert found.score == pytest.approx(best.score, rel=1e-3)
    shutil.rmtree(run)


def test_selection_equals_torchvisions():
    from torchvision.ops import batched_nms

    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 100, (300, 2))
    boxes, scores = np.hstack([corners, corners + rng.uniform(10, 60, (300, 2))]), rng.random((300, 3))
    settings = {"score_thr": 0.3, "nms_pre": 10**6, "min_bbox_size": 0, "iou_threshold": 0.5, "max_per_img": 10**6}
    place, label = np.nonzero(scores > 0.3)
    kept = batched_nms(*map(torch.tensor, (boxes[place], scores[place, label], label)), 0.5).numpy()
    expected = np.column_stack([boxes[place], scores[place, label], label])[kept]
    np.testing.assert_array_equal(select(boxes, scores, settings, None), expected)
    np.testing.assert_array_equal(select(boxes, scores, settings, 0.8), expected[expected[:, 4] >= 0.8])


def test_an_export_that_disagrees_is_not_written(trained_detector, tmp_path, monkeypatch):
    from mmx_deploy.onnx_format import Session

    stock = Session.run
    monkeypatch.setattr(
        Session, "run", lambda *given: [output + 3 * (output.shape[2] == 4) for output in stock(*given)]
    )
    assert "boxes disagree" in mistake("export", trained_detector.run, "--out", tmp_path / "out")
    assert "--max-loss" in mistake("export", trained_detector.run, "--out", tmp_path / "out", "--int8")
    assert not (tmp_path / "out").exists()


def test_an_export_that_mixes_up_a_batch_is_not_written(trained, tmp_path, monkeypatch):
    from mmx_deploy.onnx_format import Session

    stock = Session.run
    monkeypatch.setattr(Session, "run", lambda self, images, *rest: stock(self, images[:1], *rest))
    assert "in a batch of 4" in mistake("export", trained.run, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_places(trained, stripes, tmp_path):
    run = shutil.copytree(trained.run, tmp_path / "run")
    result = cli("export", run)
    assert re.search(r"torch +100.00%.*\nonnx +100.00%", result.stdout), result.output
    assert cli_json("export", run)["path"] == str(run / "export-onnx-2/model.onnx")
    assert mmx.load(run / "export-onnx").run.folder == run

    write(tmp_path / "requirements.txt", "mine")
    before = snapshot(tmp_path)
    assert "never overwrites" in mistake("export", run, "--out", tmp_path) and snapshot(tmp_path) == before
    assert "inside the data set" in mistake("export", run, "--out", stripes / "export")
    assert mmx.export(run, out=tmp_path / "ships.onnx").requirements.name == "ships.requirements.txt"
    assert "export already" in mistake("export", tmp_path / "ships.onnx")


@pytest.mark.parametrize("format", WITH_NCNN)
def test_a_damaged_export(format, exported, shapes, tmp_path):
    folder = shutil.copytree(exported[format].path.parent, tmp_path / "copy")
    largest = max(folder.iterdir(), key=lambda file: file.stat().st_size)
    write(largest, largest.read_bytes()[:5000])
    assert "not a whole export" in mistake("predict", folder, shapes / "images/val")


@pytest.mark.parametrize("format", WITH_NCNN)
def test_predicting_imports_neither_torch_nor_openmmlab(format, exported, shapes):
    script = f"""
import sys, mmx
done = mmx.predict({str(exported[format].path)!r}, {str(shapes / "images/val")!r}, out="out")
unwanted = "torch", "mmengine", "hotcoco", "yaml", "openvino_telemetry"
print(done.images, [name for name in unwanted if sys.modules.get(name)])
"""
    result = python("-c", script)
    assert result.stdout == "8 []\n", result.stderr


def test_a_plain_export_runs_without_mmx(exported, shapes):
    shutil.copy(exported["onnx"].path, "model.onnx")
    Image.open(shapes / "images/val/1.png").resize((256, 192)).save("photo.jpg")
    result = python(ROOT / "tests/exporting/plain_onnx.py")
    rows = sorted(map(json.loads, result.stdout.splitlines()))
    expected = sorted(
        mmx.load("model.onnx").predict("photo.jpg", postprocess="none")[0].detections, key=lambda d: d.label
    )
    assert [row[0] for row in rows] == [found.label for found in expected] != [], result.stderr
    np.testing.assert_allclose([row[2] for row in rows], [found.box for found in expected], atol=2)


def test_the_manuals_ten_lines_run_an_end_to_end_export(exported, trained_detector, shapes):
    result = mmx.export(trained_detector.run, end_to_end=True, out="model.onnx")
    assert "onnx>" in result.requirements.read_text()
    Image.open(shapes / "images/val/1.png").resize((350, 262)).save("photo.jpg", "PNG")
    code = re.search(r"# detect\.py\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1]
    assert len(code.splitlines()) <= 10
    done = python("-c", code + "import sys; assert not {'mmx', 'torch', 'onnx'} & sys.modules.keys()")
    rows = list(map(ast.literal_eval, done.stdout.splitlines()))
    expected = mmx.load(trained_detector.run).predict("photo.jpg")[0].detections
    assert done.returncode == 0 and [row[0] for row in rows] == [found.label for found in expected] != [], done.stderr
    np.testing.assert_allclose([row[2] for row in rows], [found.box for found in expected], atol=0.5)
    # In mmx, it takes every option.
    ours, plain = (mmx.load(own.path).predict("photo.jpg", 0.01, iou=0.9)[0] for own in (result, exported["onnx"]))
    assert ours.boxes == plain.boxes and len(ours.boxes) > len(expected)


def test_a_classifier_from_end_to_end(trained, stripes):
    import onnxruntime

    result = mmx.export(trained.run, end_to_end=True, int8=True, out="deploy")
    picture = Image.open(min(stripes.glob("test/*/*.png"))).convert("RGB")
    (scores,) = onnxruntime.InferenceSession(result.path).run(None, {"image": np.array(picture)})
    (expected,) = mmx.load(result.path).predict(picture)
    assert (expected.classes[scores.argmax()], scores.max()) == (
        expected.label,
        pytest.approx(expected.score, abs=0.02),
    )


def test_what_a_format_cant_hold(trained_detector):
    command = "export", trained_detector.run
    assert "--format onnx" in mistake(*command, "--format", "ncnn", "--end-to-end")
    assert "no tool for --int8" in mistake(*command, "--format", "ncnn", "--int8")
    assert "--postprocess none" in mistake(*command, "--end-to-end", "--postprocess", "steady")


def test_a_stored_detector_exports_to_ncnn_for_that_release_or_later(few_shapes, monkeypatch):
    """With no training, so that the oldest releases of ncnn and pnnx can afford it. `export` compares the outputs."""
    result = mmx.export(ROOT / "tests/fixtures/format1/work_dirs/detector", format="ncnn", data=few_shapes, out="out")
    assert not result.notes and result.export.metrics == pytest.approx(result.source.metrics, abs=1e-3)
    assert result.export.metrics["map50"] > 0
    monkeypatch.setattr("ncnn.__version__", "1.0.20260526")
    assert "pip install -U ncnn" in mistake("predict", "out", few_shapes / "images/val")


@pytest.mark.slow
def test_ncnn_pads_to_one_size_only_where_it_must(exported, trained, few_shapes):
    assert (
        not exported["ncnn"].notes and mmx.export(trained.run, format="ncnn", out="stripes").export.metrics["accuracy"]
    )
    name = "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py"
    run = mmx.train(name, data=few_shapes, epochs=1, imgsz=96, weights="none", amp=False).run
    result = mmx.export(run, format="ncnn", max_loss=1, cfg_options={"model.test_cfg.score_thr": 0.0})
    assert "96 x 96" in result.notes[0] and mmx.load(result.path).predict(scene(2, 200, 90), 0)[0].detections
    assert "can't take --imgsz" in mistake("predict", result.path, few_shapes / "images/val", "--imgsz", 64)
