"""Plants a cause of weakness in a real set, follows the advice that `mmx train` prints, and also trains longer."""

import json
import random
import shlex
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

import mmx
from bench.datasets import opened
from bench.setting import Setting
from bench.tables import Table
from mmx.data import Dataset, Sample
from mmx.data.classes import change_classes
from mmx.data.writing import write_dataset
from mmx.interfaces.task import task_named
from mmx.training.proposals import LONGER
from mmx_cli.main import main

TRAINED, VALIDATED, KEPT = 200, 100, 4
_FAINT_DEFECTS = ("crazing", "inclusion", "rolled-in_scale")


@dataclass(frozen=True)
class Case:
    """The class `starved` keeps a few training images, and each label of `halved` gets one of two names at random.

    Images of the `dropped` classes are left out, so that a short training learns the others.
    """

    cause: str
    data: str
    config: str
    side: int
    epochs: int
    starved: str = ""
    halved: str = ""
    dropped: tuple[str, ...] = ()


CASES = (
    Case("Input of 96 pixels", "aquarium", "detect", 96, 15),
    Case("`patches` starved, of three classes", "steel", "detect", 128, 20, starved="patches", dropped=_FAINT_DEFECTS),
    Case("`WBC` split in two", "bccd", "detect", 160, 12, halved="WBC"),
    Case("Input of 64 pixels", "flowers", "classify", 64, 4),
    Case("`roses` starved", "flowers", "classify", 160, 4, starved="roses"),
    Case("`daisy` split in two", "flowers", "classify", 160, 4, halved="daisy"),
)


def run(setting: Setting) -> list[Table]:
    table = Table("Set", "Planted", "First advice", "Before", "Following it", f"{LONGER} times the epochs")
    for case in (case for case in CASES if setting.chose(case.data)):
        name = f"{setting.source}/advice-{case.data}-{case.side}-{case.starved}-{case.halved}"
        found = setting.once(name, partial(_follow, setting, case))
        scores = [f"{found[key]:.3f}" for key in ("before", "advised", "longer")]
        scores[2] += f" ({found['joined']:.3f} with its two classes joined)" if "joined" in found else ""
        table.add(f"`{case.data}`", case.cause, found["advice"], *scores)
    table.note = (
        "mAP50-95 for `detect.py` and accuracy for `classify.py`, on the published validation split, which neither "
        f"chose a checkpoint nor gave advice. Up to {TRAINED} training images, one seed."
    )
    return [table]


def _follow(setting: Setting, case: Case, folder: Path) -> dict[str, Any]:
    dataset, data = _planted(setting.data / case.data, case), folder / "data"
    trained = dataset.splits["train"]
    withheld = [sample for sample in trained if case.starved in _names(sample, dataset.classes)][KEPT:]
    _write(dataset, [sample for sample in trained if sample not in withheld], data)
    epochs = max(round(case.epochs * setting.length), 1)
    start = ["mmx", "train", case.config, "--data", str(data), "--imgsz", str(case.side), "--epochs"]
    once = ["--cfg-options", "train_cfg.val_interval=1000"]
    runs = {"before": _train([*start, str(epochs), *once], folder / "before")}
    steps = runs["before"]["diagnosis"]["steps"]
    print("\n".join(f"{step['what']}. {step['why']}\n  {step['command']}" for step in steps), flush=True)
    runs["longer"] = _train([*start, str(LONGER * epochs), *once], folder / "longer")
    key = task_named(dataset.task).headline[0]
    found = {name: mmx.test(own["run"]).metrics[key] for name, own in runs.items()}
    if not steps:
        return {**found, "advice": "none", "advised": found["before"]}
    step = steps[0]
    if step["action"] == "label":
        # The user's part: more images of the classes that the advice names.
        wanted = [sample for sample in withheld if set(step["classes"]) & _names(sample, dataset.classes)]
        data.rename(folder / "starved")
        _write(dataset, [sample for sample in trained if sample not in withheld or sample in wanted], data)
    advised = _train(shlex.split(step["command"]), folder / "advised")["run"]
    if step["action"] == "merge":
        # Fewer classes are easier in themselves, so the longer run is also scored in those.
        found["joined"] = (
            mmx.compare(runs["longer"]["run"], advised, out=folder / "compared").variants[0].metrics[key].mean
        )
    advice = " ".join([step["action"], ", ".join(f"`{name}`" for name in step["classes"])]).strip()
    return {**found, "advice": advice, "advised": mmx.test(advised).metrics[key]}


def _planted(path: Path, case: Case) -> Dataset:
    """Some training images validate, and the published validation split becomes the test."""
    dataset, rng = opened(path), random.Random(0)
    for name, samples in dataset.splits.items():
        dataset.splits[name] = [own for own in samples if _names(own, dataset.classes).isdisjoint(case.dropped)]
    change_classes(dataset, dict.fromkeys(case.dropped))
    pool = rng.sample(dataset.splits["train"], len(dataset.splits["train"]))
    validated = min(VALIDATED, len(pool) // 3)
    splits = {"train": pool[validated:][:TRAINED], "val": pool[:validated], "test": dataset.splits["val"]}
    if not case.halved:
        return replace(dataset, splits=splits)
    halved = dataset.classes.index(case.halved)

    def label(old: int) -> int:
        return len(dataset.classes) if old == halved and rng.random() < 0.5 else old

    splits = {name: [_relabelled(sample, label) for sample in samples] for name, samples in splits.items()}
    return replace(dataset, classes=[*dataset.classes, f"{case.halved} 2"], splits=splits)


def _relabelled(sample: Sample, label: Callable[[int], int]) -> Sample:
    boxes = [box._replace(label=label(box.label)) for box in sample.boxes]
    return replace(sample, label=label(sample.label), boxes=boxes)


def _names(sample: Sample, classes: Sequence[str]) -> set[str]:
    return {classes[label] for label in sample.labels if label >= 0}


def _write(dataset: Dataset, trained: list[Sample], folder: Path) -> None:
    write_dataset(replace(dataset, splits={**dataset.splits, "train": trained}), dataset.format, folder)


def _train(words: list[str], folder: Path) -> dict[str, Any]:
    with redirect_stdout(StringIO()) as output:
        main([*words[1:], "--work-dir", str(folder), "--json"], standalone_mode=False)
    return json.loads(output.getvalue())
