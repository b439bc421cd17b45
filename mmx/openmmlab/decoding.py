"""MMDetection's dense heads decode their boxes in the middle of filtering them, which can't be traced for export."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import YOLOXHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead


def can_decode(head: Any) -> bool:
    """Whether the head predicts in the usual way, or in YOLOX's."""
    steps = ("predict_by_feat", "_predict_by_feat_single", "_bbox_post_process")
    usual = all(getattr(type(head), step, None) is getattr(BaseDenseHead, step) for step in steps)
    return usual or type(head) is YOLOXHead


def decode_stock(head: Any, maps: Sequence[torch.Tensor], size: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor]:
    """Boxes (1, places, 4) and scores (1, places, classes) of one image. Scores under the head's threshold are 0."""
    logits, offsets, *factors = head(maps)

    def by_place(levels: Sequence[torch.Tensor], width: int) -> torch.Tensor:
        return torch.cat([level.permute(0, 2, 3, 1).reshape(-1, width) for level in levels])

    scores = by_place(logits, head.cls_out_channels)
    scores = scores.sigmoid() if head.use_sigmoid_cls else scores.softmax(dim=1)[:, :-1]
    weighted = scores * by_place(factors[0], 1).sigmoid() if factors else scores
    sizes, threshold = [level.shape[2:] for level in logits], head.test_cfg.get("score_thr", 0)
    if type(head) is YOLOXHead:
        priors = torch.cat(head.prior_generator.grid_priors(sizes, device="cpu", with_stride=True))
        boxes = head._bbox_decode(priors, by_place(offsets, 4)[None])[0]
        kept = (weighted >= threshold) & (scores == scores.amax(dim=1, keepdim=True))
    else:
        priors = torch.cat(head.prior_generator.grid_priors(sizes, device="cpu"))
        boxes = head.bbox_coder.decode(priors, by_place(offsets, 4))
        limits = torch.stack([torch.as_tensor(side) for side in (size[1], size[0]) * 2]).float()
        boxes, kept = torch.minimum(boxes.clamp(min=0), limits), scores > threshold
    return boxes[None], (weighted * kept)[None]
