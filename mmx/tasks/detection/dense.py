"""What dense heads share: a batch's true boxes as columns, grids of points, and their assignment to the boxes.

Assignment works on the list of (true box, point inside it) pairs. A table of images x boxes x points would be padded
to the fullest image, and one image with a thousand boxes would take gigabytes.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from mmdet.structures import DetDataSample
from mmengine.model import BaseModule
from torch import nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation

from mmx.ops.nms import selection_of
from mmx.utils.errors import MmxError

SCORE_POWER, IOU_POWER = 0.5, 6.0
_FIRST_SCORE, _NMS_IOU = 0.005, 0.7
_TEST_DEFAULTS = {
    "score_thr": 0.001,
    "nms_pre": 3000,
    "nms": {"iou_threshold": _NMS_IOU},
    "max_per_img": 300,
    "min_bbox_size": 0,
}

_norm = partial(nn.BatchNorm2d, eps=1e-3, momentum=0.03)
_convolution = partial(Conv2dNormActivation, norm_layer=_norm, activation_layer=nn.SiLU, inplace=False)


class SelectingHead(BaseModule):
    """A head whose boxes mmx selects. A subclass gives `loss` and `decode`. `test_cfg` has MMDetection's keys."""

    needs_nms = True

    def __init__(self, test_cfg: dict[str, Any] | None, init_cfg: dict[str, Any] | None) -> None:
        super().__init__(init_cfg)
        if unknown := (test_cfg or {}).keys() - _TEST_DEFAULTS.keys():
            raise MmxError(f"model.test_cfg has no key '{min(unknown)}'. Choose from: {', '.join(_TEST_DEFAULTS)}.")
        self.test_cfg: dict[str, Any] = {**_TEST_DEFAULTS, **(test_cfg or {})}
        if self.test_cfg["nms"]:
            self.test_cfg["nms"] = {"iou_threshold": _NMS_IOU, **self.test_cfg["nms"]}
        selection_of(self, type(self).__name__)


def tower(inputs: int, width: int, depth: int, first_outputs: torch.Tensor, separable: bool = False) -> nn.Sequential:
    """`depth` convolutions of 3 x 3, and one that gives the outputs, which start near `first_outputs`."""
    layers: list[nn.Module] = []
    for channels in [inputs, *[width] * (depth - 1)]:
        if separable:
            depthwise = _convolution(channels, channels, 3, groups=channels)
            layers.append(nn.Sequential(depthwise, _convolution(channels, width, 1)))
        else:
            layers.append(_convolution(channels, width, 3))
    last = nn.Conv2d(width, len(first_outputs), 1)
    last.bias = nn.Parameter(first_outputs.clone())
    return nn.Sequential(*layers, last)


def first_logits(classes: int) -> torch.Tensor:
    """A class tower's `first_outputs`: nearly every point is background."""
    return torch.full((classes,), _FIRST_SCORE / math.sqrt(classes)).logit()


def by_point(towers: Iterable[nn.Module], maps: Sequence[torch.Tensor]) -> torch.Tensor:
    """(N, points, outputs) in float32, from a tower for each map."""
    outputs = (own(features) for own, features in zip(towers, maps, strict=True))
    return torch.cat([output.permute(0, 2, 3, 1).flatten(1, 2) for output in outputs], dim=1).float()


