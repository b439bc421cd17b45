"""What a GPU gets, on a simulated one."""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.ops import complete_box_iou_loss

import dinov2
import mmx
from mmx.engine import provisioning
from mmx.engine.dataset import as_inputs
from mmx.engine.device import gains_from_mixed_precision
from mmx.engine.loop import ProgressLoop
from mmx.engine.provisioning import Cost, grown_batch, usual_workers
from mmx.engine.transport import DeviceScaling
from mmx.inference.pipeline import batch_size
from mmx.openmmlab.amp import Float16OptimWrapper
from mmx.preprocess import Preprocess, normalise
from mmx.runs.folder import Run
from mmx.tasks.detection.dense import Truth, class_loss, points_inside
from mmx.utils.files import read_json
from mmx_rotated import simulation
from mmx_yolo.assignment import assign
from mmx_yolo.losses import complete_iou_loss
from simulated_gpu import GPU, simulated_gpu
from stopping import at_step, stop_at
from support import ROOT, cli_json

pytestmark = pytest.mark.filterwarnings("ignore:.*(pin_memory|CUDA is not available|Disabling)")
DETECTOR = ROOT / "tests/fixtures/format1/work_dirs/detector"
SERIAL = {"train_dataloader.num_workers": 0}
SMALL_TIMM = {"model.backbone.model_name": "test_efficientnet", "model.backbone.pretrained": False}
SMALL_DINOV2 = {
    "model.backbone.size": dinov2.SIZE,
    "model.backbone.pretrained": False,
    "model.backbone.frozen_stages": 1,
}
# Each recipe's changes, and what its step waits for: the number of points that lie in a box.
RECIPES = {
    "detect": (SMALL_TIMM, ["nonzero in dense.py"]),
    "detect_rotated": (SMALL_TIMM, ["nonzero in dense.py", "nonzero in head.py"]),
    "detect_accurate": (
        {**SMALL_DINOV2, "model.backbone.blocks": (1, 3), "model.neck.width": 32},
        ["nonzero in dense.py"],
    ),
    "classify": ({**SMALL_TIMM, "optim_wrapper.clip_grad": {"max_norm": 1}}, []),
    "classify_accurate": (SMALL_DINOV2, []),
}


@pytest.fixture
def gpu():
    with simulated_gpu() as device:
        yield device


def test_the_simulated_gpu_refuses_mixed_tensors_and_notes_waits(gpu):
    there = torch.ones(2, device=GPU)
    with pytest.raises(RuntimeError, match="same device"):
        torch.cat([there * 2, torch.ones(2)])
    for mixed in (lambda: torch.stack([there[0], torch.ones(())])), (lambda: torch.ones(()).add_(there[0])):
        with pytest.raises(RuntimeError, match="same device"):
            mixed()
    with pytest.raises(TypeError, match="numpy"):
        there.numpy()
    assert (there + torch.ones(2).to(GPU, non_blocking=True)).device == GPU and not gpu.waits
    there[there > 0], there.sum().item(), there.new_tensor([1]), there.cpu(), there[[0]]
    assert len(gpu.waits) == 5


