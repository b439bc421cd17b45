"""Carves a held-out split that depends on the images' content and the seed alone."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from mmx.data.records import Sample


def carve(
    samples: list[Sample], fraction: float, family: Mapping[str, str], seed: object = 0, steady: bool = True
) -> tuple[list[Sample], list[Sample]]:
    """Return (kept, held out), with about `fraction` of each class held out, and each family of copies in one piece.

    `family` names each digest's family. Each family draws a lot from its name, and the lowest lots of a class are
    held out. A class always keeps a family, and holds one out if it has two. An image with boxes counts for its
    rarest class.

    With `steady`, the line lies at `fraction` itself, so that adding images moves no other. It gives way only where
    a class would get under half or over one and a half times its share. Without, each class gets its share exactly.
    """
    members: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        members[family.get(sample.digest, sample.digest)].append(sample)
    labels = {name: {label for sample in group for label in sample.labels} for name, group in members.items()}
    frequency = Counter(label for found in labels.values() for label in found)
    strata: dict[int, list[tuple[float, str]]] = defaultdict(list)
    for name, found in labels.items():
        lot = int.from_bytes(hashlib.sha256(f"{seed} {name}".encode()).digest()[:6], "big") / 2**48
        strata[min(found, key=lambda label: (frequency[label], label))].append((lot, name))

    held: set[str] = set()
    left = frequency.copy()
    for label in sorted(strata, key=lambda label: (frequency[label], label)):
        lots = sorted(strata[label])
        share = fraction * sum(len(members[name]) for _, name in lots)
        wanted = max(round(share), 1)
        if steady:
            drawn = sum(len(members[name]) for lot, name in lots if lot < fraction)
            wanted = min(max(drawn, math.ceil(share / 2)), math.ceil(share * 1.5))
        taken = 0
        # A family too large for the share comes last, and is taken only by a class that has nothing yet.
        for _, name in sorted(lots, key=lambda item: len(members[item[1]]) * (len(members[item[1]]) > wanted)):
            if taken >= wanted or (taken and len(members[name]) > wanted):
                break
            if all(left[each] > 1 for each in labels[name]):
                held.add(name)
                left.subtract(labels[name])
                taken += len(members[name])
    parts: tuple[list[Sample], list[Sample]] = [], []
    for sample in samples:
        parts[family.get(sample.digest, sample.digest) in held].append(sample)
    return parts
