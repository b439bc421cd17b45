import torch
from torch import nn


class ECA(nn.Module):
    """Weighs each channel by its neighbours' averages (Wang et al., CVPR 2020). It starts as the identity."""

    def __init__(self, channels: int, kernel: int = 3) -> None:
        super().__init__()
        self.mix = nn.Conv1d(1, 1, kernel, padding=kernel // 2, bias=False)
        nn.init.zeros_(self.mix.weight)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        weights = self.mix(features.mean(dim=(2, 3))[:, None]).sigmoid() * 2
        return features * weights[:, 0, :, None, None]
