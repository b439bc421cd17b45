"""The accuracy that a user's minutes give, beside Ultralytics from COCO-trained weights.

Each measurement is a whole command with an empty cache, and is kept once it is finished.
"""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from bench import machine
from bench.datasets import opened
from bench.models import train_with_empty_cache, trained_yolo
from bench.setting import SIZE, Setting
from bench.simulation import write_simulated
from bench.tables import Table
from mmx.data.opening import open_dataset
from mmx.data.writing import write_dataset
from mmx.preprocess import Preprocess
from mmx.runs.folder import Run
from mmx.utils.files import read_json

SETS = ("vehicles", "aquarium", "steel", "bccd", "crosswalk")
_TAUGHT_SETS = SETS[:2]
ALL_SETS = (*SETS, "flowers", "simulated")
PEER, PEER_WEIGHTS = "yolov5n", "peer/yolov5n-coco.safetensors"
SHORTEST, SHORT, LONG, PHOTOS = 90, 180, 900, 30
IMAGES, CACHE_MB = 2000, 64
_TINY = "model.backbone.size=(64,2,2)", "model.backbone.blocks=(1,2)", "model.neck.width=32"

Score = dict[str, Any]


class Measurements:
    """Each method gives what is kept on disk, or else measures it."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    def seconds(self, usual: float) -> float:
        return usual * self.setting.length * (1 if machine.has_bfloat16() else 2)

    def ours(
        self, config: str | None, data: str, usual: float, teacher: Score | None = None, size: int | None = None
    ) -> Score:
        def train(folder: Path) -> dict[str, Any]:
            run, options = folder / "run", [*filter(None, [config]), "--data", self._with_test_split(data)]
            options += ["--teacher", teacher["run"]] if teacher else []
            options += ["--imgsz", size] if size else []
            self._download()
            done = train_with_empty_cache(run, self.seconds(usual), *options)
            metrics = machine.metrics("test", run, "--split", "test")
            return {
                "score": metrics["map" if "map" in metrics else "accuracy"],
                "seconds": done.seconds,
                "config": Run(run).manifest["config"],
                "size": Preprocess(**{**read_json(run / "config.json")["preprocess"], "mean": 0, "std": 1}).size,
                "run": str(run),
            }

        name = f"{config or 'no-config'}{'-taught' * bool(teacher)}-{data}-{usual:g}s" + f"-{size}px" * bool(size)
        return self.setting.once(f"{self.setting.source}/minutes-{name}", train)

    def peer(self, data: str, usual: float, beside: Score) -> Score:
        """The better of its runs at the usual size and at that of mmx's run `beside` it."""
        runs = [{**self.peer_at(data, usual, size), "size": size} for size in sorted({SIZE, beside["size"]})]
        best = max(runs, key=lambda run: run["map"])
        return {**best, "score": best["map"]}

    def peer_at(self, data: str, usual: float, size: int) -> Any:
        start = self.setting.data / PEER_WEIGHTS
        return trained_yolo(self.setting, PEER, data, size, self.seconds(usual), start)

    def cached(self, images: int, megabytes: int) -> Score:
        def train(folder: Path) -> dict[str, Any]:
            scratch = self.setting.scratch()
            short = "--imgsz", 128, "--epochs", 1, "--batch", 32
            start, data = scratch / "start", write_simulated(scratch / "many", images, 160)
            # Only a backbone with given weights stays frozen.
            first = "--data", write_simulated(scratch / "few", 20, 160), "--weights", "none", "--work-dir", start
            machine.mmx("train", "detect_accurate", *first, *short, "--cfg-options", *_TINY)
            options = "--data", data, "--weights", start, "--work-dir", scratch / "run", *short
            changes = "--cfg-options", *_TINY, f"feature_cache.memory_mb={megabytes}"
            done = machine.mmx("train", "detect_accurate", *options, *changes, cache=scratch / "cache")
            shutil.rmtree(scratch)
            return {"seconds": done.seconds, "megabytes": done.megabytes}

        return self.setting.once(f"{self.setting.source}/minutes-cache-{images}-{megabytes}MB", train)

    def _with_test_split(self, name: str) -> Path:
        """The published validation split is mmx's test split, so it chooses nothing."""
        if not (copy := self.setting.work / "data" / f"{name}-held-out").exists():
            has_boxes = open_dataset(self.setting.data / name).task == "detection"
            format = "yolo" if has_boxes else "folders"
            dataset = opened(self.setting.copy(name, format))
            splits = {"train": dataset.splits["train"], "test": dataset.splits["val"]}
            write_dataset(replace(dataset, splits=splits), format, copy)
        return copy

    def _download(self) -> None:
        """So that no timed command does."""

        def train(folder: Path) -> None:
            write_simulated(folder, 40, 64, ("yolo", "folders"))
            for config, format in (("detect", "yolo"), ("detect_accurate", "yolo"), ("classify", "folders")):
                place = "--data", folder / format, "--work-dir", folder / f"{config}-run"
                machine.mmx("train", config, *place, "--epochs", 1, "--imgsz", 64, "--keep-leaks")

        self.setting.once("minutes-downloads", train)


