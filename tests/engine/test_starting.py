import collections
import json
import sys
import types

import numpy as np
import pytest
import torch

import mmx
from mmx.engine.known_classes import with_known_rows
from shapes import CLASSES, write_shapes
from support import mistake, write

STILL = {"optim_wrapper.optimizer.lr": 0.0}


def tensors(result):
    return torch.load(result.checkpoint, weights_only=True)["state_dict"]


def changed(first, second):
    """The weights that differ, leaving out batch norm's statistics."""
    ours, theirs = tensors(first), tensors(second)
    names = [name for name in theirs if name.endswith(("weight", "bias"))]
    return [name for name in names if name not in ours or not torch.equal(ours[name], theirs[name])]


def test_a_run_is_loaded_whole(detector, few_shapes, trained_detector, capsys):
    result = mmx.train(detector, data=few_shapes, weights=trained_detector.run, cfg_options=STILL)
    total = len(tensors(result))
    assert changed(trained_detector, result) == []
    assert f"Loaded {total} of {total} tensors" in capsys.readouterr().err
    assert changed(result, mmx.train(result.run / "config.json")) == []


@pytest.mark.parametrize(
    ("names", "changes", "origins"),
    [
        (("Disc", "square"), {}, [[1], [0]]),
        (("new", "square", *map(str, range(30))), {}, [[], [0]]),
        (("shape", "new", "newer"), {"data.merge.shape": list(CLASSES)}, [[0, 1], []]),
    ],
    ids=["order", "count", "merge"],
)
def test_known_classes_keep_their_rows(names, changes, origins, detector, trained_detector, tmp_path, capsys):
    data = write_shapes(tmp_path / "other", {"train": 2, "val": 1})
    write(data / "classes.txt", "\n".join(names))
    result = mmx.train(detector, data=data, weights=trained_detector.checkpoint, cfg_options={**STILL, **changes})
    assert "Kept what the weights know of" in capsys.readouterr().err
    last_layers = changed(trained_detector, result)
    assert len(last_layers) == 6
    for name in last_layers:
        old, new = tensors(trained_detector)[name], tensors(result)[name]
        for row, own in zip(new, origins, strict=False):
            assert torch.allclose(row, old[own].mean(dim=0)) if own else not any(map(row.equal, old))


@pytest.mark.parametrize(
    ("shape", "old", "new"),
    [
        ((1, 1, 1), "a b c A B C", "c . a . C . A ."),
        ((1, 1, 1), "x y z w o a b c X Y Z W O A B C", "x y z w o c . a . X Y Z W O C . A ."),
        ((1,), "a b c none", "c . a . none"),
        ((1,), "a A b B c C", "c C . . a A . ."),
    ],
    ids=["anchors", "yolo", "softmax", "boxes"],
)
def test_rows_are_found_in_each_layout_of_a_head(shape, old, new):
    rows = {name: number for number, name in enumerate([".", *old.split()])}
    before, after = (torch.tensor([float(rows[name]) for name in own.split()]).view(-1, *shape) for own in (old, new))
    growth = {"head.weight": len(after) - len(before)}
    kept = with_known_rows({"head.weight": before}, {"head.weight": after * 0}, growth, [[2], [], [0], []], 3)
    assert torch.equal(kept["head.weight"], after)


def test_other_classes_restart_only_the_last_layers(detector, trained_detector, tmp_path, capsys):
    data = write_shapes(tmp_path / "other", {"train": 2, "val": 1})
    write(data / "classes.txt", "one\ntwo\nthree")
    result = mmx.train(detector, data=data, weights=trained_detector.checkpoint, cfg_options=STILL)
    layers = [f"bbox_head.one_to_many.classes.{level}.1" for level in range(3)]
    assert changed(trained_detector, result) == [f"{name}.{part}" for name in layers for part in ("weight", "bias")]
    assert f"Restarted for the data's classes: {', '.join(layers)}\n" in capsys.readouterr().err


def test_added_gates_start_fresh_and_are_listed(detector, few_shapes, trained_detector, capsys):
    options = {**STILL, "model.attention": {"type": "SEGate", "identity_start": True}}
    result = mmx.train(detector, data=few_shapes, weights=trained_detector.run, cfg_options=options)
    assert [name.split(".")[-3] for name in changed(trained_detector, result)] == ["attention"] * 16
    assert "starting fresh: backbone.stages.0.1.attention, backbone.stages.1.1.attention" in capsys.readouterr().err


@pytest.mark.parametrize("change", ["model.scale=s", "model.backbone.version=10", "model.neck=None"])
def test_a_file_for_another_network(change, detector, few_shapes, trained_detector):
    arguments = "train", detector, "--data", few_shapes, "--weights", trained_detector.run, "--cfg-options", change
    assert "is for another network" in mistake(*arguments)
    assert mmx.list_runs() == []


