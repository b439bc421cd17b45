"""AConvNet as an MMPretrain backbone and head. The defaults are the published network."""

from typing import Any

import torch
from mmengine.model import BaseModule
from mmpretrain.models import ClsHead
from torch import nn

KERNELS = (5, 5, 6, 5)
SMALLEST_INPUT = 88


def _convolution(inputs: int, outputs: int, kernel: int, bias: bool = True) -> nn.Conv2d:
    convolution = nn.Conv2d(inputs, outputs, kernel, bias=bias)
    nn.init.kaiming_uniform_(convolution.weight, nonlinearity="relu")
    if convolution.bias is not None:
        nn.init.constant_(convolution.bias, 0.1)
    return convolution


class AConvNet(BaseModule):
    """From (N, in_channels, 88, 88) to one feature map of (N, widths[-1], 3, 3). Larger inputs give larger maps."""

    def __init__(
        self,
        in_channels: int = 1,
        widths: tuple[int, int, int, int] = (16, 32, 64, 128),
        batch_norm: bool = False,
        dropout: float = 0.5,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        layers: list[nn.Module] = []
        for index, (width, kernel) in enumerate(zip(widths, KERNELS, strict=True)):
            layers.append(_convolution(widths[index - 1] if index else in_channels, width, kernel, not batch_norm))
            # The paper pools after the ReLU. The two commute, and pooling first leaves a quarter of the work.
            if index < len(KERNELS) - 1:
                layers.append(nn.MaxPool2d(2))
            if batch_norm:
                layers.append(nn.BatchNorm2d(width))
            layers.append(nn.ReLU(inplace=True))
        self.layers = nn.Sequential(*layers, nn.Dropout(dropout))

    def heat_layer(self) -> tuple[nn.Module, int]:
        """For Grad-CAM: the second block's map, and the pixels that its lack of padding loses on each side.

        The last map has 3 x 3 cells, each of which sees most of the chip.
        """
        return [layer for layer in self.layers if isinstance(layer, nn.ReLU)][1], 6

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor]:
        if min(images.shape[-2:]) < SMALLEST_INPUT:
            raise ValueError(f"AConvNet needs {SMALLEST_INPUT} x {SMALLEST_INPUT} pixels or more.")
        return (self.layers(images),)


class AConvNetHead(ClsHead):
    """From (N, in_channels, 3, 3) to (N, num_classes). On a larger map the scores are averaged over positions."""

    def __init__(
        self,
        num_classes: int,
        in_channels: int = 128,
        loss: dict[str, Any] | None = None,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(loss=loss or {"type": "CrossEntropyLoss"}, init_cfg=init_cfg)
        self.classifier = _convolution(in_channels, num_classes, 3)

    def forward(self, feats: tuple[torch.Tensor, ...]) -> torch.Tensor:
        return self.classifier(self.pre_logits(feats)).mean(dim=(2, 3))
