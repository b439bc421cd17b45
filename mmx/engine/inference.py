"""A detector's forward pass on preprocessed images, for validation and prediction alike."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample


def describe_input(sample: DetDataSample, image: torch.Tensor) -> DetDataSample:
    """To MMDetection the framed image (C, H, W) is the original, so its boxes stay in pixels of the input."""
    shape = tuple(image.shape[1:])
    sample.set_metainfo({"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)})
    return sample


def stacked(images: Sequence[torch.Tensor]) -> torch.Tensor:
    """Images of (C, H, W) as one batch in the channels-last layout."""
    return torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)


def detect(
    model: Any, images: Sequence[torch.Tensor], samples: Sequence[DetDataSample] | None = None
) -> list[DetDataSample]:
    """Only images of one shape share a pass, since padding would make an image's boxes depend on its neighbours."""
    samples = samples or [describe_input(DetDataSample(), image) for image in images]
    groups = defaultdict(list)
    for index, image in enumerate(images):
        groups[image.shape].append(index)
    outputs: dict[int, DetDataSample] = {}
    for group in groups.values():
        batch = {"inputs": stacked([images[i] for i in group]), "data_samples": [samples[i] for i in group]}
        outputs.update(zip(group, model.test_step(batch), strict=True))
    return [outputs[index] for index in range(len(images))]


def as_table(output: DetDataSample) -> np.ndarray:
    """Rows of x1, y1, x2, y2, score and label."""
    found = output.pred_instances
    return torch.column_stack([found.bboxes.float(), found.scores.float(), found.labels.float()]).cpu().numpy()
