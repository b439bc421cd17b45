"""Grad-CAM (Selvaraju et al., ICCV 2017) for any MMPretrain classifier with a convolutional map."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch

from mmx.errors import MmxError
from mmx.heat import Heat

# On fewer, the centre can't be told from the rim.
_LEAST_CELLS = 4


def grad_cam(model: Any, images: torch.Tensor) -> list[tuple[np.ndarray, Heat]]:
    """Each image's class probabilities, and the heat for its likeliest class against the mean of all.

    Each cell keeps its own gradient. Before average pooling they are all equal, and this is Grad-CAM as published.
    Elsewhere their mean would mark places that had no say (Draelos and Carin, 2020).
    """
    inputs = model.data_preprocessor({"inputs": images})["inputs"]
    layer, border = (
        model.backbone.heat_layer() if hasattr(model.backbone, "heat_layer") else (_last_map(model, inputs), 0)
    )
    maps: list[torch.Tensor] = []

    def start_gradients(layer: torch.nn.Module, arguments: Any, output: torch.Tensor) -> torch.Tensor:
        maps.append(output.detach().requires_grad_())
        torch.set_grad_enabled(True)
        # A copy, which the next layer may change in place.
        return maps[-1].clone()

    # No gradients up to the layer, so no memory for them.
    with torch.no_grad(), layer.register_forward_hook(start_gradients):
        logits = model.head(model.extract_feat(inputs))
        (gradients,) = torch.autograd.grad((logits.amax(dim=1) - logits.mean(dim=1)).sum(), maps[-1])
    cells = (gradients * maps[-1].detach()).sum(dim=1).relu().cpu().numpy()
    probabilities = logits.detach().softmax(dim=1).cpu().numpy()
    return [(row, Heat(own, border / inputs.shape[-1])) for row, own in zip(probabilities, cells, strict=True)]


@torch.no_grad()
def _last_map(model: Any, inputs: torch.Tensor) -> torch.nn.Module:
    """Of the backbone's layers that give its smallest map of enough cells, the last outermost one."""
    if not hasattr(model, "_heat_layers"):
        found: list[tuple[int, int, int, torch.nn.Module]] = []

        def note(depth: int, layer: torch.nn.Module, arguments: Any, output: Any) -> None:
            if (
                isinstance(output, torch.Tensor)
                and output.ndim == 4
                and output.shape[2] == output.shape[3] >= _LEAST_CELLS
            ):
                found.append((output.shape[2], depth, -len(found), layer))

        with ExitStack() as hooks:
            for name, layer in model.backbone.named_modules():
                hooks.enter_context(layer.register_forward_hook(partial(note, name.count("."))))
            model.backbone(inputs[:1])
        model._heat_layers = [min(found)[-1]] if found else []
    if not model._heat_layers:
        raise MmxError("--explain needs a backbone with a feature map, and this one has none.")
    return model._heat_layers[0]
