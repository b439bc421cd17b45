"""Writes a classifier's report and drawn images."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from mmx.data import Sample
from mmx.explaining import Answer, by_outcome
from mmx.heat import Heat
from mmx.held_out import spread
from mmx.machine import map_ahead
from mmx.metrics.rejection import RejectionScores
from mmx.model import Model
from mmx.rejection import SCORES
from mmx.report.charts import lines_url
from mmx.report.pictures import RIGHT, WRONG, captioned, data_url, viewable, with_heat
from mmx.report.writing import write_drawn, write_result_page
from mmx.results import CentreShares, Result

MISTAKES_SHOWN = 36
MISTAKES_DRAWN = 200
RIGHT_DRAWN_PER_CLASS = 4
HEAT_MAPS_SHOWN = 480
ROC_POINTS = 400


def write_classifier_report(
    result: Result, model: Model, answers: Sequence[Answer], heat: Mapping[str, Heat], draw_all: bool
) -> None:
    """`answers` come surest first, and `heat` is by path."""
    mistakes = [answer for answer in answers if not answer.right]
    brighten = model.preprocess.depth == "peak"
    right = [spread(group, RIGHT_DRAWN_PER_CLASS) for (_, is_right), group in by_outcome(answers).items() if is_right]
    drawn = answers if draw_all else [*mistakes[:MISTAKES_DRAWN], *itertools.chain(*right)]

    def draw(rank: int) -> tuple[Image.Image, Sample, bool]:
        answer = drawn[rank]
        lines = [f"{answer.label} {answer.score:.0%}"]
        lines += [] if answer.right else [f"true: {answer.truth}"]
        lines += ["simulated data"] if result.simulated else []
        picture = viewable(answer.sample.path, 384, brighten)
        if answer.sample.path in heat:
            picture = with_heat(picture, heat[answer.sample.path])
        return captioned(picture, lines, RIGHT if answer.right else WRONG), answer.sample, answer.right

    write_drawn(result, len(drawn), draw)
    heat_maps = _heat_maps(result, answers, heat, brighten)
    write_result_page(
        "classification.html",
        result,
        model,
        losses={"train_loss": "training", "val_loss": "validation"},
        scores={"accuracy": "accuracy", "macro_f1": "macro F1"},
        mistakes=len(mistakes),
        pictures=[(item, data_url(viewable(item.sample.path, 224, brighten))) for item in mistakes[:MISTAKES_SHOWN]],
        brightened=brighten,
        heat_maps=heat_maps,
        score_names=SCORES,
        roc=result.rejection and result.rejection.curves and _roc_url(result.rejection),
        unpictured=len({answer.truth for answer in answers}) - len(heat_maps),
    )


def _roc_url(found: RejectionScores) -> str:
    lines = []
    for name, (x, y) in found.curves.items():
        mark = np.argmin(abs(x - (1 - (found.rejected or 0))) + abs(y - found.kept))
        points = np.union1d(spread(range(len(x)), ROC_POINTS), [mark])
        shown = int(np.searchsorted(points, mark)) if name == found.score else None
        lines.append((f"{name} {found.auroc[name]:.3f}", x[points], y[points], shown))
    return lines_url(lines, "share of unknown images kept", "share of known images kept")


def _heat_maps(result: Result, answers: Sequence[Answer], heat: Mapping[str, Heat], brighten: bool) -> list[Any]:
    """For each class, its centre shares and its examples: right answers, then wrong ones."""
    groups = by_outcome([answer for answer in answers if answer.sample.path in heat])
    rows = [row for row in result.centre_shares[1:] if (row.name, True) in groups or (row.name, False) in groups]
    if len(rows) > HEAT_MAPS_SHOWN // 2:
        rows = sorted(rows, key=lambda row: -len(groups.get((row.name, False), ())))[: HEAT_MAPS_SHOWN // 2]
    each = min(HEAT_MAPS_SHOWN // (2 * len(rows) or 1), RIGHT_DRAWN_PER_CLASS)

    def example(answer: Answer) -> tuple[Answer, float | None, str]:
        own = heat[answer.sample.path]
        return answer, own.centre_share, data_url(with_heat(viewable(answer.sample.path, 160, brighten), own), 70)

    def examples(row: CentreShares) -> tuple[CentreShares, list[Any]]:
        chosen = [answer for right in (True, False) for answer in spread(groups.get((row.name, right), ()), each)]
        return row, list(map(example, chosen))

    return list(map_ahead(examples, rows))
