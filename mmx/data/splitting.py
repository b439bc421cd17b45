"""Carves a held-out split that depends on the images' content alone."""

import hashlib
import math
from collections import defaultdict

from mmx.data.records import Sample


def carve(samples: list[Sample], fraction: float) -> tuple[list[Sample], list[Sample]]:
    """Return (kept, held out), with about `fraction` of each class held out.

    Each image draws a lot from its own content, and is held out if the lot is under `fraction`, so adding images
    moves no other. Only where that would give a class under half or over one and a half times its share is the
    line moved to the nearest lot. A class always keeps an image, and holds one out if it has two.
    """
    lots: dict[int, set[float]] = defaultdict(set)
    for sample in samples:
        lots[sample.label].add(_lot(sample))
    held: set[float] = set()
    for class_lots in lots.values():
        share = fraction * len(class_lots)
        drawn = sum(lot < fraction for lot in class_lots)
        number = min(max(drawn, math.ceil(share / 2)), math.ceil(share * 1.5), len(class_lots) - 1)
        held.update(sorted(class_lots)[:number])
    return [s for s in samples if _lot(s) not in held], [s for s in samples if _lot(s) in held]


def _lot(sample: Sample) -> float:
    return int.from_bytes(hashlib.sha256(sample.digest.encode()).digest()[:6], "big") / 2**48
