import pytest
import torch
from torch import nn

from mmx.config.fitting import fit_to_classes
from mmx.config.loading import load_config
from mmx.engine.building import build_model


def test_the_published_config_builds_the_papers_network():
    settings = load_config("mstar_aconvnet_published")[1]
    fit_to_classes(settings, 10)
    model = build_model(settings).eval()
    paper = nn.Sequential(
        *(nn.Conv2d(1, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 6), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(64, 128, 5), nn.ReLU(), nn.Conv2d(128, 10, 3), nn.Flatten()),
    )
    paper.load_state_dict(dict(zip(paper.state_dict(), model.state_dict().values(), strict=True)))
    chips = torch.rand(2, 1, 88, 88)
    torch.testing.assert_close(model(chips), paper(chips))
    assert all((value == 0.1).all() for name, value in model.state_dict().items() if name.endswith("bias"))


@pytest.mark.parametrize("protocol", ["soc", "eoc1", "eoc2_configurations", "eoc2_versions", "confusers"])
def test_the_protocols_share_one_recipe(protocol):
    plain, own = (load_config(f"mstar_{name}")[1] for name in ("aconvnet", protocol))
    for key in ("model", "preprocess", "train_dataloader", "optim_wrapper", "param_scheduler", "custom_hooks"):
        assert own.get(key) == plain.get(key)


def test_the_two_eoc2_protocols_train_for_equally_long():
    first, second = (load_config(f"mstar_eoc2_{name}")[1]["train_cfg"] for name in ("configurations", "versions"))
    assert first == second
