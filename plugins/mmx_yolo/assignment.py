"""Task-aligned assignment (Feng et al., ICCV 2021).

It works on the list of (true box, point inside it) pairs. A table of images x boxes x points would be padded to the
fullest image, and one image with a thousand boxes would take gigabytes.
"""

from typing import NamedTuple

import torch
from mmdet.structures.bbox import bbox_overlaps

from mmx_yolo.dense_head import Truth, points_inside

SCORE_POWER, IOU_POWER = 0.5, 6.0


class Assignment(NamedTuple):
    """One row for each point that has to predict a box: the box's row, the point's, and the score to aim for."""

    box: torch.Tensor
    point: torch.Tensor
    quality: torch.Tensor


@torch.no_grad()
def assign(
    truth: Truth, points: torch.Tensor, boxes: torch.Tensor, logits: torch.Tensor, per_box: int, least_side: float
) -> Assignment:
    """Each true box takes its `per_box` best points. A point that several want goes to the one it fits best.

    `boxes` (N, points, 4) and `logits` (N, points, classes) are the predictions. A box reaches at least `least_side`
    pixels for its candidates, so that one between the points still gets some.
    """
    centres, sides = (truth.boxes[:, :2] + truth.boxes[:, 2:]) / 2, truth.boxes[:, 2:] - truth.boxes[:, :2]
    reach = sides.clamp(min=least_side) / 2
    box, point = points_inside(points, torch.cat([centres - reach, centres + reach], dim=1))
    image = truth.image[box]
    iou = bbox_overlaps(boxes[image, point], truth.boxes[box], is_aligned=True).clamp(min=1e-4)
    alignment = logits[image, point, truth.label[box]].sigmoid() ** SCORE_POWER * iou**IOU_POWER

    rows = _best_of_each(box, alignment, per_box)
    rows = rows[_best_of_each(image[rows] * len(points) + point[rows], iou[rows], 1)]
    box, point, iou, alignment = box[rows], point[rows], iou[rows], alignment[rows].clamp(min=1e-30)

    def greatest_of_its_box(values: torch.Tensor) -> torch.Tensor:
        return values.new_zeros(len(truth.boxes)).scatter_reduce(0, box, values, "amax")[box]

    return Assignment(box, point, alignment / greatest_of_its_box(alignment) * greatest_of_its_box(iou))


def _best_of_each(group: torch.Tensor, value: torch.Tensor, number: int) -> torch.Tensor:
    """The rows of each group's `number` greatest values."""
    rows = value.argsort(descending=True, stable=True)
    group, order = group[rows].sort(stable=True)
    rank = torch.arange(len(group), device=group.device) - torch.searchsorted(group, group)
    return rows[order[rank < number]]
