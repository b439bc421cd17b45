"""`mmx.test`: scores a trained model on a split."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmx.config.fitting import DataSettings, section
from mmx.data import Dataset, Sample, split_named
from mmx.data.inspection import inspect_images
from mmx.data.opening import DEMO_PREFIX, open_dataset
from mmx.data.records import report_problems
from mmx.errors import MmxError, did_you_mean
from mmx.files import PathLike, shown
from mmx.messages import count, some
from mmx.metrics.classification import score_classification
from mmx.model import Model, load
from mmx.results import Result


def test(
    model: PathLike | None = None,
    *,
    config: PathLike | None = None,
    data: PathLike | None = None,
    data_format: str | None = None,
    split: str | None = None,
    show: bool = False,
    show_dir: PathLike | None = None,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> Result:
    """Score a run folder or a checkpoint, by default the latest run on its own data.

    `show` writes the report with drawn images; `show_dir` draws every image into that folder.
    """
    loaded = load(model, config=config, device=device, cfg_options=cfg_options)
    dataset = _open_data(loaded, data, data_format, overridden="data.path" in (cfg_options or {}))
    split, samples = _choose_split(loaded, dataset, split)
    samples, remarks = _match_classes(samples, dataset, loaded.classes)

    digests = {sample.digest for sample in samples}
    if seen := sum(digest in digests for digest in set(loaded.card["digests"]["train"])):
        remarks.append(f"The model was trained on {seen:,} of these images, so the figures flatter it.")
    if loaded.card["data"]["simulated"] and not dataset.simulated:
        remarks.append("The model was trained on simulated data.")
    probabilities = loaded.probabilities([sample.path for sample in samples])
    truth = np.array([sample.label for sample in samples])
    result = Result(
        split,
        len(samples),
        score_classification(truth, probabilities.argmax(axis=1), loaded.classes),
        dataset.source,
        dataset.simulated,
        used_for_selection=not digests.isdisjoint(loaded.card["digests"]["val"]),
        remarks=loaded.card["data"]["remarks"] + remarks,
        run=loaded.run.folder if loaded.run else None,
        checkpoint=loaded.path.absolute(),
    )
    if show or show_dir:
        from mmx.report.writing import write_report

        write_report(result, loaded, dataset, samples, probabilities, Path(show_dir) if show_dir else None)
    return result


def _open_data(model: Model, path: PathLike | None, data_format: str | None, overridden: bool) -> Dataset:
    configured = section(model.settings, "data", DataSettings)
    if path is None and overridden:
        path = configured.path
    if path is not None:
        return open_dataset(path, data_format, configured.options)
    own = model.card["data"]
    if not own["source"].startswith(DEMO_PREFIX) and not Path(own["source"]).exists():
        raise MmxError(f"The model's data is no longer at {own['source']}. Say where it is with --data PATH.")
    return open_dataset(own["source"], data_format or own["format"], configured.options)


def _choose_split(model: Model, dataset: Dataset, asked: str | None) -> tuple[str, list[Sample]]:
    """The split asked for; else the test split; else validation; else the only split."""
    splits = dataset.splits
    asked = asked and (split_named(asked) or asked)
    name = asked or ("test" if "test" in splits else "val")
    inspected = name if name in splits else "train"
    if inspected in splits:
        inspect_images(dataset, [inspected])
    if inspected == "train" and "train" in splits and "val" not in splits and model.card["data"]["val_carved"]:
        splits = {**splits, **_recorded_split(model, splits["train"])}
    if not asked and name not in splits and len(splits) == 1:
        name = next(iter(splits))
    if name not in splits:
        raise MmxError(f"{shown(dataset.root)} has no split '{name}'.{did_you_mean(name, splits)}")
    report_problems(p for p in dataset.problems if p.split in (None, inspected) and p.kind != "empty_class")
    return name, splits[name]


def _recorded_split(model: Model, samples: list[Sample]) -> dict[str, list[Sample]]:
    """The validation split that the run carved, if these are the images that it carved it from."""
    held, trained = (set(model.card["digests"][name]) for name in ("val", "train"))
    val = [sample for sample in samples if sample.digest in held]
    present = sum(sample.digest in trained for sample in samples)
    if not val or present < len(trained) / 2:
        return {}
    return {"train": [sample for sample in samples if sample.digest not in held], "val": val}


def _match_classes(samples: list[Sample], dataset: Dataset, classes: list[str]) -> tuple[list[Sample], list[str]]:
    """Relabel by name with the model's classes. Images of other classes can't be scored."""
    index = {name: position for position, name in enumerate(classes)}
    names = [dataset.classes[sample.label] for sample in samples]
    known = [replace(sample, label=index[name]) for sample, name in zip(samples, names, strict=True) if name in index]
    unknown = sorted(set(names) - index.keys())
    if not known:
        raise MmxError(f"{shown(dataset.root)} has the classes {some(unknown)}, and the model knows {some(classes)}.")
    if not unknown:
        return known, []
    hint = did_you_mean(unknown[0], classes, listing=False)
    left_out = count(len(samples) - len(known), "image")
    return known, [f"Left out {left_out} of classes that the model doesn't know: {some(unknown)}.{hint}"]
