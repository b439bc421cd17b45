"""A trained model: a runtime with the classes and the preprocessing that travel with it."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmx.config.defaults import task_of
from mmx.config.fitting import change, fit_to_classes
from mmx.config.loading import load_config
from mmx.config.overrides import apply_overrides, key_outside
from mmx.config.reading import Settings
from mmx.config.sections import section
from mmx.config.stored import from_stored
from mmx.data import Source
from mmx.data.opening import existing
from mmx.errors import MmxError
from mmx.files import PathLike, shown
from mmx.machine import map_ahead
from mmx.messages import log, progress
from mmx.metrics.boxes import Detections
from mmx.metrics.detection import USUAL_THRESHOLD
from mmx.plugins.manager import installed
from mmx.preprocess import Placement, Preprocess, read_framed, scale
from mmx.runs import Run, find_checkpoint
from mmx.scoring import fixed_thresholds
from mmx.weights import Weights

if TYPE_CHECKING:
    from mmx.engine.runtime import TorchRuntime

BATCH_PIXELS = 2**19
_SECTIONS_IN_USE = ("model", "preprocess", "data")


@dataclass(frozen=True)
class Prediction:
    source: str
    label: str
    score: float

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class Detection:
    """`box` is x1, y1, x2, y2 in pixels of the upright image."""

    label: str
    score: float
    box: list[float]


@dataclass(frozen=True)
class BoxPrediction:
    source: str
    detections: list[Detection]

    def to_json(self) -> dict[str, Any]:
        return {"source": self.source, "detections": [dict(vars(found)) for found in self.detections]}


@dataclass
class Model:
    """`card` is what the checkpoint says of itself: its classes, its data and the run that made it."""

    path: Path
    card: dict[str, Any]
    settings: Settings
    preprocess: Preprocess
    runtime: "TorchRuntime"

    @property
    def classes(self) -> list[str]:
        return self.card["classes"]

    @property
    def task(self) -> str:
        return self.card["task"]

    def thresholds(self, conf: float | None = None) -> np.ndarray | None:
        """`conf` for each of a detector's classes, or else the best ones on validation data, if the file has them."""
        if conf is not None and self.task != "detection":
            raise MmxError(f"--conf is for detectors, and {shown(self.path)} is a classifier.")
        if conf is None and "thresholds" in self.card:
            return np.array(self.card["thresholds"])
        return fixed_thresholds(conf, len(self.classes))

    @property
    def run(self) -> Run | None:
        """The run that made this checkpoint, unless the checkpoint has been moved out of it."""
        run = Run(self.path.absolute().parent)
        return run if run.manifest_file.exists() and run.manifest.get("id") == self.card["id"] else None

    def probabilities(self, paths: Sequence[PathLike]) -> np.ndarray:
        """A classifier's (images, classes), from image files."""
        return np.reshape([row for row, _ in self._outputs(paths)], (len(paths), len(self.classes)))

    def detections(self, paths: Sequence[PathLike]) -> Detections:
        """All of a detector's boxes, however unsure, from image files."""
        return Detections.of([placement.table_to_image(table) for table, placement in self._outputs(paths)])

    def _outputs(self, paths: Sequence[PathLike]) -> Iterator[tuple[np.ndarray, Placement]]:
        size = max(BATCH_PIXELS // self.preprocess.size**2, 1)

        def read_batch(start: int) -> list[tuple[np.ndarray, Placement]]:
            framed = (read_framed(path, self.preprocess) for path in paths[start : start + size])
            return [(scale(image, self.preprocess), placement) for image, placement in framed]

        starts = range(0, len(paths), size)
        with progress("Predicting") as advance:
            for start, batch in zip(starts, map_ahead(read_batch, starts), strict=True):
                images, placements = zip(*batch, strict=True)
                yield from zip(self.runtime(images), placements, strict=True)
                advance(start / len(paths), "")

    def predict(
        self, sources: PathLike | Iterable[PathLike], conf: float | None = None
    ) -> list[Prediction] | list[BoxPrediction]:
        """The likeliest class or the boxes of each image file, and of each image in a folder.

        `conf` is the least score of a box, in place of the thresholds that were chosen on validation data.
        """
        thresholds = self.thresholds(conf)
        paths = [
            path
            for source in (sources if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources])
            for path in _image_files(source)
        ]
        if self.task == "classification":
            return [
                Prediction(os.fspath(path), self.classes[row.argmax()], float(row.max()))
                for path, row in zip(paths, self.probabilities(paths), strict=True)
            ]
        if thresholds is None:
            thresholds = np.full(len(self.classes), USUAL_THRESHOLD)
        return [
            BoxPrediction(os.fspath(path), self._sure_boxes(placement.table_to_image(table), thresholds))
            for path, (table, placement) in zip(paths, self._outputs(paths), strict=True)
        ]

    def _sure_boxes(self, table: np.ndarray, thresholds: np.ndarray) -> list[Detection]:
        found = Detections.of([table[np.argsort(-table[:, 4], kind="stable")]])
        found = found[found.score >= thresholds[found.label]]
        rows = zip(found.label, found.score.tolist(), found.corners.round(2).tolist(), strict=True)
        return [Detection(self.classes[label], score, box) for label, score, box in rows]


