"""Squeeze-and-excitation (Hu et al., CVPR 2018)."""

import torch
from torch import nn


class SEGate(nn.Module):
    """Weighs each channel of (N, channels, H, W) by a sigmoid of the channels' averages.

    As published, a new gate halves every feature. With `identity_start` it is doubled and its last layer starts at
    zero, so it changes nothing until it has learnt something.
    """

    gain: torch.Tensor

    def __init__(self, channels: int, reduction: int = 16, identity_start: bool = False) -> None:
        super().__init__()
        hidden = max(channels // reduction, 1)
        self.squeeze = nn.Linear(channels, hidden, bias=False)
        self.excite = nn.Linear(hidden, channels, bias=False)
        # Stored with the weights, which mean something else under the other gain.
        self.register_buffer("gain", torch.tensor(2.0 if identity_start else 1.0))
        if identity_start:
            nn.init.zeros_(self.excite.weight)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        weights = self.excite(self.squeeze(features.mean(dim=(2, 3))).relu()).sigmoid() * self.gain
        return features * weights[:, :, None, None]
