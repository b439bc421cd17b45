"""Decodes every image once before it is used, so that a broken file stops a command at its start."""

import hashlib
from collections.abc import Iterable

from mmx.data.images import BrokenImageError, decode_image, read_bytes
from mmx.data.records import Dataset, Problem, Sample
from mmx.machine import map_ahead
from mmx.messages import progress


def inspect_images(dataset: Dataset, splits: Iterable[str]) -> None:
    """Set each sample's digest, and add a fatal problem for each image that can't be read."""
    work = [(split, sample) for split in splits for sample in dataset.splits[split]]
    with progress("Checking images") as advance:
        results = map_ahead(_inspect, (sample for _, sample in work))
        for done, ((split, sample), cause) in enumerate(zip(work, results, strict=True)):
            if cause:
                dataset.problems.append(Problem("broken_image", sample.path, cause, fatal=True, split=split))
            advance(done / len(work), "")


def _inspect(sample: Sample) -> str | None:
    try:
        content = read_bytes(sample.path)
        decode_image(content, sample.path)
    except BrokenImageError as error:
        return error.cause
    sample.digest = hashlib.sha256(content).hexdigest()[:16]
    return None


def data_fingerprint(dataset: Dataset) -> str:
    """Changes with any image, label or split, and not with names or places."""
    rows = sorted(
        (split, sample.digest, dataset.classes[sample.label])
        for split, samples in dataset.splits.items()
        for sample in samples
    )
    return hashlib.sha256(ascii(rows).encode()).hexdigest()[:16]
