"""What the YOLO heads share: a batch's true boxes as columns, and the way from dense scores to detections."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.structures import DetDataSample
from mmengine.model import BaseModule
from mmengine.structures import InstanceData
from torchvision.ops import batched_nms

from mmx.errors import MmxError

_TEST_DEFAULTS = {
    "score_thr": 0.001,
    "nms_pre": 3000,
    "nms": {"iou_threshold": 0.7},
    "max_per_img": 300,
    "min_bbox_size": 0,
}


class Truth(NamedTuple):
    """One row for each box of a batch. `boxes` is (rows, 4): x1, y1, x2, y2 in pixels."""

    image: torch.Tensor
    label: torch.Tensor
    boxes: torch.Tensor

    @classmethod
    def of(cls, samples: Sequence[DetDataSample], field: str = "gt_instances") -> "Truth":
        found = [(index, sample.get(field)) for index, sample in enumerate(samples) if field in sample]
        nothing = samples[0].gt_instances.labels[:0]
        return cls(
            torch.cat([nothing, *(torch.full_like(rows.labels, index) for index, rows in found)]),
            torch.cat([nothing, *(rows.labels for _, rows in found)]),
            torch.cat([nothing.float().view(0, 4), *(rows.bboxes for _, rows in found)]),
        )


def points_inside(points: torch.Tensor, boxes: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The pairs (box's row, point's row), in order of the boxes. `points` is (points, 2): x, y."""
    x, y = points.T.contiguous()
    left, top, right, bottom = boxes.T[:, :, None]
    return ((x >= left) & (x <= right) & (y >= top) & (y <= bottom)).nonzero(as_tuple=True)


def cell_centres(features: torch.Tensor) -> torch.Tensor:
    """(H * W, 2): x and y of each cell of (N, C, H, W), in cells."""
    rows, columns = (torch.arange(side, device=features.device) + 0.5 for side in features.shape[2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=2).view(-1, 2)


class DenseHead(BaseModule):
    """A subclass gives `loss` and `decode`. `test_cfg` has MMDetection's keys."""

    needs_nms = True

    def __init__(self, test_cfg: dict[str, Any] | None, init_cfg: dict[str, Any] | None) -> None:
        super().__init__(init_cfg)
        if unknown := (test_cfg or {}).keys() - _TEST_DEFAULTS.keys():
            raise MmxError(f"model.test_cfg has no key '{min(unknown)}'. Choose from: {', '.join(_TEST_DEFAULTS)}.")
        self.test_cfg: dict[str, Any] = {**_TEST_DEFAULTS, **(test_cfg or {})}
        if (self.test_cfg["nms"] or {}).get("type", "nms") != "nms":
            raise MmxError("The YOLO heads have plain NMS only. Set model.test_cfg.nms.type to 'nms'.")
        # MMDetection's way to say that there is no limit.
        self.test_cfg |= {key: sys.maxsize for key in ("nms_pre", "max_per_img") if self.test_cfg[key] <= 0}

    def decode(self, maps: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """Boxes (N, places, 4) as corners in pixels, and their scores (N, places, classes), both in float32."""
        raise NotImplementedError

    def predict(
        self, maps: Sequence[torch.Tensor], samples: Sequence[DetDataSample], rescale: bool = False
    ) -> list[InstanceData]:
        results = []
        for sample, boxes, scores in zip(samples, *self.decode(maps), strict=True):
            found = self._select(boxes, scores)
            found.bboxes = found.bboxes.clamp(min=0).minimum(boxes.new_tensor(sample.img_shape[1::-1]).repeat(2))
            if rescale:
                found.bboxes = found.bboxes / boxes.new_tensor(sample.scale_factor).repeat(2)
            results.append(found)
        return results

    def _select(self, boxes: torch.Tensor, scores: torch.Tensor) -> InstanceData:
        settings, classes = self.test_cfg, scores.shape[1]
        large_enough = (boxes[:, 2:] - boxes[:, :2]).amin(dim=1, keepdim=True) > settings["min_bbox_size"]
        (candidates,) = ((scores > settings["score_thr"]) & large_enough).flatten().nonzero(as_tuple=True)
        scores, order = scores.flatten()[candidates].topk(min(settings["nms_pre"], len(candidates)))
        boxes, labels = boxes[candidates[order] // classes], candidates[order] % classes
        if self.needs_nms and settings["nms"]:
            kept = batched_nms(boxes, scores, labels, settings["nms"]["iou_threshold"])
            boxes, scores, labels = boxes[kept], scores[kept], labels[kept]
        most = settings["max_per_img"]
        return InstanceData(bboxes=boxes[:most], scores=scores[:most], labels=labels[:most])
