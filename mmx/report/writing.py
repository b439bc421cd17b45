"""Writes a classifier's report and drawn images."""

import hashlib
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmx.data import Dataset, Sample
from mmx.files import replacing
from mmx.machine import map_ahead
from mmx.messages import progress
from mmx.model import Model
from mmx.report.charts import curve_url
from mmx.report.pages import write_page
from mmx.report.pictures import RIGHT, WRONG, captioned, data_url, viewable
from mmx.results import Result

MISTAKES_SHOWN = 36
MISTAKES_DRAWN = 200
RIGHT_DRAWN_PER_CLASS = 4
MAX_MATRIX_CLASSES = 120


@dataclass(frozen=True)
class Answer:
    sample: Sample
    truth: str
    label: str
    score: float

    @property
    def right(self) -> bool:
        return self.truth == self.label


def write_report(
    result: Result,
    model: Model,
    dataset: Dataset,
    samples: Sequence[Sample],
    probabilities: np.ndarray,
    show_dir: Path | None,
    variant: str,
) -> None:
    """Write beside the checkpoint, or into `show_dir`, and note the paths in `result`.

    `variant` is any text that stands for unusual options.
    """
    answers = [
        Answer(sample, model.classes[sample.label], model.classes[row.argmax()], float(row.max()))
        for sample, row in zip(samples, probabilities, strict=True)
    ]
    answers.sort(key=lambda answer: -answer.score)
    mistakes = [answer for answer in answers if not answer.right]
    folder = (show_dir or model.path.parent).absolute()
    dataset.refuse_writing(folder, "Give a --show-dir outside it.")
    suffix = _suffix(result, model, dataset, in_run=not show_dir and model.run is not None)
    suffix += f"-{_short_hash(variant)}" if variant else ""
    result.report, result.drawn = folder / f"report{suffix}.html", folder / f"drawn{suffix}"
    brighten = model.preprocess.depth == "peak"
    _draw(answers if show_dir else mistakes[:MISTAKES_DRAWN] + _some_right(answers), result, brighten)

    history = model.run.history if model.run else []
    epoch = model.card["validation"]["epoch"]
    write_page(
        result.report,
        "classification.html",
        result=result,
        title=model.run.folder.name if model.run else model.path.name,
        data=Path(dataset.source).name,
        checkpoint=model.path.name,
        epoch=epoch,
        classes=model.classes,
        matrix=result.scores.confusion.tolist() if len(model.classes) <= MAX_MATRIX_CLASSES else None,
        curves=history
        and {
            "Loss": curve_url(history, {"train_loss": "training", "val_loss": "validation"}, epoch),
            "Validation scores": curve_url(history, {"accuracy": "accuracy", "macro_f1": "macro F1"}, epoch, True),
        },
        mistakes=len(mistakes),
        pictures=[(item, data_url(viewable(item.sample.path, 224, brighten))) for item in mistakes[:MISTAKES_SHOWN]],
        brightened=brighten,
    )


def _suffix(result: Result, model: Model, dataset: Dataset, in_run: bool) -> str:
    """Tells reports apart, so that one replaces only an earlier report of the same model on the same split."""
    own_data = dataset.source == model.card["data"]["source"]
    usual_split = "test" if "test" in dataset.splits else "val"
    parts = [
        model.path.stem if model.path.stem != "best" else "",
        "" if in_run else model.card["id"][:6],
        "" if own_data else f"{dataset.folders[0].name}-{_short_hash(dataset.source)}",
        "" if own_data and result.split == usual_split else result.split,
    ]
    return "".join(f"-{part}" for part in parts if part)


def _short_hash(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:4]


def _some_right(answers: Sequence[Answer]) -> list[Answer]:
    by_class: dict[str, list[Answer]] = {}
    for answer in answers:
        if answer.right:
            by_class.setdefault(answer.truth, []).append(answer)
    # From the surest to the least sure.
    return [
        group[index]
        for group in by_class.values()
        for index in np.unique(np.linspace(0, len(group) - 1, RIGHT_DRAWN_PER_CLASS, dtype=int))
    ]


def _draw(answers: Sequence[Answer], result: Result, brighten: bool) -> None:
    assert result.drawn is not None
    with replacing(result.drawn) as scratch, progress("Drawing") as advance:

        def draw(rank: int) -> None:
            answer = answers[rank]
            lines = [f"{answer.label} {answer.score:.0%}"]
            lines += [] if answer.right else [f"true: {answer.truth}"]
            lines += ["simulated data"] if result.simulated else []
            picture = captioned(viewable(answer.sample.path, 384, brighten), lines, RIGHT if answer.right else WRONG)
            name = re.sub(r"[^\w.-]+", "_", "_".join(answer.sample.name.split("/")[-2:]))[-60:]
            path = scratch / ("right" if answer.right else "wrong") / f"{rank + 1:05}_{name}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            picture.save(path, quality=90)

        for done, _ in enumerate(map_ahead(draw, range(len(answers)))):
            advance(done / len(answers), "")
        if result.drawn.exists():
            shutil.rmtree(result.drawn)
