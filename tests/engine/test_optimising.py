import copy

import pytest
import torch
from torch import nn

from mmx import MmxError
from mmx.engine.averaging import RecentAverage
from mmx.engine.muon import ConvMuon, orthogonalised


@pytest.mark.parametrize("shape", [(16, 144), (40, 16), (32, 64)])
@pytest.mark.parametrize("size", [1e-12, 1, 1e8])
def test_singular_vectors_stay_and_their_values_come_near_one(shape, size):
    torch.manual_seed(0)
    matrices = torch.randn(3, *shape) * size
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    middle = left.mT @ orthogonalised(matrices) @ right.mT
    values = middle.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(middle, values.diag_embed(), atol=1e-3, rtol=0)
    assert values.min() > 0.6 and values.max() < 1.25


def test_a_gradient_of_low_rank_gains_no_direction():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalised(torch.randn(1, 64, 1) @ torch.randn(1, 1, 576)))[0]
    assert values[0] > 0.6 and values[1] < 0.01
    assert not orthogonalised(torch.zeros(1, 16, 16)).any()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_kernels_step_as_in_torchs_muon_and_the_rest_as_in_adamw(layout):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Conv2d(8, 16, 3), nn.Conv2d(8, 16, 3), nn.Conv2d(32, 32, 5, groups=32), nn.Linear(20, 20))
    start, theirs = copy.deepcopy(ours.to(memory_format=layout)), copy.deepcopy(ours)
    for layer in theirs[:2]:
        layer.weight = nn.Parameter(layer.weight.flatten(1))
    kernels = [layer.weight for layer in theirs[:2]]
    rest = [weight for weight in theirs.parameters() if not any(weight is kernel for kernel in kernels)]
    optimizers = [
        ConvMuon(ours.parameters(), 0.01, 0.1),
        torch.optim.Muon(kernels, 0.01, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, 0.01, (0.9, 0.99), weight_decay=0.1),
    ]
    for _ in range(3):
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.reshape_as(other).clone()
        for optimizer in optimizers:
            optimizer.step()
    for first, own, other in zip(start.parameters(), ours.parameters(), theirs.parameters(), strict=True):
        if own.shape == other.shape:
            torch.testing.assert_close(own, other)
        else:
            # Neither side's singular values are exactly 1.
            assert (own - other.reshape_as(own)).norm() < 0.35 * (own - first).norm()


def test_a_momentum_that_would_grow_is_refused():
    with pytest.raises(MmxError, match="momentum"):
        ConvMuon(nn.Linear(1, 1).parameters(), momentum=5)


def test_the_average_is_the_mean_of_all_steps_with_a_share_of_one():
    model = nn.Sequential(*[nn.BatchNorm1d(1)] * 2)
    average = RecentAverage(model, share=1)
    for value in (1.0, 2.0, 6.0):
        model[0].weight.data.fill_(value)
        model[0].running_mean = torch.tensor([-value])
        average.update_parameters(model)
    assert (average.module[0].weight.item(), average.module[0].running_mean.item()) == pytest.approx((3, -3))
