"""For a teacher that was trained in mixed precision. On a CPU, DINOv2 takes under half the time in it."""

from typing import Any

import torch

from mmx.api import has_fast_bfloat16, widened


def run_backbone_in_bfloat16(network: Any) -> None:
    """Only the backbone, so that boxes keep their exact coordinates."""
    backbone = getattr(network.model, "backbone", None)
    if backbone is None or not has_fast_bfloat16(network.device):
        return
    exact = backbone.forward

    def forward(*inputs: Any, **options: Any) -> Any:
        with torch.autocast(network.device.type, torch.bfloat16):
            outputs = exact(*inputs, **options)
        return widened(outputs)

    backbone.forward = forward
