"""How well a classifier tells the classes that it knows from others."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmx.rejection import SCORES, Rejector


@dataclass(frozen=True)
class RejectionScores:
    """Shares of the known images that are `kept`, and `kept_and_right`; and of the unknown ones that are `rejected`.

    `auroc` and `curves` are by score. A curve gives the shares of unknown and of known images that pass.
    """

    score: str
    threshold: float | None
    kept: float
    kept_and_right: float
    unknown_images: int
    rejected: float | None
    rejected_by_class: dict[str, float]
    auroc: dict[str, float]
    curves: dict[str, tuple[np.ndarray, np.ndarray]] = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "curves"}


def score_rejection(
    rejector: Rejector, known: np.ndarray, right: np.ndarray, unknown: np.ndarray, unknown_classes: Sequence[str]
) -> RejectionScores:
    """`known` and `unknown` are (images, scores). `right` flags the known images whose likeliest class is theirs."""
    kept, rejected, classes = rejector.passes(known), ~rejector.passes(unknown), np.array(unknown_classes)
    curves = {name: roc_curve(known[:, i], unknown[:, i]) for i, name in enumerate(SCORES) if len(unknown)}
    return RejectionScores(
        rejector.score,
        rejector.threshold if rejector.keep < 1 else None,
        float(kept.mean()),
        float((kept & right).mean()),
        len(unknown),
        float(rejected.mean()) if len(unknown) else None,
        {name: float(rejected[classes == name].mean()) for name in sorted(set(unknown_classes))},
        {name: float(np.diff(x) @ (y[1:] + y[:-1]) / 2) for name, (x, y) in curves.items()},
        curves,
    )


def roc_curve(known: np.ndarray, unknown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    thresholds = np.append(np.unique(np.concatenate([known, unknown])), np.inf)[::-1]
    x, y = (1 - np.searchsorted(np.sort(values), thresholds) / len(values) for values in (unknown, known))
    return x, y
