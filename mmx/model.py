"""A trained model: a runtime with the classes and the preprocessing that travel with it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmx.config.fitting import fit_to_classes
from mmx.config.loading import load_config
from mmx.config.overrides import apply_overrides, key_outside
from mmx.config.reading import Settings
from mmx.config.sections import section
from mmx.config.stored import from_stored
from mmx.data import Source
from mmx.data.opening import existing
from mmx.errors import MmxError
from mmx.files import PathLike
from mmx.machine import map_ahead
from mmx.messages import log, progress
from mmx.plugins.manager import installed
from mmx.preprocess import Preprocess, read_framed, scale
from mmx.runs import Run, find_checkpoint

BATCH_PIXELS = 2**18
_SECTIONS_IN_USE = ("model", "preprocess", "data")


@dataclass(frozen=True)
class Prediction:
    source: str
    label: str
    score: float

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass
class Model:
    """`card` is what the checkpoint says of itself: its classes, its data and the run that made it."""

    path: Path
    card: dict[str, Any]
    settings: Settings
    preprocess: Preprocess
    runtime: Callable[[np.ndarray], np.ndarray]

    @property
    def classes(self) -> list[str]:
        return self.card["classes"]

    @property
    def run(self) -> Run | None:
        """The run that made this checkpoint, unless the checkpoint has been moved out of it."""
        run = Run(self.path.absolute().parent)
        return run if run.manifest_file.exists() and run.manifest.get("id") == self.card["id"] else None

    def probabilities(self, paths: Sequence[PathLike]) -> np.ndarray:
        """(images, classes), from image files."""
        size = max(BATCH_PIXELS // self.preprocess.size**2, 1)
        result = np.empty((len(paths), len(self.classes)), np.float32)

        def read_batch(start: int) -> np.ndarray:
            framed = [read_framed(path, self.preprocess) for path in paths[start : start + size]]
            return scale(np.stack(framed), self.preprocess)

        starts = range(0, len(paths), size)
        with progress("Predicting") as advance:
            for start, batch in zip(starts, map_ahead(read_batch, starts), strict=True):
                result[start : start + size] = self.runtime(batch)
                advance(start / len(paths), "")
        return result

    def predict(self, sources: PathLike | Iterable[PathLike]) -> list[Prediction]:
        """The likeliest class of each image file, and of each image in a folder."""
        paths = [
            path
            for source in (sources if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources])
            for path in _image_files(source)
        ]
        return [
            Prediction(os.fspath(path), self.classes[row.argmax()], float(row.max()))
            for path, row in zip(paths, self.probabilities(paths), strict=True)
        ]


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
    """
    path = find_checkpoint(model)
    written = load_config(config)[1] if config else None
    if key := key_outside(cfg_options, _SECTIONS_IN_USE):
        raise MmxError(f"--cfg-options {key}: a trained model uses only the keys under {', '.join(_SECTIONS_IN_USE)}.")

    from mmx.engine.checkpoints import load_checkpoint
    from mmx.engine.runtime import TorchRuntime

    card, weights = load_checkpoint(path)
    settings = from_stored(card["settings"])
    if written:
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
