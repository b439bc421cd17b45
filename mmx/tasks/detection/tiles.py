"""`--tile`: a large image, looked at in overlapping parts."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from mmx.data.records import Size
from mmx.inference.pipeline import infer
from mmx.interfaces.extension import Extension, Stage
from mmx.interfaces.model import LoadedModel
from mmx.interfaces.task import Task, task_named
from mmx.preprocess import Preprocess, check_tiles
from mmx.tasks.detection.task import Detection
from mmx.utils.errors import MmxError
from mmx.utils.nested import Settings


class Tiling(Extension):
    def configure(self, settings: Settings, task: Task) -> None:
        settings["preprocess"].update(self._changes(task))

    def for_test(self, model: LoadedModel) -> LoadedModel:
        return replace(model, preprocess=replace(model.preprocess, **self._changes(task_named(model.task))))

    def stage(self, model: LoadedModel, sizes: Iterable[Size]) -> Stage | None:
        tiled = self.for_test(model)
        return Stage(partial(infer, tiled), view=tiled.preprocess.tile) if tiled.preprocess.tile else None

    def _changes(self, task: Task) -> dict[str, Any]:
        tile, overlap = self.options.get("tile"), self.options.get("overlap")
        if tile is not None and not isinstance(task, Detection):
            raise MmxError(f"--tile is for detectors, and this is a {task.model_noun}.")
        check_tiles("--", tile, Preprocess.overlap if overlap is None else overlap)
        return ({"tile": int(tile)} if tile else {}) | ({"overlap": float(overlap)} if overlap else {})
