import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mmx.engine.depthwise import DepthwiseConv2d, hasten_depthwise_gradients

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="It is for oneDNN's kernels.")


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def results(layer, maps, amp):
    maps = maps.clone().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=amp):
        output = layer(maps)
    output.backward(torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output.dtype))
    return output, maps.grad, *(weight.grad for weight in layer.parameters())


@given(st.integers(2, 40), pairs(1, 9), pairs(1, 3), pairs(0, 4), pairs(0, 8), st.booleans(), st.booleans())
def test_outputs_and_gradients_are_torchs_own(channels, kernel, stride, padding, spare, bias, amp):
    torch.manual_seed(0)
    padding = tuple(min(own, side // 2) for own, side in zip(padding, kernel, strict=True))
    layer = nn.Conv2d(channels, channels, kernel, stride, padding, groups=channels, bias=bias)
    exact = copy.deepcopy(layer).double()
    layer.__class__ = DepthwiseConv2d
    sides = [max(side - 2 * pad, 1) + more for side, pad, more in zip(kernel, padding, spare, strict=True)]
    maps = torch.randn(3, channels, *sides).contiguous(memory_format=torch.channels_last)
    for ours, wanted in zip(results(layer, maps, amp), results(exact, maps.double(), False), strict=True):
        assert (ours - wanted).abs().max() <= (0.03 if amp else 1e-5) * max(wanted.abs().max(), 1)


def test_a_layer_before_it_gets_the_gradient_in_its_own_layout():
    torch.manual_seed(0)
    model = nn.Sequential(nn.InstanceNorm2d(8), nn.Conv2d(8, 8, 5, 2, 2, groups=8))
    wanted = results(model, maps := torch.randn(1, 8, 9, 9), False)[1]
    hasten_depthwise_gradients(model)
    torch.testing.assert_close(results(model, maps, False)[1], wanted)


def test_only_the_layers_with_slow_gradients_change():
    changed = [nn.Conv2d(8, 8, 5, groups=8), nn.Conv2d(8, 8, 3, 2, groups=8)]
    options = {"dilation": 2}, {"padding": 2, "padding_mode": "reflect"}, {"padding": "same"}
    others = [nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 8, 5), nn.Conv2d(8, 16, 5, groups=8)]
    others += [nn.Conv2d(8, 8, 5, groups=8, **own) for own in options]
    model = nn.Sequential(*changed, *others)
    hasten_depthwise_gradients(model)
    assert [layer for layer in model if isinstance(layer, DepthwiseConv2d)] == changed