def cell_centres(features: torch.Tensor) -> torch.Tensor:
    """(H * W, 2): x and y of each cell of (N, C, H, W), in cells."""
    rows, columns = (torch.arange(side, device=features.device) + 0.5 for side in features.shape[2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=2).view(-1, 2)


def point_grid(maps: Sequence[torch.Tensor], strides: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor]:
    """Each point's place (points, 2) and stride (points, 1), in pixels."""
    cells = [cell_centres(features) for features in maps]
    steps = torch.cat([torch.full_like(own[:, :1], stride) for own, stride in zip(cells, strides, strict=True)])
    return torch.cat(cells) * steps, steps


def points_inside(points: torch.Tensor, boxes: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The pairs (box's row, point's row), in order of the boxes. `points` is (points, 2): x, y."""
    if not len(boxes):
        return (boxes.new_zeros(0, dtype=torch.long),) * 2
    x, y = points.T.contiguous()
    left, top, right, bottom = boxes.T[:, :, None]
    return ((x >= left) & (x <= right) & (y >= top) & (y <= bottom)).nonzero(as_tuple=True)


class Truth(NamedTuple):
    """One row for each box of a batch. `boxes` is (rows, 4): x1, y1, x2, y2 in pixels."""

    image: torch.Tensor
    label: torch.Tensor
    boxes: torch.Tensor
    outlines: torch.Tensor | None = None

    @classmethod
    def of(cls, samples: Sequence[DetDataSample], field: str = "gt_instances") -> "Truth":
        found = [(index, sample.get(field)) for index, sample in enumerate(samples) if field in sample]
        first = samples[0].gt_instances
        nothing = first.labels[:0]
        return cls(
            torch.cat([nothing, *(torch.full_like(rows.labels, index) for index, rows in found)]),
            torch.cat([nothing, *(rows.labels for _, rows in found)]),
            torch.cat([nothing.float().view(0, 4), *(rows.bboxes for _, rows in found)]),
            torch.cat([first.outlines[:0], *(rows.outlines for _, rows in found)]) if "outlines" in first else None,
        )


class Assignment(NamedTuple):
    """One row for each point that has to predict a box: the box's row, the point's, and the score to aim for.

    A GPU would have to be waited for to learn their number, so there further rows have a `quality` of 0.
    """

    box: torch.Tensor
    point: torch.Tensor
    quality: torch.Tensor


@torch.no_grad()
def assign_aligned(
    truth: Truth, box: torch.Tensor, point: torch.Tensor, iou: torch.Tensor, logits: torch.Tensor, per_box: int
) -> Assignment:
    """Task-aligned assignment (Feng et al., ICCV 2021), among pairs with the `iou` of the point's own box.

    Each true box takes its `per_box` best points. A point that several want goes to the one it fits best.
    """
    image, iou = truth.image[box], iou.clamp(min=1e-4)
    alignment = logits[image, point, truth.label[box]].sigmoid() ** SCORE_POWER * iou**IOU_POWER

    spot, counts = image * logits.shape[1] + point, None
    if box.is_cpu or not len(box):
        rows = _best_of_each(box, alignment, per_box)
        rows = rows[_best_of_each(spot[rows], iou[rows], 1)]
    else:
        rows, counts = _best_of_each_padded(box, alignment, per_box, len(truth.boxes))
        order, rank = _ranked(spot[rows], iou[rows] * counts)
        rows, counts = rows[order], counts[order] & (rank == 0)
    box, point, iou, alignment = box[rows], point[rows], iou[rows], alignment[rows].clamp(min=1e-30)
    if counts is not None:
        iou, alignment = iou * counts, alignment * counts

    def greatest_of_its_box(values: torch.Tensor) -> torch.Tensor:
        return values.new_zeros(len(truth.boxes)).scatter_reduce(0, box, values, "amax")[box]

    return Assignment(
        box, point, alignment / greatest_of_its_box(alignment).clamp(min=1e-30) * greatest_of_its_box(iou)
    )


def _ranked(group: torch.Tensor, value: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows by group and then by falling value, and the place of each within its group."""
    rows = value.argsort(descending=True, stable=True)
    group, order = group[rows].sort(stable=True)
    return rows[order], torch.arange(len(group), device=group.device) - torch.searchsorted(group, group)


def _best_of_each(group: torch.Tensor, value: torch.Tensor, number: int) -> torch.Tensor:
    """The rows of each group's `number` greatest values."""
    rows, rank = _ranked(group, value)
    return rows[rank < number]


def _best_of_each_padded(
    group: torch.Tensor, value: torch.Tensor, number: int, groups: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """`number` rows for each group, and which of them are its own."""
    rows, _ = _ranked(group, value)
    starts = torch.searchsorted(group[rows], torch.arange(groups + 1, device=group.device))
    places = starts[:-1, None] + torch.arange(number, device=group.device)
    return rows[places.clamp(max=len(rows) - 1).flatten()], (places < starts[1:, None]).flatten()


def class_loss(
    logits: torch.Tensor, truth: Truth, chosen: Assignment, ignored: Truth, covered: Sequence[torch.Tensor]
) -> torch.Tensor:
    """Binary cross-entropy, summed. `covered` pairs the `ignored` boxes with their points, which don't count."""
    places = truth.image[chosen.box], chosen.point, truth.label[chosen.box]
    # Added, since a row with no quality may name another's place.
    scores, counted = torch.zeros_like(logits).index_put_(places, chosen.quality, accumulate=True), None
    region, point = covered
    if len(region):
        counted = torch.ones_like(logits)
        counted[ignored.image[region], point, ignored.label[region]] = logits.new_zeros(())
        counted.masked_fill_(scores > 0, 1)
    return functional.binary_cross_entropy_with_logits(logits, scores, counted, reduction="sum")
