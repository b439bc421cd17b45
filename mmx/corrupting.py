"""A robustness sweep: a model's scores on its test images, spoilt more and more."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mmx.data import Sample
from mmx.errors import MmxError
from mmx.model import Model
from mmx.plugins import Corruption
from mmx.postprocess import build_light
from mmx.prediction.answering import Spoil
from mmx.results import Sweep
from mmx.scoring import score_model


@dataclass(frozen=True)
class Corrupting:
    name: str
    corrupt: Callable[[np.ndarray, float, np.random.Generator], np.ndarray]
    levels: list[float]
    seed: int

    @classmethod
    def of(cls, name: str, levels: str | Sequence[float] | None, seed: int) -> "Corrupting":
        corrupt = build_light(Corruption, {"type": name}, "--corrupt")
        if not 0 <= seed < 2**32:
            raise MmxError(f"The seed must be a whole number from 0 up, not {seed}.")
        return cls(name, corrupt, _parse(corrupt.levels if levels is None else levels), seed)

    def sweep(
        self,
        model: Model,
        samples: Sequence[Sample],
        rule: str,
        thresholds: np.ndarray | None,
        clean: Mapping | None,
    ) -> Sweep:
        """Its first row is for the clean images, whose metrics may be known."""
        rows = [(0.0, clean or score_model(model, samples, rule, thresholds).metrics)]
        for level in sorted(set(self.levels) - {0}):
            rows.append((level, score_model(model, samples, rule, thresholds, self._at(level, samples)).metrics))
        return Sweep(self.name, self.seed, rows)

    def _at(self, level: float, samples: Sequence[Sample]) -> Spoil:
        digests = {sample.path: int(sample.digest, 16) for sample in samples}

        def spoil(image: np.ndarray, path: str) -> np.ndarray:
            # By content, so that an image gets the same noise under any name and in any order.
            spoilt = self.corrupt(image.copy(), level, np.random.default_rng([self.seed, digests[path]]))
            if not (isinstance(spoilt, np.ndarray) and (spoilt.shape, spoilt.dtype) == (image.shape, image.dtype)):
                raise MmxError(f"The corruption '{self.name}' must return an array of the image's shape and type.")
            return spoilt

        return spoil


def _parse(levels: str | Sequence[float]) -> list[float]:
    try:
        words = re.split(r"[,\s]+", levels.strip(", ")) if isinstance(levels, str) else map(str, levels)
        numbers = [float(word.removesuffix("%")) / (100 if word.endswith("%") else 1) for word in words]
    except ValueError:
        numbers = []
    if not (numbers and all(0 <= number <= 1 for number in numbers)):
        raise MmxError(f"--levels takes shares from 0 to 1, as in 0.01,0.05 or 1%,5%, not {levels!r}.")
    return numbers
