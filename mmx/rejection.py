"""Says "unknown" of an image that is less familiar than nearly all validation images were."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mmx.errors import MmxError, did_you_mean

UNKNOWN = "unknown"
# In the order in which a network gives them. Each is higher for a more familiar image.
SCORES = {
    "neighbour": "likeness to the nearest training image",
    "logit": "greatest logit",
    "probability": "greatest probability",
}
MOST_LEVELS = 1000

Levels = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class RejectSettings:
    """A config's `reject` section. About the share `keep` of the known classes' images passes the threshold.

    `unknown` names classes of the data to keep out of training and validation, so that they can test the rejection.
    """

    score: str = "neighbour"
    keep: float = 0.95
    unknown: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.score, str) and self.score in SCORES):
            raise MmxError(f"reject.score can't be {self.score!r}.{did_you_mean(str(self.score), SCORES)}")
        check_keep(self.keep, "reject.keep")
        if not isinstance(self.unknown, list | tuple):
            raise MmxError(f"reject.unknown must be a list of classes, as in ['a', 'b'], not {self.unknown!r}.")


def check_keep(keep: float, key: str) -> None:
    if not (isinstance(keep, int | float) and 0 < keep <= 1):
        raise MmxError(f"{key} is a share, above 0 and up to 1, not {keep!r}.")


@dataclass(frozen=True)
class Rejector:
    """`levels` are the validation images' values of `score`, in rising order.

    `slack` lowers the threshold by that share of its distance from their median.
    """

    score: str
    keep: float
    levels: Sequence[float]
    slack: float = 0.0

    @property
    def threshold(self) -> float:
        """A new image is as likely to fall into any gap between the levels, or beyond either end."""
        if self.keep == 1:
            return -np.inf
        level = self.levels[max(int((1 - self.keep) * (len(self.levels) + 1) + 1e-9) - 1, 0)]
        return level - self.slack * max(self.levels[len(self.levels) // 2] - level, 0)

    @property
    def shortfall(self) -> str | None:
        """What to say if there are too few levels for `keep`."""
        images = len(self.levels)
        if self.keep == 1 or self.keep <= images / (images + 1) + 1e-9:
            return None
        kept = f"about {images / (images + 1):.1%} of known ones, not {self.keep:.1%}"
        return f"With {images:,} validation images, the threshold for unknown ones keeps {kept}."

    def value(self, familiarity: np.ndarray) -> np.ndarray:
        """From (..., scores) to this one."""
        return familiarity[..., list(SCORES).index(self.score)]

    def passes(self, familiarity: np.ndarray) -> np.ndarray:
        # A value differs in its last digits between batch sizes, which must not drop the image that set the threshold.
        return self.value(familiarity) >= self.threshold - 1e-5


def levels_of(familiarity: np.ndarray) -> Levels:
    """From the validation images' (images, scores) to what a checkpoint or export carries."""
    ranks = np.linspace(0, len(familiarity) - 1, min(len(familiarity), MOST_LEVELS)).astype(int)
    return dict(zip(SCORES, np.sort(familiarity, axis=0)[ranks].T.tolist(), strict=True))
