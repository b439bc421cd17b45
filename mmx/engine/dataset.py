"""A split as a torch data set. For a small network, decoding and packing each sample cost more than training on it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from mmcv.transforms import Compose
from mmpretrain.structures import DataSample

from mmx.data import Sample
from mmx.engine.sampler import Draw
from mmx.engine.seeding import seed_everything
from mmx.engine.transforms import FrameImage, ScaleImage
from mmx.errors import MmxError, describe
from mmx.files import shown
from mmx.machine import map_ahead
from mmx.messages import log, progress
from mmx.preprocess import Preprocess

Results = dict[str, Any]


def as_inputs(images: np.ndarray) -> torch.Tensor:
    """(..., H, W, C) as (..., C, H, W) without a copy, which is the channels-last layout."""
    return torch.from_numpy(images).movedim(-1, -3)


class FramedSamples(torch.utils.data.Dataset):
    """Frames each image once, and keeps up to `cache_mb` of them. A subclass gives `read` and `__getitems__`."""

    def __init__(
        self, samples: Sequence[Sample], classes: Sequence[str], spec: Preprocess, margin: int, cache_mb: float
    ) -> None:
        self.samples = samples
        self.metainfo = {"classes": list(classes)}
        self.frame = FrameImage(margin, **asdict(spec))
        self.scale = ScaleImage(**asdict(spec))
        self.cache: list[Results] = []
        room = cache_mb * 2**20
        with progress("Loading images") as advance:
            for results in map_ahead(self.read, range(len(samples))):
                if (room := room - results["img"].nbytes) < 0:
                    kept = f"{len(self.cache):,} of {len(samples):,}"
                    log.info(f"{kept} images fit dataset.cache_mb; the others are read at each use.")
                    break
                self.cache.append(results)
                advance(len(self.cache) / len(samples), "")

    def __len__(self) -> int:
        return len(self.samples)

    def read(self, index: int) -> Results:
        raise NotImplementedError

    def framed(self, index: int) -> Results:
        """Shared with the cache: a transform may get only a copy."""
        return self.cache[index] if index < len(self.cache) else self.read(index)

    def augmented(self, draw: Draw, pipeline: Callable[[Results], Any]) -> Results:
        results = self.framed(draw.image)
        seed_everything(draw.seed)
        try:
            changed = pipeline(
                {**results, "img": results["img"].copy(), "progress": draw.progress, "epochs": draw.epochs}
            )
        except Exception as error:
            raise MmxError(f"The pipeline failed on {shown(results['img_path'])}: {describe(error)}") from error
        if not (isinstance(changed, dict) and isinstance(changed.get("img"), np.ndarray)):
            raise MmxError(
                "The pipeline must leave an array in 'img'. It holds augmentation only: mmx loads and packs."
            )
        return changed


class CachedImages(FramedSamples):
    """For classifiers. `pipeline` runs on a copy at each draw.

    It gets images `margin` pixels wider on every side than the network's input, and must cut them to it.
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
        self.labels = [sample.label for sample in samples]
        self.pipeline = Compose(list(pipeline))
        self.shape = (preprocess.size, preprocess.size, preprocess.channels)
        super().__init__(samples, classes, preprocess, margin, cache_mb)

    def __getitems__(self, draws: Sequence[Draw]) -> dict[str, Any]:
        images = np.stack([self._image(draw) for draw in draws])
        labels = torch.tensor([[self.labels[draw.image]] for draw in draws])
        return {
            "inputs": as_inputs(self.scale({"img": images})["img"]),
            "data_samples": [self._data_sample(label) for label in labels],
        }

    def _data_sample(self, label: torch.Tensor) -> DataSample:
        sample = DataSample()
        sample.set_field(label, "gt_label")
        sample.set_field(len(self.metainfo["classes"]), "num_classes", field_type="metainfo")
        return sample

    def read(self, index: int) -> Results:
        return self.frame({"img_path": self.samples[index].path, "gt_label": self.labels[index]})

    def _image(self, draw: Draw) -> np.ndarray:
        results = self.augmented(draw, self.pipeline) if self.pipeline.transforms else self.framed(draw.image)
        image = np.atleast_3d(results["img"])
        if image.shape != self.shape:
            raise MmxError(
                f"The pipeline gives images of shape {image.shape}, and `preprocess` gives {self.shape}. "
                "Crop to that size in the pipeline, or set the dataset's margin to 0."
            )
        return image