@pytest.fixture
def steps(gpu, monkeypatch):
    """The waits and the copies of each training step, with the way of its batch."""
    noted, usual = [], ProgressLoop.run_iter

    def run_iter(self, *arguments):
        usual(self, *arguments)
        noted.append((gpu.waits.copy(), gpu.sent.copy()))
        gpu.waits.clear(), gpu.sent.clear()

    monkeypatch.setattr(ProgressLoop, "run_iter", run_iter)
    return noted


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_trains_and_predicts_with_few_waits(recipe, gpu, steps, few_shapes, five_batches, monkeypatch):
    options, allowed = RECIPES[recipe]
    data, batch = (few_shapes, 2) if "detect" in recipe else (five_batches, 20)
    if recipe == "detect_rotated":
        for name, value in {"_IMAGES": {"train": 4, "val": 2}, "_SIDE": 96, "_CELLS": 2}.items():
            monkeypatch.setattr(simulation, name, value)
        simulation.write(data := Path("ships"))
    result = mmx.train(recipe, data=data, epochs=1, imgsz=64, batch=batch, cfg_options={**options, **SERIAL})
    waits, sent = steps[1]
    assert waits == allowed
    assert len(sent) <= 3 and max(sent, key=lambda copy: copy[1]) == (torch.uint8, batch * 64 * 64 * 3)

    gpu.waits.clear(), gpu.sent.clear()
    tested = mmx.test(result.run, split="val")
    score = "map" if "detect" in recipe else "accuracy"
    assert tested.metrics[score] == pytest.approx(result.metrics[score], abs=1e-4)
    assert len([size for kind, size in gpu.sent if kind == torch.uint8]) == 1


@pytest.mark.slow
def test_a_teacher_runs_there_too(steps, detector, few_shapes, config, five_batches):
    mmx.train(detector, data=few_shapes, batch=2, teacher=DETECTOR, cfg_options=SERIAL)
    assert steps[1][0] == ["nonzero in dense.py"]
    first = mmx.train(config, data=five_batches, epochs=1, cfg_options=SERIAL)
    mmx.train(config, data=five_batches, epochs=1, teacher=first.run, cfg_options=SERIAL)
    # For the classes that the teacher knows.
    assert steps[-1][0] == ["nonzero in losses.py"]


@pytest.mark.slow
def test_a_run_stores_what_was_chosen_and_a_resume_keeps_it(config, five_batches, monkeypatch):
    monkeypatch.setattr(provisioning, "LEAST_STEPS", 10)
    monkeypatch.setattr(provisioning, "LEAST_STEPS_IN_EPOCH", 2)
    monkeypatch.setattr(provisioning, "usable_cores", lambda: 2)
    given = {"data": five_batches, "epochs": 2, "cfg_options": {"train_dataloader.batch_size": (2, 32)}}
    with simulated_gpu():
        run = stop_at(3, config, **given)
    stored = read_json(run.folder / "config.json")
    chosen = {"batch_size": 8, "num_workers": 1, "pin_memory": True, "persistent_workers": True}
    assert chosen.items() <= stored["train_dataloader"].items() and "most_batch_size" not in str(stored)
    assert stored["amp"] is True
    with simulated_gpu(megabytes=900):
        mmx.train(config, resume=True, **given)
        whole = mmx.train(config, data=five_batches, epochs=2, batch=8, cfg_options=SERIAL).run
        assert read_json(mmx.train(config, **given).run / "config.json")["train_dataloader"]["batch_size"] == 2
    on_cpu = Run(mmx.train(config, **{**given, "cfg_options": {}}).run)
    assert "amp" not in read_json(on_cpu.folder / "config.json")
    losses = [[row["train_loss"] for row in each.history] for each in (run, Run(whole), on_cpu)]
    assert losses[0] == losses[1] == pytest.approx(losses[2], rel=1e-3)


