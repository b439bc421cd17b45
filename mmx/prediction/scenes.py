"""A classifier as a detector: a finder gives candidates in a large image, and the classifier names or rejects each."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mmx.errors import MmxError
from mmx.openmmlab.opencv import cv2
from mmx.plugins import Finder
from mmx.postprocess import build_light
from mmx.prediction.records import Frame
from mmx.preprocess import Preprocess
from mmx.rejection import Rejector, check_keep

if TYPE_CHECKING:
    from mmx.prediction.answering import Answer

# An image that is this many chips long is a scene.
SCENE_CHIPS = 3
# Two candidates whose chips overlap by more are pieces of one target.
_SAME_TARGET_IOU = 0.5
_LOOKS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])


@dataclass(frozen=True)
class SceneSettings:
    """A config's `scene` section. Its threshold keeps the share `keep` of validation chips, with `slack` to spare.

    `chip` is the side to cut around a candidate, by default `preprocess.crop`. The classifier also looks `shift` pixels
    to each side, and the most familiar look counts.
    """

    finder: dict[str, Any] = field(default_factory=dict)
    keep: float = 0.99
    slack: float = 0.35
    chip: int | None = None
    shift: int = 4

    def __post_init__(self) -> None:
        check_keep(self.keep, "scene.keep")
        if not (isinstance(self.slack, int | float) and self.slack >= 0):
            raise MmxError(f"scene.slack is a number from 0 up, not {self.slack!r}.")
        if not (isinstance(self.finder, dict) and isinstance(self.finder.get("type"), str)):
            raise MmxError("scene needs a finder, as in scene = dict(finder=dict(type='CFAR')).")
        if not all(isinstance(value, int) and 0 <= value < 2**14 for value in (self.chip or 0, self.shift)):
            raise MmxError("scene.chip and scene.shift are numbers of pixels.")

    def chip_side(self, spec: Preprocess) -> int:
        if spec.resize and not self.chip:
            raise MmxError("preprocess resizes each chip, so scene.chip must give the training chips' side in pixels.")
        return self.chip or spec.size


class SceneSearch:
    def __init__(self, settings: SceneSettings, chip: int, rejector: Rejector) -> None:
        self.find = build_light(Finder, settings.finder, "scene.finder")
        # A chip that is cut from a scene is off-centre and among other clutter, so it is less familiar.
        self.chip, self.rejector = chip, replace(rejector, slack=settings.slack)
        self.looks = _LOOKS * settings.shift if settings.shift else _LOOKS[:1]

    def chips(self, frame: Frame, pixels: np.ndarray, candidates: np.ndarray) -> Iterator[Frame]:
        for corner in self._corners(candidates):
            for look in self.looks:
                columns, rows = (
                    _mirrored(np.arange(start, start + self.chip), length)
                    for start, length in zip(corner + look, pixels.shape[1::-1], strict=True)
                )
                yield replace(frame, pixels=pixels[np.ix_(rows, columns)])

    def table(self, candidates: np.ndarray, answers: list["Answer"]) -> np.ndarray:
        """Rows of corners, score and label, from the answers for `chips`."""
        if not answers:
            return np.empty((0, 6))
        familiarity = np.array([answer.familiarity for answer in answers])
        by_look = self.rejector.value(familiarity).reshape(len(candidates), -1)
        best = by_look.argmax(axis=1) + np.arange(len(candidates)) * len(self.looks)
        probabilities = np.array([answers[look].output for look in best])
        table = np.column_stack([candidates, probabilities.max(axis=1), probabilities.argmax(axis=1)])
        passed = self.rejector.passes(familiarity[best])
        windows = np.hstack([self._corners(candidates), np.full((len(table), 2), self.chip)])[passed]
        ranks = by_look.max(axis=1)[passed].argsort().argsort() + 1.0
        return table[passed][np.array(cv2.dnn.NMSBoxes(windows.tolist(), ranks.tolist(), 0, _SAME_TARGET_IOU), int)]

    def _corners(self, candidates: np.ndarray) -> np.ndarray:
        return ((candidates[:, :2] + candidates[:, 2:] - self.chip) / 2).round().astype(int)


def as_amplitudes(pixels: np.ndarray) -> np.ndarray:
    """GIS programs mark "no data" with one value such as -9999, which becomes 0."""
    if (least := pixels.min()) >= 0:
        return pixels
    marked = pixels == least
    if least > -100 or (pixels[~marked] < 0).any():
        raise MmxError("it has negative values, as images in decibels do, and a scene must hold amplitudes.")
    return np.where(marked, 0, pixels).astype(pixels.dtype)


def _mirrored(places: np.ndarray, length: int) -> np.ndarray:
    """Past the image's edge, a chip shows its mirror image: clutter, and not a blank."""
    folded = places % (2 * length)
    return np.minimum(folded, 2 * length - 1 - folded)
