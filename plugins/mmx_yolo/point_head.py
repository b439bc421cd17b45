"""The anchor-free head of YOLOv8, with YOLOv10's one-to-one branch (Wang et al., NeurIPS 2024) and YOLO26's sides."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from mmdet.structures import DetDataSample
from torch import nn

from mmx.api import Truth, Variable, by_point, class_loss, first_logits, point_grid, points_inside, tower
from mmx_yolo.assignment import assign
from mmx_yolo.dense_head import DenseHead
from mmx_yolo.losses import complete_iou_loss

BINS = 16
_FIRST_REACH = 2.0


class Branch(nn.Module):
    """From feature maps to class logits (N, points, classes) and sides (N, points, 4, bins)."""

    def __init__(
        self,
        in_channels: Sequence[int],
        classes: int,
        box_width: int,
        class_width: int,
        depth: int,
        separable: bool,
        bins: int = BINS,
    ) -> None:
        super().__init__()
        # Boxes start a few cells wide. From even bins they would be 15, and overlap their objects too little to learn.
        near = (-0.4 * torch.arange(bins)).repeat(4) if bins > 1 else torch.full((4,), _FIRST_REACH)
        rare = first_logits(classes)
        self.sides = nn.ModuleList(tower(inputs, box_width, depth, near) for inputs in in_channels)
        self.classes = nn.ModuleList(tower(inputs, class_width, depth, rare, separable) for inputs in in_channels)

    def forward(self, maps: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        return by_point(self.classes, maps), by_point(self.sides, maps).unflatten(2, (4, -1))


class YoloPointHead(DenseHead, Variable):
    """Each point of each feature map scores the classes, and gives its distance to a box's sides as a distribution.

    `one_to_one` adds a second branch that learns one point for each object. It alone predicts, with no NMS.
    `separable` makes the class towers depthwise. YOLO11 has that, and YOLOv10 both. So has YOLO26, whose `bins` is 1:
    it gives each distance as one number. The widths default to the published ones.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int] = (8, 16, 32),
        one_to_one: bool = False,
        separable: bool = False,
        box_width: int | None = None,
        class_width: int | None = None,
        depth: int = 2,
        points_per_box: int = 10,
        class_weight: float = 0.5,
        box_weight: float = 7.5,
        side_weight: float = 1.5,
        train_cfg: dict[str, Any] | None = None,
        test_cfg: dict[str, Any] | None = None,
        init_cfg: dict[str, Any] | None = None,
        bins: int = BINS,
    ) -> None:
        super().__init__(test_cfg, init_cfg)
        self.num_classes, self.strides, self.points_per_box = num_classes, strides, points_per_box
        self.weights = {"loss_class": class_weight, "loss_box": box_weight, "loss_side": side_weight}
        box_width = box_width or max(in_channels[0] // 4, 4 * bins, 16)
        class_width = class_width or max(in_channels[0], min(num_classes, 100))
        branch = partial(Branch, in_channels, num_classes, box_width, class_width, depth, separable, bins)
        self.one_to_many = branch()
        self.one_to_one = branch() if one_to_one else None
        self.needs_nms = not one_to_one
        # A fixed parameter, as the published parameter counts have it.
        self.bins = nn.Parameter(torch.arange(float(bins)), requires_grad=False) if bins > 1 else None

    @staticmethod
    def fit_to_weights(config: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
        """The class towers' width depends on the number of classes. Keeping the file's keeps those layers."""
        last = tensors.get(f"one_to_many.classes.0.{config.get('depth', 2)}.weight")
        return {} if last is None or config.get("class_width") else {"class_width": last.shape[1]}

    def forward(self, maps: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        return (self.one_to_one or self.one_to_many)(maps)

    def decode(self, maps: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        logits, sides = self(maps)
        return self._boxes(sides, *point_grid(maps, self.strides)), logits.sigmoid()

    def loss(self, maps: Sequence[torch.Tensor], samples: Sequence[DetDataSample]) -> dict[str, torch.Tensor]:
        given = *point_grid(maps, self.strides), Truth.of(samples), Truth.of(samples, "ignored_instances")
        losses = self._branch_loss(self.one_to_many(maps), self.points_per_box, *given)
        if self.one_to_one:
            # Its sparse targets would only slow down the features' learning.
            single = self._branch_loss(self.one_to_one([features.detach() for features in maps]), 1, *given)
            losses |= {f"{name}_one_to_one": value for name, value in single.items()}
        return losses

    def _boxes(self, sides: torch.Tensor, points: torch.Tensor, strides: torch.Tensor) -> torch.Tensor:
        # Not a matrix product, which mixed precision would round to bfloat16.
        cells = sides[..., 0] if self.bins is None else (sides.softmax(dim=-1) * self.bins).sum(dim=-1)
        distances = cells * strides
        return torch.cat([points - distances[..., :2], points + distances[..., 2:]], dim=-1)

    def _branch_loss(
        self,
        outputs: tuple[torch.Tensor, torch.Tensor],
        per_box: int,
        points: torch.Tensor,
        strides: torch.Tensor,
        truth: Truth,
        ignored: Truth,
    ) -> dict[str, torch.Tensor]:
        logits, sides = outputs
        predicted = self._boxes(sides.detach(), points, strides)
        box, point, quality = chosen = assign(truth, points, predicted, logits, per_box, least_side=min(self.strides))
        image, wanted = truth.image[box], truth.boxes[box]
        loss_class = class_loss(logits, truth, chosen, ignored, points_inside(points, ignored.boxes))

        extent = points.amax(dim=0).repeat(2)
        sides, points, strides = sides[image, point], points[point], strides[point]
        distances = torch.cat([points - wanted[:, :2], wanted[:, 2:] - points], dim=1) / strides
        boxes = self._boxes(sides, points, strides)
        if self.bins is None:
            # In shares of the input's sides. It also turns back a box that is inside out, for which IoU can't.
            side_loss = (sides[..., 0] - distances).abs() * strides / extent
            boxes = torch.cat([boxes[:, :2], boxes[:, 2:].maximum(boxes[:, :2].detach() + 0.01)], dim=1)
        else:
            # Distribution focal loss (Li et al., NeurIPS 2020): the two bins around a distance share it by nearness.
            shares = (1 - (distances.clamp(0, len(self.bins) - 1)[..., None] - self.bins).abs()).clamp(min=0)
            side_loss = -(sides.log_softmax(dim=2) * shares).sum(dim=2)
        losses = {
            "loss_class": loss_class,
            "loss_box": (complete_iou_loss(boxes, wanted) * quality).sum(),
            "loss_side": (side_loss.mean(dim=1) * quality).sum(),
        }
        return {name: value * self.weights[name] / quality.sum().clamp(min=1) for name, value in losses.items()}
