"""A trained model: a runtime with the classes, preprocessing, thresholds and post-processors that travel with it."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from mmx.config.reading import Settings
from mmx.errors import MmxError
from mmx.files import PathLike, shown
from mmx.messages import log, progress
from mmx.metrics.boxes import USUAL_THRESHOLD, Detections, fixed_thresholds
from mmx.postprocess import Boxes, build_chain, choose_steps
from mmx.prediction.records import Frame, Prediction
from mmx.prediction.running import Answer, Request, answers, predictions
from mmx.prediction.sources import find_inputs
from mmx.preprocess import Preprocess
from mmx.runs import Run


class Runtime(Protocol):
    # Whether several threads may call it at once, each to use one core.
    runs_side_by_side: bool

    @property
    def parameters(self) -> int | None:
        """How many weights the network has, where that is known."""

    def __call__(self, images: Sequence[np.ndarray], least_score: float, side_by_side: bool) -> Sequence[np.ndarray]:
        """For each preprocessed image (H, W, C), its class probabilities or its table of boxes in input pixels.

        Boxes under `least_score` are not needed.
        """

    def report_sections(self, box_sizes: np.ndarray) -> list[tuple[str, str, Any]]:
        """(title, text, Matplotlib figure) from each part of the model that has a section of its own."""


@dataclass
class Model:
    """`card` is what the checkpoint or export says of itself: its classes, its data and the run that made it."""

    path: Path
    card: dict[str, Any]
    settings: Settings
    preprocess: Preprocess
    runtime: Runtime

    @property
    def classes(self) -> list[str]:
        return self.card["classes"]

    @property
    def task(self) -> str:
        return self.card["task"]

    @property
    def run(self) -> Run | None:
        """The run that made this model, unless the file has been moved out of it."""
        runs = (Run(folder) for folder in self.path.absolute().parents[: 2 if "export" in self.card else 1])
        return next(
            (run for run in runs if run.manifest_file.exists() and run.manifest.get("id") == self.card["id"]), None
        )

    @property
    def name(self) -> str:
        return self.run.name if self.run else self.path.stem

    @property
    def rule(self) -> str:
        """The rule for average precision that a detector's validation used."""
        return self.settings["val_cfg"].get("metric", "coco")

    def thresholds(self, conf: float | None = None) -> np.ndarray | None:
        """`conf` for each of a detector's classes, or else the best ones on validation data, if the file has them."""
        self.refuse_for_classifier(conf=conf)
        if conf is None and "thresholds" in self.card:
            return np.array(self.card["thresholds"])
        return fixed_thresholds(conf, len(self.classes))

    def refuse_for_classifier(self, **options: Any) -> None:
        given = [name for name, value in options.items() if value is not None]
        if given and self.task != "detection":
            raise MmxError(f"--{given[0]} is for detectors, and {shown(self.path)} is a classifier.")

    def refuse_for_detector(self, **options: Any) -> None:
        given = [name for name, value in options.items() if value is not None]
        if given and self.task == "detection":
            raise MmxError(f"--{given[0]} is for classifiers, and {shown(self.path)} is a detector.")

    def request(
        self,
        conf: float | None = None,
        postprocess: str | None = None,
        top: int | None = None,
        tile: int | None = None,
        overlap: float = 0.2,
        explain: bool = False,
    ) -> Request:
        thresholds, steps = self.thresholds(conf), choose_steps(self.settings.get("postprocess"), postprocess)
        self.refuse_for_classifier(tile=tile, postprocess=steps or None)
        self.refuse_for_detector(top=top, explain=explain or None)
        if explain and not hasattr(self.runtime, "explain"):
            raise MmxError(f"--explain needs gradients, and {shown(self.path)} is an export. Name its run.")
        if self.task == "detection" and thresholds is None:
            thresholds = np.full(len(self.classes), USUAL_THRESHOLD)
        # Tried now, so that a mistake in a step shows before any work.
        build_chain(steps)(Boxes(np.empty((0, 6)), self.classes))
        return Request(thresholds, steps, top, tile, overlap, explain)

    def stream(self, sources: Any, conf: float | None = None, **options: Any) -> Generator[Prediction, None, None]:
        """A result for each image and frame, as it comes. One that can't be read has an `error`, and is warned of.

        A source is a file, a folder, a pattern, a URL, a camera's number, an RGB array or a PIL image. `conf`,
        `postprocess`, `top`, `tile`, `overlap` and `explain` are as the options of `mmx predict`.
        """
        request, inputs = self.request(conf, **options), find_inputs(sources)
        with closing(predictions(self, inputs.frames(), inputs.many, request)) as found:
            for _, result in found:
                if result.error:
                    log.warning(result.error)
                yield result

    def predict(self, sources: Any, conf: float | None = None, **options: Any) -> list[Prediction]:
        """`stream`, as a list. It raises if nothing at all could be read."""
        results = list(self.stream(sources, conf, **options))
        if results and all(result.error for result in results):
            raise MmxError(results[0].error)
        return results

    def probabilities(self, paths: Sequence[PathLike]) -> np.ndarray:
        """A classifier's (images, classes), from image files."""
        return np.reshape([answer.output for answer in self.answers(paths)], (len(paths), len(self.classes)))

    def detections(self, paths: Sequence[PathLike]) -> Detections:
        """All of a detector's raw boxes, however unsure, from image files."""
        return Detections.of([answer.output for answer in self.answers(paths)])

    def answers(self, paths: Sequence[PathLike], explain: bool = False) -> Iterator[Answer]:
        """The network's raw answer for each image file. It raises for one that can't be read."""
        frames = (Frame(os.fspath(path), "") for path in paths)
        found = answers(self, frames, many=len(paths) > 1, explain=explain)
        with progress("Explaining" if explain else "Predicting") as advance, closing(found):
            for done, answer in enumerate(found):
                if answer.frame.error:
                    raise MmxError(answer.frame.error)
                yield answer
                advance(done / len(paths), "")
