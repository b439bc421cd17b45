import copy
import re

import pytest
import torch
from torch.overrides import TorchFunctionMode

from mmx import MmxError
from mmx.engine import device
from mmx.engine.device import choose_device, has_fast_bfloat16, subsample_narrow_shortcuts, use_fast_layout
from mmx.engine.network import stacked
from mmx.utils.distributed import group
from support import ROOT


def test_narrow_strided_shortcuts_lose_their_stride_and_compute_the_same():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(4, 16, 1, (2, 3)), torch.nn.Conv2d(16, 8, 1, 2))
    changed, images = copy.deepcopy(model), torch.randn(2, 4, 15, 16)
    subsample_narrow_shortcuts(changed)
    assert [layer.stride for layer in changed] == [(1, 1), (2, 2)]
    assert changed.state_dict().keys() == model.state_dict().keys()
    torch.testing.assert_close(copy.deepcopy(changed)(images), model(images))


class LikeMps(TorchFunctionMode):
    """Refuses what Apple's GPUs fail at."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if re.search("batch_norm|pool2d", function.__name__):
            assert arguments[0].stride() == torch.empty(arguments[0].shape).stride(), "channels-last"
        if function.__name__.startswith("scatter_reduce"):
            assert arguments[0].dtype == torch.float32, "integers"
        assert not any(torch.is_tensor(own) and own.is_complex() for own in arguments), "complex numbers"
        return function(*arguments, **(keywords or {}))


@pytest.mark.parametrize("channels", [1, 3])
def test_on_mps_no_layer_gets_channels_last_and_the_gradients_are_the_same(channels):
    torch.manual_seed(0)
    layers = torch.nn.BatchNorm2d(channels), torch.nn.Conv2d(channels, 4, 3), torch.nn.BatchNorm2d(4)
    usual = torch.nn.Sequential(*layers, torch.nn.ReLU(inplace=True), torch.nn.MaxPool2d(2))
    model, images, seen = copy.deepcopy(usual), stacked(list(torch.randn(2, channels, 10, 10))), []
    with LikeMps(), pytest.raises(AssertionError, match="channels-last"):
        copy.deepcopy(model)(images)
    use_fast_layout(model, torch.device("mps"))
    gradient = torch.randn(2, 4, 4, 4).contiguous(memory_format=torch.channels_last)
    with LikeMps():
        (output := model(images)).register_hook(seen.append)
    output.backward(gradient)
    usual(images).backward(gradient)
    assert seen[0].is_contiguous()
    torch.testing.assert_close(model[1].weight.grad, usual[1].weight.grad, atol=1e-4, rtol=1e-4)


def test_the_heads_train_with_what_mps_has():
    from mmdet.structures import DetDataSample
    from mmengine.structures import InstanceData

    from mmx_rotated.head import RotatedPointHead
    from mmx_yolo.anchor_head import YoloAnchorHead
    from mmx_yolo.point_head import YoloPointHead

    sample = DetDataSample(metainfo={"img_shape": (64, 64)})
    sample.gt_instances = InstanceData(bboxes=torch.tensor([[8.0, 8, 40, 40]] * 2), labels=torch.tensor([0, 1]))
    sample.gt_instances.outlines = sample.gt_instances.bboxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].view(2, 4, 2)
    heads = YoloAnchorHead(2, [8], [8], width=8), YoloPointHead(2, [8], [8], box_width=8), RotatedPointHead(2, [8], [8])
    for head in heads:
        use_fast_layout(head, torch.device("mps"))
        with LikeMps():
            losses = head.loss([stacked([torch.randn(8, 8, 8)])], [sample])
        assert 0 < sum(losses.values()) < torch.inf


@pytest.fixture
def cards(monkeypatch):
    """Each GPU's error at its first computation, or None."""
    errors, ones = [], torch.ones

    def on_card(*size, device="cpu", **options):
        if str(device).startswith("cuda") and (error := errors[torch.device(device).index]):
            raise RuntimeError(f"CUDA error: {error}\nCUDA kernel errors might be asynchronously reported")
        return ones(*size, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", errors.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "GeForce GTX 1060")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", on_card)
    return errors


def test_a_card_that_is_too_old_is_passed_over_unless_it_is_asked_for(cards, monkeypatch, capsys):
    cards.append("no kernel image is available for execution on the device")
    assert choose_device(None).type == "cpu" and "GTX 1060" in capsys.readouterr().err
    with pytest.raises(MmxError, match=r"GTX 1060.*--device cpu"):
        choose_device("cuda")
    cards.append(None)
    assert str(choose_device(None)) == "cuda:1"
    cards[1] = "CUDA-capable device(s) is/are busy or unavailable"
    with pytest.raises(MmxError, match=r"cuda:1 .*busy or unavailable\).*--device cpu"):
        choose_device("1")
    monkeypatch.setattr(group, "size", 2)
    with pytest.raises(MmxError, match="too old"):
        choose_device(None)


def test_a_cpu_build_of_torch_beside_a_card_is_named(cards, monkeypatch, capsys):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    for name, program, told in (None, None, False), ("cpu", "nvidia-smi", False), (None, "nvidia-smi", True):
        monkeypatch.setattr("shutil.which", lambda _, program=program: program)
        assert choose_device(name).type == "cpu" and ("without CUDA" in capsys.readouterr().err) == told
    with pytest.raises(MmxError, match=r"no device 'cuda'.*\n.*without CUDA.*pytorch.org"):
        choose_device("cuda")


@pytest.mark.parametrize(("flag", "fast"), [("avx512_bf16", True), ("amx_tile", True), ("avx2", False)])
def test_bfloat16_is_found_with_old_and_new_releases_of_torch(flag, fast, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": False, flag: True}, raising=False)
    assert has_fast_bfloat16(torch.device("cpu")) is fast
    monkeypatch.delattr(torch.cpu, "get_capabilities")
    monkeypatch.setattr(device, "cpu_flags", lambda: {flag})
    assert has_fast_bfloat16(torch.device("cpu")) is fast


def test_no_private_name_of_torch_is_used():
    private = re.compile(r"\btorch(\.\w+)*(\.| import )_(?!_)|\._(load_from_state_dict|shutdown_workers|modules)\b")
    files = [file for folder in ("mmx", "plugins", "cli") for file in (ROOT / folder).rglob("*.py")]
    assert files and [file.name for file in files if private.search(file.read_text("utf-8"))] == []