def test_a_classifiers_file_and_a_missing_one(detector, few_shapes, trained):
    assert "is for another network" in mistake("train", detector, "--data", few_shapes, "--weights", trained.run)
    assert "doesn't download" in mistake("train", detector, "--data", few_shapes, "--weights", "yolov8n.pt")


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "older format"])
def test_an_openmmlab_checkpoint(zipped, detector, shapes, trained_detector, tmp_path):
    from mmengine.logging import HistoryBuffer

    contents = {
        "meta": {"dataset_meta": {"classes": CLASSES}, "tags": {"a"}, "seed": np.int64(3)},
        "message_hub": {"log_scalars": collections.OrderedDict(loss=HistoryBuffer([1.0], [1]))},
        "state_dict": tensors(trained_detector),
    }
    torch.save(contents, tmp_path / "epoch_12.pth", _use_new_zipfile_serialization=zipped)
    result = mmx.train(detector, data=shapes, weights=tmp_path / "epoch_12.pth", cfg_options=STILL)
    assert changed(trained_detector, result) == []
    tested = mmx.test(tmp_path / "epoch_12.pth", config=detector, data=shapes, show=True)
    assert tested.metrics["map"] == mmx.test(trained_detector.run).metrics["map"]
    assert "mmx test CONFIG CHECKPOINT" in mistake("test", tmp_path / "epoch_12.pth")


class Trap:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "older format"])
def test_code_in_a_file_does_not_run(zipped, detector, few_shapes, trained_detector, tmp_path):
    trap = Trap(exec, f"open({str(tmp_path / 'ran')!r}, 'w')")
    contents = {"meta": trap, "state_dict": tensors(trained_detector)}
    torch.save(contents, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    mmx.train(detector, data=few_shapes, weights=tmp_path / "a.pth")
    start = {"type": "Pretrained", "checkpoint": str(tmp_path / "a.pth"), "prefix": "backbone"}
    mmx.train(detector, data=few_shapes, cfg_options={"model.backbone.init_cfg": start})
    assert not (tmp_path / "ran").exists()
    torch.load(tmp_path / "a.pth", weights_only=False)
    assert (tmp_path / "ran").exists()


def test_another_ultralytics_model_is_named(detector, few_shapes, tmp_path, monkeypatch):
    home = types.ModuleType("ultralytics.nn")
    for name in ("ultralytics", "ultralytics.nn"):
        monkeypatch.setitem(sys.modules, name, home)
    for name in ("DetectionModel", "C3k2", "Detect"):
        setattr(home, name, type(name, (torch.nn.Linear,), {"__module__": home.__name__}))
    model = home.DetectionModel(1, 1)
    model.model = torch.nn.Sequential(home.C3k2(1, 1), home.Detect(1, 1))
    torch.save({"model": None, "ema": model}, tmp_path / "yolo11n.pt")
    assert "model of C3k2, Detect" in mistake(
        "train", detector, "--data", few_shapes, "--weights", tmp_path / "yolo11n.pt"
    )


def test_a_frozen_part_keeps_its_weights_and_statistics(detector, few_shapes, trained_detector):
    result = mmx.train(detector, data=few_shapes, epochs=2, weights=trained_detector.run, freeze=["backbone"])
    before, after = tensors(trained_detector), tensors(result)
    assert {name.split(".")[0] for name in after if not torch.equal(before[name], after[name])} == {"neck", "bbox_head"}


def test_random_weights_are_never_frozen(detector, few_shapes):
    assert "random weights" in mistake("train", detector, "--data", few_shapes, "--freeze", "backbone.stem")
    assert "Did you mean 'backbone'" in mistake("train", detector, "--data", few_shapes, "--freeze", "backbon")


def test_a_random_backbone_learns_at_the_full_rate(detector, few_shapes):
    rates = {"backbone": {"lr_mult": 0.0}, "neck": {"lr_mult": 0.0}}
    first, second = (
        mmx.train(detector, data=few_shapes, epochs=1, cfg_options=options)
        for options in (STILL, {"optim_wrapper.paramwise_cfg": {"custom_keys": rates}})
    )
    assert {name.split(".")[0] for name in changed(first, second)} == {"backbone", "bbox_head"}


def test_anchors_are_fitted_unless_their_layer_is_loaded(detector, few_shapes, shapes):
    options = {"model.bbox_head": {"type": "YoloAnchorHead", "num_classes": None, "width": 8}}
    first = mmx.train(detector, data=shapes, cfg_options=options)
    anchors = tensors(first)["bbox_head.anchors"]
    # The shapes are squares of 28 to 47 pixels, in images that are halved.
    assert anchors.min() >= 13.9 and anchors.max() <= 24 and torch.allclose(*anchors.T, atol=0.01)
    second = mmx.train(detector, data=few_shapes, weights=first.run, cfg_options=options)
    assert torch.equal(tensors(second)["bbox_head.anchors"], anchors)
    larger = mmx.train(detector, data=shapes, weights=first.run, imgsz=128, cfg_options=options)
    assert torch.allclose(tensors(larger)["bbox_head.anchors"], 2 * anchors)


def test_a_stored_config_can_name_no_teacher(trained_detector, tmp_path):
    contents = torch.load(trained_detector.checkpoint, weights_only=True)
    card = json.loads(contents["mmx"])
    teacher = write(tmp_path / "teacher.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    card["settings"]["model"] = {
        "type": "KnowledgeDistillationSingleStageDetector",
        "backbone": {"type": "C2fBackbone"},
        "neck": None,
        "bbox_head": {"type": "YoloPointHead", "num_classes": 1, "in_channels": [64, 128, 256]},
        "teacher_config": str(teacher),
    }
    torch.save({**contents, "mmx": json.dumps(card)}, tmp_path / "taught.pth")
    assert "could run code" in mistake("test", tmp_path / "taught.pth")
    assert not (tmp_path / "ran").exists()
