"""Writes a classifier's report and drawn images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from mmx.data import Sample
from mmx.model import Model
from mmx.report.pictures import RIGHT, WRONG, captioned, data_url, viewable
from mmx.report.writing import write_drawn, write_result_page
from mmx.results import Result

MISTAKES_SHOWN = 36
MISTAKES_DRAWN = 200
RIGHT_DRAWN_PER_CLASS = 4


@dataclass(frozen=True)
class Answer:
    sample: Sample
    truth: str
    label: str
    score: float

    @property
    def right(self) -> bool:
        return self.truth == self.label


def write_classifier_report(
    result: Result, model: Model, samples: Sequence[Sample], probabilities: np.ndarray, draw_all: bool
) -> None:
    answers = [
        Answer(sample, model.classes[sample.label], model.classes[row.argmax()], float(row.max()))
        for sample, row in zip(samples, probabilities, strict=True)
    ]
    answers.sort(key=lambda answer: -answer.score)
    mistakes = [answer for answer in answers if not answer.right]
    brighten = model.preprocess.depth == "peak"
    drawn = answers if draw_all else mistakes[:MISTAKES_DRAWN] + _some_right(answers)

    def draw(rank: int) -> tuple[Image.Image, Sample, bool]:
        answer = drawn[rank]
        lines = [f"{answer.label} {answer.score:.0%}"]
        lines += [] if answer.right else [f"true: {answer.truth}"]
        lines += ["simulated data"] if result.simulated else []
        picture = captioned(viewable(answer.sample.path, 384, brighten), lines, RIGHT if answer.right else WRONG)
        return picture, answer.sample, answer.right

    write_drawn(result, len(drawn), draw)
    write_result_page(
        "classification.html",
        result,
        model,
        losses={"train_loss": "training", "val_loss": "validation"},
        scores={"accuracy": "accuracy", "macro_f1": "macro F1"},
        mistakes=len(mistakes),
        pictures=[(item, data_url(viewable(item.sample.path, 224, brighten))) for item in mistakes[:MISTAKES_SHOWN]],
        brightened=brighten,
    )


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
