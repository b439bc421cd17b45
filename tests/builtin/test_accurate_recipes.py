import json
import shutil

import pytest
import torch

import mmx
from dinov2 import SIZE, write_weights
from mmx_features.cache import FeatureCache
from stopping import assert_same, stop_at
from support import mistake


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    weights = write_weights(tmp_path_factory.mktemp("dinov2") / "model.safetensors")
    backbone = {"model.backbone.size": SIZE, "model.backbone.pretrained": weights}
    head = {"model.neck.width": 32, "model.bbox_head.box_width": 16, "model.bbox_head.class_width": 16}
    return {
        "classify_accurate": backbone,
        "detect_accurate": {**backbone, **head, "model.backbone.blocks": (1, 3), "model.test_cfg.nms_pre": 100},
    }


@pytest.fixture
def computed(monkeypatch, tmp_path):
    """The inputs that go through the frozen part, with a cache that starts empty."""
    monkeypatch.setenv("MMX_CACHE_DIR", str(tmp_path / "cache"))
    inputs, usual = [], FeatureCache._computed
    monkeypatch.setattr(FeatureCache, "_computed", lambda self, image: inputs.append(image) or usual(self, image))
    return inputs


@pytest.fixture(scope="module")
def accurate_detector(tiny, shapes, tmp_path_factory):
    options = {**tiny["detect_accurate"], "train_cfg.val_interval": 12}
    folder = tmp_path_factory.mktemp("accurate") / "run"
    return mmx.train("detect_accurate", data=shapes, epochs=12, imgsz=96, work_dir=folder, cfg_options=options)


@pytest.mark.parametrize("config, frozen", [("detect_accurate", 3), ("detect_accurate", 2), ("classify_accurate", 2)])
def test_features_are_computed_once_and_a_resume_is_exact_without_them(
    config, frozen, tiny, few_shapes, five_batches, computed, tmp_path
):
    data, trained, validated = (few_shapes, 4, 2) if config == "detect_accurate" else (five_batches, 40, 8)
    options = {**tiny[config], "model.backbone.frozen_stages": frozen, "feature_cache.views": 2.5}
    given = {"data": data, "epochs": 3, "imgsz": 64, "batch": trained // 2, "cfg_options": options}
    calm = mmx.train(config, **given)
    assert len(computed) == 2.5 * trained + validated
    run = stop_at(3, config, **given)
    assert len(computed) == 2.5 * trained + validated
    shutil.rmtree(tmp_path / "cache" / "features")
    mmx.train(config, resume=True, cfg_options=options)
    assert_same(calm.run, run.folder)


def test_a_cache_with_no_room_changes_only_the_time(tiny, few_shapes, computed):
    def train(megabytes):
        limits = {f"feature_cache.{key}": megabytes for key in ("memory_mb", "disk_mb")}
        options = {**tiny["detect_accurate"], **limits, "feature_cache.views": 2}
        return mmx.train("detect_accurate", data=few_shapes, epochs=2, imgsz=64, cfg_options=options).run

    assert_same(train(0), train(10))


def test_validation_scores_what_the_whole_checkpoint_does(accurate_detector):
    tested = mmx.test(accurate_detector.run, split="val")
    assert accurate_detector.metrics["map50"] > 0.5
    for name in ("map", "map50"):
        assert tested.metrics[name] == pytest.approx(accurate_detector.metrics[name], abs=0.02)


def test_a_stock_backbone_is_cached(few_shapes, computed, tmp_path):
    from mmdet.models import ResNet

    small = {"depth": 18, "base_channels": 4, "stem_channels": 4}
    torch.save(ResNet(**small).state_dict(), tmp_path / "resnet.pth")
    start = {"type": "Pretrained", "checkpoint": str(tmp_path / "resnet.pth")}
    options = {
        "model.backbone": {"type": "ResNet", **small, "out_indices": (1, 2, 3), "init_cfg": start},
        "model.neck.out_channels": (16, 16, 16),
        "train_dataloader.num_workers": 1,
        "feature_cache.views": 2,
    }
    mmx.train("detect", data=few_shapes, epochs=1, imgsz=64, cfg_options=options | {"train_dataloader.num_workers": 0})
    assert not computed
    mmx.train("detect", data=few_shapes, epochs=3, imgsz=64, freeze=["backbone"], cfg_options=options)
    assert len(computed) == 2 * 4 + 2


def test_too_little_time_takes_some_images_of_each_class_and_says_so(tiny, five_batches, computed):
    options = {**tiny["classify_accurate"], "feature_cache.first_share": 0}
    result = mmx.train("classify_accurate", data=five_batches, time="0.1s", reject=True, cfg_options=options)
    assert "Only 4 of the 40 training images have features and are used. Give more --time." in result.remarks
    assert len(computed) == 4 + 8
    stored = json.loads((result.run / "config.json").read_text())
    assert (stored["preprocess"]["crop"], stored["feature_cache"]["fitted"]["views"]) == (140, 0.1)
    assert "by_time" not in stored
    # The config repeats the run, though all features would fit now. Another length starts afresh.
    again = {"cfg_options": {"feature_cache.first_share": 1}}
    assert any("Only 4 of the 40" in remark for remark in mmx.train(result.run / "config.json", **again).remarks)
    assert len(computed) == 4 + 8
    mmx.train(result.run / "config.json", epochs=1)
    assert len(computed) == 40 + 8


@pytest.mark.parametrize("given", [{"imgsz": 224}, {"cfg_options": {"preprocess.crop": 224}}])
def test_a_size_that_is_asked_for_stays(given, tiny, five_batches, computed):
    options = {**tiny["classify_accurate"], "feature_cache.views": 0.1, **given.get("cfg_options", {})}
    mmx.train("classify_accurate", data=five_batches, epochs=1, **{**given, "cfg_options": options})
    assert {image.shape for image in computed} == {(3, 224, 224)}


@pytest.mark.parametrize(
    "option, message",
    [
        ("feature_cache.disk_mb=-1", "feature_cache.disk_mb must be a number from 0 up"),
        ("feature_cache.view=2", "Did you mean 'views'"),
        ("feature_cache.mosaic=2", "from 0 to 1"),
        ("by_time.size.key=size", "needs a dotted key"),
    ],
)
def test_mistakes(option, message, few_shapes):
    assert message in mistake("train", "detect_accurate", "--data", few_shapes, "--cfg-options", option)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "openvino"])
@pytest.mark.usefixtures("each_network_traced_once")
def test_exports_pass_their_checks(format, accurate_detector, tiny, five_batches, tmp_path):
    classifier = mmx.train(
        "classify_accurate", data=five_batches, epochs=1, imgsz=56, cfg_options=tiny["classify_accurate"]
    )
    for name, result in (("detector", accurate_detector), ("classifier", classifier)):
        exported = mmx.export(result.run, format=format, out=tmp_path / name)
        headline = "map" if name == "detector" else "accuracy"
        assert exported.export.metrics[headline] == pytest.approx(exported.source.metrics[headline], abs=0.002)