def _image_files(source: PathLike) -> list[PathLike]:
    if not isinstance(source, str | os.PathLike):
        raise MmxError(f"predict takes paths of image files or folders, not {type(source).__name__}.")
    if not (path := existing(source, "image")).is_dir():
        return [os.path.expanduser(source)]
    if not (names := Source(path).images):
        raise MmxError(f"{source} holds no images.")
    return [os.path.join(os.path.expanduser(source), name) for name in names]


def load(
    model: PathLike | None = None,
    *,
    config: PathLike | None = None,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> Model:
    """Open a run folder or a checkpoint; by default the latest run.

    With `config`, the network is built from that. The classes and preprocessing are still those it was trained with.
    Another framework's checkpoint needs a `config`, which also gives the preprocessing.
    """
    path = find_checkpoint(model)
    written = load_config(config)[1] if config else None
    if key := key_outside(cfg_options, _SECTIONS_IN_USE):
        raise MmxError(f"--cfg-options {key}: a trained model uses only the keys under {', '.join(_SECTIONS_IN_USE)}.")

    from mmx.engine.checkpoints import read_checkpoint
    from mmx.engine.runtime import TorchRuntime

    card, weights = read_checkpoint(path)
    if card is None:
        card, settings = _foreign_card(path, weights, written), written or {}
        if weights.input_size and "preprocess.resize" not in (cfg_options or {}):
            change(settings["preprocess"], "preprocess", "resize", weights.input_size)
    else:
        settings = from_stored(card["settings"])
    if written:
        if task_of(written) != card["task"]:
            raise MmxError(f"{shown(path)} was trained for {card['task']}, and {config} is for {task_of(written)}.")
        if written["preprocess"] != settings["preprocess"]:
            log.warning("Using the checkpoint's preprocess, not the config's. --cfg-options can change it.")
        settings.update(model=written["model"], default_scope=written["default_scope"])
        fit_to_classes(settings, len(card["classes"]))
    apply_overrides(settings, cfg_options or {})
    try:
        runtime = TorchRuntime(settings, weights, path, device, trusted=bool(config))
    except MmxError as error:
        present = {plugin.name for plugin in installed()}
        absent = [item["package"] for name, item in card["plugins"].items() if name not in present]
        if absent:
            raise MmxError(f"{error} It was trained with {', '.join(absent)}, which is not installed.") from None
        if "custom_imports" in card["settings"] and not config:
            raise MmxError(f"{error} It used custom_imports, so its config must be named too.") from None
        raise
    return Model(path, card, settings, section(settings, "preprocess", Preprocess), runtime)


def _foreign_card(path: Path, weights: Weights, written: Settings | None) -> dict[str, Any]:
    if not written:
        raise MmxError(
            f"{shown(path)} is not an mmx checkpoint ({weights.origin}), so name its config too: mmx test CONFIG "
            f"CHECKPOINT, or mmx predict --config CONFIG. {weights.fits}".rstrip()
        )
    if not weights.classes:
        raise MmxError(f"{shown(path)} doesn't name its classes. Train from it with --weights.")
    remark = "mmx didn't train these weights, so it can't tell whether they have seen these images."
    return {
        "id": hashlib.sha256(os.fsencode(path.absolute())).hexdigest(),
        "task": task_of(written),
        "classes": weights.classes,
        "data": {"source": None, "simulated": False, "val_carved": False, "remarks": [remark]},
        "digests": {"train": [], "val": []},
        "plugins": {},
        "settings": {},
    }