def _cell(found: Score, with_config: bool = False) -> str:
    config = f", `{found['config']}`" if with_config else ""
    return f"{found['score']:.3f} ({found['size']} px, {found['seconds']:.0f} s{config})"


def _difference(first: Score, second: Score) -> str:
    return f"{first['score'] - second['score']:+.3f}"


def _add_sets(table: Table, setting: Setting, sets: Sequence[str], cells: Callable[[str], Sequence[str]]) -> Table:
    """Measures the chosen sets. The others keep the rows that the page has."""
    measured = {data: [f"`{data}`", *cells(data)] for data in sets if setting.chose(data)}
    # Only now, since the page may have changed in those hours.
    shown = setting.shown()
    for data in sets:
        if row := measured.get(data) or shown.get(f"`{data}`"):
            table.add(*row)
    return table


def _mean(rows: Sequence[Sequence[str]], column: int) -> float:
    """Of the scores as they are shown, since a kept row has no more."""
    return fmean(float(row[column].split()[0]) for row in rows)


def short(measured: Measurements) -> Table:
    def cells(data: str) -> list[str]:
        chosen, *own = (measured.ours(config, data, SHORT) for config in (None, "detect", "detect_accurate"))
        return [_cell(chosen, True), *map(_cell, own), _difference(chosen, max(own, key=lambda run: run["score"]))]

    table = Table("mAP50-95 in 3 minutes", "No config", "`detect.py`", "`detect_accurate.py`", "No config's lead")
    if len(rows := _add_sets(table, measured.setting, SETS, cells).rows[1:]) == len(SETS):
        table.note = f"With no config, the mean is {_mean(rows, 1):.3f}."
    return table


def _against_peer(measured: Measurements, table: Table, config: str | None, ours: float, theirs: float) -> Table:
    def cells(data: str) -> list[str]:
        own = measured.ours(config, data, ours)
        peer = measured.peer(data, theirs, own)
        return [_cell(own, config is None), _cell(peer), _difference(own, peer)]

    return _add_sets(table, measured.setting, SETS, cells)


def long(measured: Measurements) -> Table:
    table = Table("mAP50-95 in 15 minutes", "No config", "The peer", "Difference")
    if len(rows := _against_peer(measured, table, None, LONG, LONG).rows[1:]) == len(SETS):
        table.note = f"The means are {_mean(rows, 1):.3f} and {_mean(rows, 2):.3f}."
        if theirs := _mean(rows[:3], 2):
            table.note += f" Over the first three, mmx has {_mean(rows[:3], 1) / theirs:.2f} times the peer's."
    return table


def fast(measured: Measurements) -> Table:
    table = Table("mAP50-95", "`detect.py`, 90 seconds", "The peer, 3 minutes", "Difference")
    return _against_peer(measured, table, "detect", SHORTEST, SHORT)


def taught(measured: Measurements) -> Table:
    def cells(data: str) -> list[str]:
        alone, teacher = measured.ours("detect", data, LONG), measured.ours("detect_accurate", data, SHORT)
        student = measured.ours("detect", data, LONG - SHORT, teacher)
        gap, gain = teacher["score"] - alone["score"], student["score"] - alone["score"]
        return [*map(_cell, (alone, teacher, student)), f"{gain / gap:.0%}" if gap > 0 else "The teacher is no better"]

    headings = "`detect.py`, 15 minutes", "The teacher, 3 minutes", "`detect.py` with it, 12 minutes", "Gap closed"
    return _add_sets(Table("mAP50-95", *headings), measured.setting, _TAUGHT_SETS, cells)


def photos(measured: Measurements) -> Table:
    table, found = Table("Accuracy in 30 seconds", "No config"), measured.ours(None, "flowers", PHOTOS)
    table.add("`flowers`", _cell(found, True))
    return table


def cache(measured: Measurements) -> Table:
    table = Table("A tiny frozen backbone, one epoch", "Time", "Peak memory")
    images = max(round(IMAGES * measured.setting.length), 20)
    cases = (images, CACHE_MB), (10 * images, CACHE_MB), (10 * images, 0)
    few, many, without = runs = [measured.cached(*case) for case in cases]
    for (number, limit), run in zip(cases, runs, strict=True):
        label = f"{number:,} simulated images, a limit of {limit} MB"
        table.add(label, f"{run['seconds']:.0f} s", f"{run['megabytes']:.0f} MB")
    growth, more = many["seconds"] / few["seconds"], many["megabytes"] - without["megabytes"]
    table.note = f"The time grows {growth:.1f} times, and the cache adds {more:.0f} MB."
    return table


def _suite(measure: Callable[[Measurements], Table], sets: Sequence[str], setting: Setting) -> list[Table]:
    if not any(map(setting.chose, sets)):
        return []
    table = measure(Measurements(setting))
    if measure in (long, fast):
        table.note += " The peer is a lower bound on Ultralytics."
    table.note = table.note.strip()
    return [table]


_SETS_OF = {short: SETS, long: SETS, fast: SETS, taught: _TAUGHT_SETS, photos: ["flowers"], cache: ["simulated"]}
SUITES = {f"minutes-{own.__name__}": partial(_suite, own, sets) for own, sets in _SETS_OF.items()}
