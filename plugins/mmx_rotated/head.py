"""An anchor-free head for rotated boxes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures import DetDataSample
from torch import nn

from mmx.api import (
    SelectingHead,
    Truth,
    assign_aligned,
    by_point,
    class_loss,
    first_logits,
    point_grid,
    points_inside,
    tower,
)
from mmx_rotated import coding
from mmx_rotated.losses import gaussian_iou
from mmx_rotated.quadrilaterals import half_sides, in_own_axes, iou

# Boxes start as upright squares, so many cells wide.
_FIRST_SIZE = 2.0
_MOST_LOG_SIZE = 6.0
# A square of so many strides holds a point at any angle.
_LEAST_REACH = 1.5


class RotatedPointHead(SelectingHead):
    """Each point of each feature map scores the classes, and gives a box as `mmx_rotated.coding` has it.

    The box's loss is of its exact IoU, of its IoU as a Gaussian, and of the distance between the codes.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        strides: Sequence[int] = (8, 16, 32),
        box_width: int = 48,
        class_width: int = 32,
        depth: int = 1,
        points_per_box: int = 10,
        class_weight: float = 1.0,
        iou_weight: float = 3.0,
        gaussian_weight: float = 3.0,
        code_weight: float = 1.0,
        train_cfg: dict[str, Any] | None = None,
        test_cfg: dict[str, Any] | None = None,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(test_cfg, init_cfg)
        self.num_classes, self.strides, self.points_per_box = num_classes, strides, points_per_box
        self.weights = {
            "loss_class": class_weight,
            "loss_iou": iou_weight,
            "loss_gaussian": gaussian_weight,
            "loss_code": code_weight,
        }
        square = torch.tensor([0, 0, math.log(_FIRST_SIZE), 0, 0, 1, 0])
        rare = first_logits(num_classes)
        self.shapes = nn.ModuleList(tower(inputs, box_width, depth, square) for inputs in in_channels)
        self.classes = nn.ModuleList(tower(inputs, class_width, depth, rare) for inputs in in_channels)

    def forward(self, maps: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """Class logits (N, points, classes), and coded boxes (N, points, 7) in pixels."""
        points, strides = point_grid(maps, self.strides)
        offsets, log_sizes, vectors = by_point(self.shapes, maps).split([2, 1, 4], dim=2)
        sizes = log_sizes.clamp(-_MOST_LOG_SIZE, _MOST_LOG_SIZE).exp() * strides
        return by_point(self.classes, maps), torch.cat([points + offsets * strides, sizes, vectors], dim=2)

    def decode(self, maps: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """Coded boxes, and scores. Corners would trade places between runtimes that round differently."""
        logits, shapes = self(maps)
        return shapes, logits.sigmoid()

    def loss(self, maps: Sequence[torch.Tensor], samples: Sequence[DetDataSample]) -> dict[str, torch.Tensor]:
        (logits, shapes), (points, _) = self(maps), point_grid(maps, self.strides)
        truth, ignored = Truth.of(samples), Truth.of(samples, "ignored_instances")
        assert truth.outlines is not None and ignored.outlines is not None
        with torch.no_grad():
            box, point = _points_inside(points, truth.outlines, _LEAST_REACH * min(self.strides))
            fits = gaussian_iou(coding.decode(shapes[truth.image[box], point], torch), truth.outlines[box])
            box, point, quality = chosen = assign_aligned(truth, box, point, fits, logits, self.points_per_box)

        shapes, wanted = shapes[truth.image[box], point], truth.outlines[box]
        found, codes = coding.decode(shapes, torch), coding.encode(wanted, torch)
        losses = {
            "loss_class": class_loss(logits, truth, chosen, ignored, _points_inside(points, ignored.outlines, 0)),
            "loss_iou": ((1 - iou(found, wanted)) * quality).sum(),
            "loss_gaussian": ((1 - gaussian_iou(found, wanted)) * quality).sum(),
            "loss_code": ((shapes - codes)[:, 3:].unflatten(1, (2, 2)).norm(dim=2).sum(dim=1) * quality).sum(),
        }
        return {name: value * self.weights[name] / quality.sum().clamp(min=1) for name, value in losses.items()}


def _points_inside(points: torch.Tensor, quads: torch.Tensor, least_side: float) -> tuple[torch.Tensor, torch.Tensor]:
    """The pairs (box's row, point's row). A box counts as at least `least_side` pixels long and wide."""
    if not len(quads):
        return (quads.new_zeros(0, dtype=torch.long),) * 2
    box, point = points_inside(points, torch.cat([quads.amin(1) - least_side, quads.amax(1) + least_side], dim=1))
    reach = (least_side / 2 / torch.stack(half_sides(quads), dim=1).norm(dim=2)).clamp(min=1)
    places = torch.cat(in_own_axes(points[point, None], quads[box]), dim=1)
    inside = (places.abs() <= reach[box]).all(dim=1).nonzero()[:, 0]
    return box[inside], point[inside]
