"""The network's inputs as training makes them, after the model's own batch augmentation too."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from mmengine.logging import MessageHub

from mmx.data import Box, Dataset
from mmx.engine.building import build_model
from mmx.engine.dataset import filling_later
from mmx.engine.loaders import build_loader
from mmx.engine.sampler import Draw
from mmx.engine.seeding import Purpose, seed_everything, seeds_for
from mmx.utils.nested import Settings


class Seen(NamedTuple):
    """`shares` gives each label's part in a classifier's image. `boxes` that are ignored count as crowds."""

    image: np.ndarray
    shares: dict[int, float]
    boxes: list[Box]


def inputs_seen(settings: Settings, dataset: Dataset, split: str, count: int, batch: int) -> Iterator[Seen]:
    """Each `batch` comes from a later moment of the run."""
    loading = settings[f"{split}_dataloader"]
    loading["dataset"]["cache_mb"], loading["sampler"]["shuffle"] = 0, True
    with filling_later():
        loader: Any = build_loader(settings, split, dataset.splits[split], dataset.classes)
    prepare: Any = build_model(settings).data_preprocessor
    prepare.train(split == "train")
    order = list(itertools.islice(itertools.cycle(loader.batch_sampler.sampler), count))
    seeds = seeds_for(settings["randomness"]["seed"], Purpose.SAMPLE, 0, count)
    epochs = settings["train_cfg"].get("epochs") or settings["train_cfg"]["max_epochs"]
    starts = range(0, count, batch)
    for row, start in enumerate(starts):
        progress = 0.999 * row / (len(starts) - 1) if len(starts) > 1 else 0.5
        draws = [Draw(order[i], seeds[i], progress, epochs) for i in range(start, min(start + batch, count))]
        # A batch augmentation that resizes at random asks for the step.
        MessageHub.get_current_instance().update_info("iter", round(progress * epochs * len(loader)))
        # In validation, an image is never padded to its neighbours' size.
        for group in [draws] if split == "train" else [[draw] for draw in draws]:
            loaded = loader.dataset.__getitems__(group)
            seed_everything(seeds[start])
            data = prepare(loaded, split == "train")
            for image, sample in zip(data["inputs"], data["data_samples"], strict=True):
                yield Seen(image.permute(1, 2, 0).numpy(), _shares(sample), _boxes(sample))


def _shares(sample: Any) -> dict[int, float]:
    if "gt_score" in sample:
        largest = sample.gt_score.argsort(descending=True)[:2].tolist()
        return {label: share for label in largest if (share := float(sample.gt_score[label]))}
    return dict.fromkeys(sample.gt_label.flatten().tolist(), 1.0) if "gt_label" in sample else {}


def _boxes(sample: Any) -> list[Box]:
    return [
        Box(label, *corners)._replace(crowd=key == "ignored_instances").with_outline(outline)
        for key in ("gt_instances", "ignored_instances")
        if (found := sample.get(key)) is not None
        for label, corners, outline in itertools.zip_longest(
            found.labels.tolist(), found.bboxes.tolist(), found.get("outlines", ())
        )
    ]
