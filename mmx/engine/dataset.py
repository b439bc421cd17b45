"""A split as a torch data set. For a small network, decoding and packing each sample cost more than training on it."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from mmcv.transforms import Compose
from mmpretrain.structures import DataSample

from mmx.data import Sample
from mmx.engine.seeding import seed_everything
from mmx.engine.transforms import FrameImage, ScaleImage
from mmx.errors import MmxError, describe
from mmx.files import shown
from mmx.machine import map_ahead
from mmx.messages import log, progress
from mmx.preprocess import Preprocess


def as_inputs(images: np.ndarray) -> torch.Tensor:
    """(N, H, W, C) as (N, C, H, W) without a copy, which is the channels-last layout."""
    return torch.from_numpy(images).permute(0, 3, 1, 2)


class CachedImages(torch.utils.data.Dataset):
    """Frames each image once, keeps up to `cache_mb` of them, and runs `pipeline` on a copy at each draw.

    The pipeline gets images `margin` pixels wider on every side than the network's input, and must cut them to it.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        classes: Sequence[str],
        preprocess: Preprocess,
        pipeline: Sequence[dict[str, Any]] = (),
        margin: int = 0,
        cache_mb: float = 1024,
    ) -> None:
        self.samples = samples
        self.labels = [sample.label for sample in samples]
        self.metainfo = {"classes": list(classes)}
        self.frame = FrameImage(margin, **asdict(preprocess))
        self.pipeline = Compose(list(pipeline))
        self.scale = ScaleImage(**asdict(preprocess))
        self.shape = (preprocess.size, preprocess.size, preprocess.channels)
        kept = min(len(samples), int(cache_mb * 2**20 / self._read(0)["img"].nbytes))
        if kept < len(samples):
            log.info(f"{kept:,} of {len(samples):,} images fit dataset.cache_mb; the others are read at each use.")
        self.cache: list[dict[str, Any]] = []
        with progress("Loading images") as advance:
            for results in map_ahead(self._read, range(kept)):
                self.cache.append(results)
                advance(len(self.cache) / kept, "")

    def __len__(self) -> int:
        return len(self.samples)

    def __getitems__(self, draws: Sequence[tuple[int, int]]) -> dict[str, Any]:
        """One batch, from (index, seed) pairs."""
        images = np.stack([self._augmented(index, seed) for index, seed in draws])
        labels = torch.tensor([[self.labels[index]] for index, _ in draws])
        return {
            "inputs": as_inputs(self.scale({"img": images})["img"]),
            "data_samples": [self._data_sample(label) for label in labels],
        }

    def _data_sample(self, label: torch.Tensor) -> DataSample:
        sample = DataSample()
        sample.set_field(label, "gt_label")
        sample.set_field(len(self.metainfo["classes"]), "num_classes", field_type="metainfo")
        return sample

    def _read(self, index: int) -> dict[str, Any]:
        return self.frame({"img_path": self.samples[index].path, "gt_label": self.labels[index]})

    def _augmented(self, index: int, seed: int) -> np.ndarray:
        results = self.cache[index] if index < len(self.cache) else self._read(index)
        if self.pipeline.transforms:
            seed_everything(seed)
            try:
                results = self.pipeline({**results, "img": results["img"].copy()})
            except Exception as error:
                raise MmxError(f"The pipeline failed on {shown(results['img_path'])}: {describe(error)}") from error
        if not (isinstance(results, dict) and isinstance(results.get("img"), np.ndarray)):
            raise MmxError(
                "The pipeline must leave an array in 'img'. It holds augmentation only: mmx loads and packs."
            )
        image = np.atleast_3d(results["img"])
        if image.shape != self.shape:
            raise MmxError(
                f"The pipeline gives images of shape {image.shape}, and `preprocess` gives {self.shape}. "
                "Crop to that size in the pipeline, or set the dataset's margin to 0."
            )
        return image
