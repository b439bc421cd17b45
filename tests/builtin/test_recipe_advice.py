"""When the shipped recipes suit."""

import pytest
import torch

from dinov2 import SIZE, write_weights
from mmx.api import DownloadError
from mmx.training.choosing import Chooser
from mmx_features import advice
from mmx_features.cache import FeatureCache
from mmx_features.probing import cell_rows, probe_score
from stopping import changed_config


def images(signal):
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(60) % 3
    features = torch.randn(60, 12, generator=generator) + signal * torch.eye(12)[labels]
    return [(row[None], label[None]) for row, label in zip(features, labels, strict=True)]


def test_the_probe_scores_only_what_carries_over_to_other_images():
    noise, weak, strong = (probe_score(images(signal)) for signal in (0, 2, 20))
    assert noise < 0.45 < weak < strong == 1
    # Each image has its own look, and its cells one class.
    assert probe_score([(features.expand(20, -1), label.expand(20)) for features, label in images(0)]) < 0.45


def test_frozen_features_need_a_wide_lead_or_for_a_classifier_a_good_score():
    scores = (0.7, 0.45), (0.98, 0.9), (0.8, 0.72), (1, 1)
    assert [advice._leads(*pair, has_boxes=True) for pair in scores] == [True, False, False, False]
    scores = (0.7, 0.45), (0.94, 0.9), (1, 1), (0.85, 0.95), (0.6, 0.55)
    assert [advice._leads(*pair, has_boxes=False) for pair in scores] == [True, True, True, False, False]


def test_a_cell_has_the_class_of_the_smallest_box_on_it():
    places = torch.arange(8.0).reshape(2, 4, 1)
    features, labels = cell_rows((places,), (32, 64), torch.tensor([[17.0, 1, 20, 4, 1], [0, 0, 32, 32, 0]]))
    assert labels[features[:, 0].argsort()].tolist() == [0, 1, -1, -1, 0, 0, -1, -1]


@pytest.fixture
def choose(monkeypatch, tmp_path):
    """With tiny backbones, whose features take 0.1 s."""
    weights = write_weights(tmp_path / "model.safetensors")
    for task in ("detect", "classify"):
        changed_config(monkeypatch, task, "model.backbone.model_name", "test_resnet")
        changed_config(monkeypatch, task, "model.backbone.pretrained", False)
        changed_config(monkeypatch, f"{task}_accurate", "model.backbone.size", SIZE)
        changed_config(monkeypatch, f"{task}_accurate", "model.backbone.pretrained", weights)
        changed_config(monkeypatch, f"{task}_accurate", "by_time", None)
    changed_config(monkeypatch, "detect_accurate", "model.backbone.blocks", (1, 3))
    monkeypatch.setattr(FeatureCache, "seconds_for", lambda *_: 0.1)
    monkeypatch.setattr("mmx.training.choosing.monotonic", lambda: 0)
    monkeypatch.setattr(advice, "monotonic", lambda: 0)
    return lambda data, time, **more: Chooser({"data": data, "time": time, **more}).choose("cpu", 0)


@pytest.mark.parametrize("task", ["detect", "classify"])
def test_the_trial_decides_where_the_features_fit_the_time(task, choose, few_shapes, five_batches, monkeypatch):
    data = few_shapes if task == "detect" else five_batches
    for scores, config in (([0.9, 0.5], f"{task}_accurate"), ([0.6, 0.6], task)):
        monkeypatch.setattr(advice, "probe_score", lambda rows, scores=scores: scores.pop(0) + 0 * probe_score(rows))
        choice = choose(data, 60, imgsz=64)
        assert choice.config == f"mmx::{config}.py" and "in a trial" in choice.reasons[0]


def test_the_trial_scores_the_same_maps_when_the_last_blocks_will_train(choose, few_shapes, monkeypatch):
    tried = []
    monkeypatch.setattr(advice, "probe_score", lambda rows: tried.append(torch.cat([own for own, _ in rows])) or 0)
    for frozen in (3, 2):
        changed_config(monkeypatch, "detect_accurate", "model.backbone.frozen_stages", frozen)
        assert "in a trial" in choose(few_shapes, 60, imgsz=64).reasons[0]
    torch.testing.assert_close(tried[2], tried[0], atol=0.1, rtol=0)


def test_too_short_a_time_or_no_download_gets_the_fast_recipe(choose, five_batches, monkeypatch):
    def offline(*_):
        raise DownloadError("it", "offline", "")

    choice = choose(five_batches, 2)
    assert choice.config == "mmx::classify.py" and "too short" in choice.reasons[0]
    # Twice the images' side.
    assert choice.plan.settings["preprocess"]["crop"] == 192
    monkeypatch.setattr("mmx_timm.weights.published_file", offline)
    assert choose(five_batches, 60).reasons == [
        "Not classify_accurate.py: can't download it (offline).",
        "Chose classify.py.",
    ]
