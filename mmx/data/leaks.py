"""What copies of an image mean: leaks between splits, and one picture under two labels."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mmx.data.records import Dataset, Problem, Sample
from mmx.data.twins import Twins


@dataclass(frozen=True)
class Leak:
    split: str
    sample: Sample
    twin_split: str
    twin: Sample

    @property
    def problem(self) -> Problem:
        copy = "an exact copy" if self.sample.digest == self.twin.digest else "a copy"
        message = f"{copy} of this {self.split} image is in {self.twin_split}: {self.twin.name}."
        return Problem("leak", self.sample.path, message, split=self.split)


def partition_copies(
    samples: Iterable[Sample], digests: Collection[str], twins: Twins
) -> tuple[list[Sample], list[Sample]]:
    """(the samples with no copy among `digests`, the samples with one)."""
    parts: tuple[list[Sample], list[Sample]] = [], []
    wanted = set(digests)
    for sample in samples:
        parts[not wanted.isdisjoint(twins.get(sample.digest, ()))].append(sample)
    return parts


def find_leaks(dataset: Dataset, twins: Twins) -> Iterator[Leak]:
    """One for each validation or test image with a twin in another split."""
    by_digest = {split: {sample.digest: sample for sample in samples} for split, samples in dataset.splits.items()}
    for split, sample in dataset.samples(("val", "test")):
        for other, samples in by_digest.items():
            if other != split and (shared := samples.keys() & twins.get(sample.digest, ())):
                yield Leak(split, sample, other, samples[sample.digest if sample.digest in shared else min(shared)])
                break


def find_conflicts(dataset: Dataset, twins: Twins) -> Iterator[Problem]:
    """One for each image that has an earlier copy with other labels."""
    earlier: dict[str, dict[tuple[int, ...], Sample]] = defaultdict(dict)
    for split, sample in dataset.samples():
        if not sample.digest:
            continue
        copies = (other for digest in sorted(twins[sample.digest]) for other in earlier.get(digest, {}).values())
        if other := next((other for other in copies if _differ(sample, other)), None):
            if dataset.task == "detection":
                message = f"is a copy of {other.name}, with other boxes."
            else:
                names = dataset.classes[sample.label], dataset.classes[other.label]
                message = f"is labelled {names[0]}, and its copy {other.name} is labelled {names[1]}."
            yield Problem("conflicting_labels", sample.path, message, split=split)
        earlier[sample.digest].setdefault(_labels(sample), sample)


def _labels(sample: Sample) -> tuple[int, ...]:
    return tuple(sorted(sample.labels))


def _differ(first: Sample, second: Sample) -> bool:
    # A fixed camera's empty frame can pass for a copy of one with a small object.
    if first.digest != second.digest and bool(first.boxes) != bool(second.boxes):
        return False
    if _labels(first) != _labels(second):
        return True
    # A copy that isn't exact may be flipped or resized, and its boxes with it.
    if first.digest != second.digest or not first.boxes:
        return False
    ours, theirs = [np.sort([box[1:5] for box in sample.boxes], axis=0) for sample in (first, second)]
    return not np.allclose(ours, theirs, atol=2)
