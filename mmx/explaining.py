"""A classifier's answers on a split, and where it looked for them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from mmx.data import Sample
from mmx.heat import Heat
from mmx.held_out import spread
from mmx.model import Model
from mmx.results import CentreShares

# For each class's right answers, and as many for its wrong ones.
MOST_EXPLAINED = 100


@dataclass(frozen=True)
class Answer:
    sample: Sample
    truth: str
    label: str
    score: float

    @property
    def right(self) -> bool:
        return self.truth == self.label


def surest_first(samples: Sequence[Sample], probabilities: np.ndarray, classes: Sequence[str]) -> list[Answer]:
    answers = [
        Answer(sample, classes[sample.label], classes[row.argmax()], float(row.max()))
        for sample, row in zip(samples, probabilities, strict=True)
    ]
    return sorted(answers, key=lambda answer: -answer.score)


def by_outcome(answers: Sequence[Answer]) -> dict[tuple[str, bool], list[Answer]]:
    """By true class, and by whether they are right."""
    groups = defaultdict(list)
    for answer in answers:
        groups[answer.truth, answer.right].append(answer)
    return dict(groups)


def heat_maps(model: Model, answers: Sequence[Answer], every: bool) -> dict[str, Heat]:
    """By the image's path."""
    groups = by_outcome(answers).values()
    paths = [answer.sample.path for group in groups for answer in (group if every else spread(group, MOST_EXPLAINED))]
    return {path: own.heat for path, own in zip(paths, model.answers(paths, explain=True), strict=True) if own.heat}


def centre_shares(answers: Sequence[Answer], heat: Mapping[str, Heat], classes: Sequence[str]) -> list[CentreShares]:
    """For all images, and then for each class."""
    means, sizes = {}, {}
    for key, group in by_outcome(answers).items():
        shares = [heat[answer.sample.path].centre_share for answer in group if answer.sample.path in heat]
        if known := [share for share in shares if share is not None]:
            means[key], sizes[key] = fmean(known), len(group)

    def overall(right: bool) -> float | None:
        keys = [key for key in means if key[1] == right]
        return float(np.average([means[key] for key in keys], weights=[sizes[key] for key in keys])) if keys else None

    rows = [CentreShares(name, means.get((name, True)), means.get((name, False))) for name in classes]
    return [CentreShares("(all)", overall(True), overall(False)), *rows]
