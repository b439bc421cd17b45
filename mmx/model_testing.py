"""`mmx.test`: scores a trained model on a split."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmx.config.sections import DataSettings, section
from mmx.data import UNSPLIT, Dataset, Sample, split_named
from mmx.data.inspection import examine
from mmx.data.leaks import partition_copies
from mmx.data.names import SPLITS
from mmx.data.opening import DEMO_PREFIX, choose_split, drop_missing_images, open_configured
from mmx.data.records import report_problems
from mmx.data.remembering import load_fingerprints
from mmx.data.twins import Twins
from mmx.errors import MmxError, did_you_mean
from mmx.files import PathLike, shown
from mmx.messages import count, some
from mmx.metrics.detection import check_metric
from mmx.model import Model, load
from mmx.results import Result, Scores
from mmx.scoring import box_notes, score_boxes, score_labels


def test(
    model: PathLike | None = None,
    *,
    config: PathLike | None = None,
    data: PathLike | None = None,
    data_format: str | None = None,
    split: str | None = None,
    keep_leaks: bool = False,
    metric: str | None = None,
    conf: float | None = None,
    show: bool = False,
    show_dir: PathLike | None = None,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> Result:
    """Score a run folder or a checkpoint, by default the latest run on its own data.

    Copies of training images are left out, unless `keep_leaks` is set or the training split is asked for.
    `show` writes the report with drawn images; `show_dir` draws every image into that folder. A detector is scored
    by the `metric` and at the thresholds of its validation, unless `metric` or `conf` is given.
    """
    loaded = load(model, config=config, device=device, cfg_options=cfg_options)
    thresholds = loaded.thresholds(conf)
    if metric and loaded.task != "detection":
        raise MmxError("--metric is for detectors.")
    rule = metric or loaded.settings["val_cfg"].get("metric", "coco")
    check_metric(rule)
    configured = section(loaded.settings, "data", DataSettings)
    data = configured.path if data is None and "data.path" in (cfg_options or {}) else data
    dataset = _open_data(loaded, configured, data, data_format)
    own_data = dataset.source == loaded.card["data"]["source"]
    asked = split and (split_named(split) or split)
    remembered = load_fingerprints(loaded.run)
    split, samples, twins, remarks = _choose_samples(loaded, dataset, asked, own_data, remembered)
    samples, unknown = _match_classes(samples, dataset, loaded.classes)
    remarks += unknown

    unseen, seen = partition_copies(samples, loaded.card["digests"]["train"], twins)
    if keep_leaks or (own_data and (configured.keep_leaks or asked == "train")):
        remarks += [f"The model was trained on {len(seen):,} of these images, so the figures flatter it."] * bool(seen)
        seen = []
    elif not unseen:
        raise MmxError(
            f"The model was trained on all {count(len(seen), 'image')} of {dataset.title} ({split}), or on copies. "
            "--keep-leaks scores them all the same."
        )
    elif seen:
        remarks.append(f"Left out {count(len(seen), 'image')} that the model has seen in training, or copies of such.")
        samples = unseen
    if not (remembered or dataset.fingerprints.keys() >= set(loaded.card["digests"]["train"])):
        remarks.append("Outside its run's folder, a checkpoint recognises only exact copies of its training images.")
    if loaded.card["data"]["simulated"] and not dataset.simulated:
        remarks.append("The model was trained on simulated data.")

    paths = [sample.path for sample in samples]
    scores: Scores
    if loaded.task == "detection":
        scores, folders = score_boxes(samples, loaded.detections(paths), loaded.classes, rule, thresholds)
        remarks += box_notes(samples, scores, thresholds is not None)
    else:
        probabilities = loaded.probabilities(paths)
        scores, folders = score_labels(samples, probabilities.argmax(axis=1), loaded.classes)
    result = Result(
        split,
        len(samples),
        scores,
        dataset.source,
        dataset.simulated,
        selecting_images=len(partition_copies(samples, loaded.card["digests"]["val"], twins)[1]),
        remarks=loaded.card["data"]["remarks"] + remarks,
        by_folder=folders,
        seen_left_out=len(seen),
        run=loaded.run.folder if loaded.run else None,
        checkpoint=loaded.path.absolute(),
    )
    if show or show_dir:
        from mmx.report.classifier_page import write_classifier_report
        from mmx.report.detector_page import write_detector_report
        from mmx.report.writing import place_report

        options = config, cfg_options or None, keep_leaks or None, metric, conf
        variant = repr(options) if any(option is not None for option in options) else ""
        place_report(result, loaded, dataset, Path(show_dir) if show_dir else None, variant)
        if loaded.task == "detection":
            write_detector_report(result, loaded, samples, bool(show_dir))
        else:
            write_classifier_report(result, loaded, samples, probabilities, bool(show_dir))
    return result


def _open_data(model: Model, configured: DataSettings, path: PathLike | None, data_format: str | None) -> Dataset:
    if path is None and model.card["data"]["source"]:
        path, data_format = model.card["data"]["source"], data_format or model.card["data"]["format"]
        if not (str(path).startswith(DEMO_PREFIX) or Path(str(path)).exists()):
            raise MmxError(f"The model's data is no longer at {path}. Say where it is with --data PATH.")
    # Other data may be in another format, and may lack classes that the config changes.
    dataset = open_configured(replace(configured, format=None), path, data_format, (*SPLITS, UNSPLIT))
    dataset.refuse_other_task(model.task, shown(model.path))
    drop_missing_images(dataset)
    return dataset


def _choose_samples(
    model: Model, dataset: Dataset, asked: str | None, own_data: bool, remembered: dict[str, np.ndarray]
) -> tuple[str, list[Sample], Twins, list[str]]:
    """A split of the data, or one that the run carved from its training images; and what to note."""
    pool = next((name for name in ("train", UNSPLIT) if name in dataset.splits), None)
    may_be_carved = pool and "val" not in dataset.splits and model.card["data"]["val_carved"]
    in_pool = may_be_carved and (asked in ("train", "val") or not (asked or "test" in dataset.splits))
    name = pool if pool and in_pool else choose_split(dataset, asked)
    # A checkpoint outside its run has no fingerprints, but its training images may be here to give them.
    twins = examine(dataset, {name, name if remembered else pool or name}, remembered)
    report_problems(p for p in dataset.problems if p.split in (None, name) and p.kind != "empty_class")
    samples = dataset.splits[name]
    if not in_pool:
        return name, samples, twins, []

    digests = {part: set(model.card["digests"][part]) for part in ("train", "val")}
    parts = {part: [sample for sample in samples if sample.digest in digests[part]] for part in digests}
    new = len(samples) - sum(map(len, parts.values()))
    if parts["val"] and len(parts["train"]) >= len(digests["train"]) / 2 and (asked or own_data or not new):
        notes = [f"{count(new, 'image')} that the run never used are not scored. --split {name} scores them."]
        return asked or "val", parts[asked or "val"], twins, notes if new and name == UNSPLIT else []
    return choose_split(dataset, asked), samples, twins, []


def _match_classes(samples: list[Sample], dataset: Dataset, classes: list[str]) -> tuple[list[Sample], list[str]]:
    """Relabel by name with the model's classes. Images or boxes of other classes can't be scored."""
    index = {name: position for position, name in enumerate(classes)}
    new = {label: index[name] for label, name in enumerate(dataset.classes) if name in index}
    labels = [label for sample in samples for label in sample.labels if label >= 0]
    unknown = [dataset.classes[label] for label in labels if label not in new]
    names = sorted(set(unknown))
    if len(unknown) == len(labels):
        raise MmxError(f"{dataset.title} has the classes {some(names)}, and the model knows {some(classes)}.")
    if dataset.task == "detection":
        known = [
            replace(sample, boxes=[box._replace(label=new[box.label]) for box in sample.boxes if box.label in new])
            for sample in samples
        ]
    else:
        known = [replace(sample, label=new[sample.label]) for sample in samples if sample.label in new]
    if not unknown:
        return known, []
    left_out = count(len(unknown), "box", "boxes") if dataset.task == "detection" else count(len(unknown), "image")
    hint = did_you_mean(names[0], classes, listing=False)
    return known, [f"Left out {left_out} of classes that the model doesn't know: {some(names)}.{hint}"]