@pytest.mark.parametrize("refusal", [None, torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_a_small_card_takes_a_batch_in_parts(refusal, config, five_batches, monkeypatch):
    """With no refusal, it is as on Windows, whose driver slowly goes on in the main memory."""
    from mmpretrain.models import ImageClassifier

    usual, sizes = ImageClassifier.loss, []

    def loss(model, images, samples):
        sizes.append(len(images))
        if refusal and len(images) > 5:
            raise refusal
        return usual(model, images, samples)

    monkeypatch.setattr(ImageClassifier, "loss", loss)
    given = {"data": five_batches, "epochs": 1}
    with simulated_gpu(megabytes=lambda: 200 * sizes[-1]):
        run = mmx.train(config, **given, cfg_options={**SERIAL, "train_dataloader.batch_size": (20, 80)}).run
        stored = read_json(run / "config.json")["train_dataloader"]
        assert (stored["batch_size"], stored["at_once"], sizes[-8:]) == (20, 5, [5] * 8)
        if refusal:
            with pytest.raises(mmx.MmxError, match=r"8 images doesn't fit into the memory of cuda:0.*at_once=4"):
                mmx.train(config, **given, batch=8, cfg_options=SERIAL)


def test_a_card_with_no_bfloat16_trains_in_float16_with_a_scaled_loss(detector, few_shapes, monkeypatch):
    """As a T4 does. The processor stands in for it, since the simulated GPU has no mixed precision."""
    types, scales, stock = set(), [], "mmengine.optim.optimizer.amp_optimizer_wrapper"
    monkeypatch.setattr(f"{stock}.is_cuda_available", lambda: True)
    monkeypatch.setattr(f"{stock}.GradScaler", lambda: scales.append(torch.amp.GradScaler("cpu", 64)) or scales[-1])
    monkeypatch.setattr("mmx.engine.trainer.Trainer._mixed_precision", lambda _: {"type": Float16OptimWrapper})

    def note(layer, inputs, output):
        if isinstance(layer, torch.nn.Conv2d) and output.requires_grad:
            types.add(output.dtype)

    given = {"data": few_shapes, "epochs": 2, "batch": 2, "imgsz": 64, "amp": True}
    with torch.nn.modules.module.register_module_forward_hook(note):
        run = stop_at(1, detector, **given)
        mmx.train(detector, resume=True, **given)
    assert types == {torch.float16} and len(scales) == 2 and np.isfinite(run.history[-1]["train_loss"])


def test_a_loss_that_is_read_late_still_stops_the_run_before_it_is_saved(gpu, config, five_batches, monkeypatch):
    from mmpretrain.models import ImageClassifier

    usual = ImageClassifier.loss

    def spoil():
        monkeypatch.setattr(ImageClassifier, "loss", lambda *given: {"loss": usual(*given)["loss"] + torch.inf})

    with at_step(4, spoil), pytest.raises(mmx.MmxError, match="loss became inf in epoch 1"):
        mmx.train(config, data=five_batches, cfg_options=SERIAL)


@pytest.mark.parametrize(
    ("images", "epochs", "seconds", "step", "memory", "batch"),
    [
        (448, 30, None, lambda size: 0.02, 0.001, 8),
        (2200, 30, None, lambda size: 0.02, 0.001, 32),
        (100_000, 30, None, lambda size: size, 0.001, 64),
        (100_000, 30, None, lambda size: 0.02, 0.02, 16),
        (600, 3000, None, lambda size: 0.02, 0.001, 16),
        (100_000, None, 60, lambda size: max(size / 1000, 0.03), 0.001, 32),
        (100_000, None, 60, lambda size: size / 100, 0.001, 8),
        (100_000, None, 400, lambda size: size / 100, 0.001, 16),
    ],
)
def test_a_batch_grows_as_far_as_steps_and_memory_allow(images, epochs, seconds, step, memory, batch):
    assert grown_batch(8, 64, images, epochs, seconds, lambda size: Cost(step(size), memory * size)) == batch


def test_only_the_command_gets_workers_that_would_run_the_script_again(monkeypatch):
    monkeypatch.setattr(provisioning, "usable_cores", lambda: 8)
    for method, script, workers in ("fork", "mine.py", 7), ("spawn", "mine.py", 0), ("spawn", "mmx.exe", 4):
        monkeypatch.setattr("multiprocessing.get_start_method", lambda allow_none, method=method: method)
        monkeypatch.setattr(sys, "argv", [script])
        assert (usual_workers(), usual_workers(tiled=True)) == (workers, workers * (method == "fork"))


@pytest.mark.parametrize(
    ("name", "major", "gains"), [("Tesla T4", 7, True), ("GTX 1660", 7, False), ("P100", 6, False)]
)
def test_float16_is_for_cards_with_tensor_cores(name, major, gains, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **options: False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: name)
    assert gains_from_mixed_precision(GPU) is gains


@pytest.mark.parametrize("changes", [{}, {"order": "bgr", "power": 0.5}, {"channels": 1, "mean": 0.3, "std": 0.2}])
def test_a_device_normalises_to_the_same_bits(changes):
    spec = replace(Preprocess(crop=8, mean=(0.1, 0.5, 0.7), std=(0.2, 0.3, 0.4)), **changes)
    images = np.random.default_rng(0).integers(0, 256, (2, 9, 8, spec.channels), np.uint8)
    found, wanted = DeviceScaling(spec, torch.device("cpu"))(as_inputs(images)), as_inputs(normalise(images, spec))
    assert torch.equal(found, wanted) and found.stride() == wanted.stride()


@pytest.mark.parametrize("seed", range(6))
def test_a_gpu_assigns_and_scores_boxes_as_the_cpu_does(seed, gpu):
    torch.manual_seed(seed)

    def boxes(*shape):
        corners = torch.rand(*shape, 2) * 60 - 10
        return torch.cat([corners, corners + 1 + torch.rand(*shape, 2) ** 2 * 40], dim=-1)

    given = [torch.randint(2, (12,)), torch.randint(2, (12,)), boxes(12), boxes(2, 64), torch.randn(2, 64, 2)]
    given.append(torch.cartesian_prod(*[torch.arange(4.0, 64, 8)] * 2))

    def losses(image, label, wanted, predicted, logits, points):
        truth, predicted = Truth(image, label, wanted), predicted.clone().requires_grad_()
        box, point, quality = chosen = assign(truth, points, predicted, logits, 5, 4)
        ignored = Truth(image[:3], label[:3], wanted[:3])
        of_boxes = (complete_iou_loss(predicted[image[box], point], wanted[box]) * quality).sum()
        of_boxes.backward()
        of_classes = class_loss(logits, truth, chosen, ignored, points_inside(points, ignored.boxes))
        return [own.detach().cpu() for own in (of_boxes, of_classes, predicted.grad, (quality > 0).sum())]

    torch.testing.assert_close(losses(*(own.to(GPU) for own in given)), losses(*given))
    first, second = boxes(2, 50)
    torch.testing.assert_close(
        complete_iou_loss(first.to(GPU), second.to(GPU)).cpu(), complete_box_iou_loss(first, second)
    )


def test_the_command_predicts_and_explains_there(trained, stripes, gpu):
    given = "predict", trained.run, stripes / "test/down", "--explain"
    found, wanted = (cli_json(*given, "--device", device)["results"] for device in ("cuda", "cpu"))
    assert gpu.sent and [own["centre_share"] for own in found] == pytest.approx([own["centre_share"] for own in wanted])


def test_prediction_is_in_batches_that_shrink_to_fit(shapes, monkeypatch):
    def tables(model):
        return [own.boxes.table for own in mmx.Predictor(model).stream(shapes / "images/train")]

    wanted = tables(on_cpu := mmx.load(DETECTOR))
    with simulated_gpu() as gpu:
        model = mmx.load(DETECTOR)
        assert batch_size(model) == 16 * batch_size(on_cpu)
        gpu.waits.clear()
        found = tables(model)
        assert Counter(gpu.waits) == {"nonzero in dense_head.py": 1, "cpu in dense_head.py": 3}
        usual = model.runtime.network.infer

        def infer(images, request):
            if len(images) > 10:
                raise torch.OutOfMemoryError
            return usual(images, request)

        monkeypatch.setattr(model.runtime.network, "infer", infer)
        found += tables(model)
        assert batch_size(model) <= 10
    assert sum(map(len, wanted)) > 10
    for ours, theirs in zip(found, wanted * 2, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
