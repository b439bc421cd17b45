import pytest
import torch
from mmengine.optim import OptimWrapper

from mmx.engine.schedule import Schedule


def sgd():
    return torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=0.1)


def rates(config, epochs, points):
    optimizer = sgd()
    schedule = Schedule(config, OptimWrapper(optimizer), epochs, batches=7)
    return [schedule.advance(point) or optimizer.param_groups[0]["lr"] for point in points]


def test_steps_fall_at_the_same_share_of_any_run():
    config = {"type": "MultiStepLR", "milestones": [50], "gamma": 0.1}
    assert rates(config, 100, [0, 0.499, 0.5, 1]) == pytest.approx([0.1, 0.1, 0.01, 0.01])


def test_one_cycle_agrees_with_torch():
    optimizer = sgd()
    oracle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=200, pct_start=0.1)
    expected = []
    for _ in range(200):
        expected.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        oracle.step()
    config = {"type": "OneCycleLR", "pct_start": 0.1, "convert_to_iter_based": True}
    assert rates(config, 2, [step / 200 for step in range(200)]) == pytest.approx(expected)
