"""Lists the unlabelled images, and leaves out those that would leak."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmx.api import Dataset, Duplicates, MmxError, Problem, Sample, Source, count, examine, existing, log, shown

_SPLIT = "unlabelled"


class Survey(NamedTuple):
    """`images` are the readable unlabelled ones, each once. `duplicates` link them with any others."""

    images: list[Sample]
    duplicates: Duplicates
    fingerprints: dict[str, np.ndarray]
    unreadable: list[Problem]


def find_folder(given: str) -> Path:
    if not (folder := existing(given, "--unlabelled")).is_dir():
        raise MmxError(f"--unlabelled {shown(folder)} is a file. Name a folder of images.")
    return folder


def survey(
    folder: Path | None, dataset: Dataset | None = None, others: Mapping[str, np.ndarray] | None = None
) -> Survey:
    """Frames are known by their order, so the data's images are examined together with the folder's."""
    images = [source.sample(name) for source in ([Source(folder)] if folder else []) for name in source.images]
    labelled = [Sample(sample.path, sample.name) for _, sample in dataset.samples()] if dataset else []
    folders = [*(dataset.folders if dataset else ()), *([folder] if folder else ())]
    together = Dataset([], {"train": labelled, _SPLIT: images}, folders=folders)
    duplicates = examine(together, together.splits, others)
    broken = [problem for problem in together.problems if problem.fatal and problem.split == _SPLIT]
    # By digest, so that a pass that runs out of time has drawn evenly from the folder.
    readable = {sample.digest: sample for sample in reversed(images) if sample.digest}
    if folder and not readable:
        raise MmxError(
            f"--unlabelled {shown(folder)} holds no images{' that can be read' * bool(broken)}. Name a folder of them."
        )
    return Survey([readable[digest] for digest in sorted(readable)], duplicates, together.fingerprints, broken)


def new_images(found: Survey, dataset: Dataset, keep_leaks: bool) -> tuple[list[Sample], list[str]]:
    """Those that the data doesn't have already, and what to say of the leaks among them."""
    held = {sample.digest for _, sample in dataset.samples(("val", "test"))}
    trained = {sample.digest for sample in dataset.splits["train"]}
    leaks = {sample.digest for sample in found.images if held & found.duplicates.of(sample.digest)}
    new = [sample for sample in found.images if not trained & found.duplicates.framed_like(sample.digest)]
    if known := len(found.images) - len(new):
        log.info(f"Skipped {count(known, 'unlabelled image')} that the training split has with labels")
    if not (leaks := leaks & {sample.digest for sample in new}):
        return new, []
    what = (
        f"{count(len(leaks), 'unlabelled image')} with a copy or a neighbouring frame in the validation or test split"
    )
    if keep_leaks:
        return new, [f"The model was trained on {what}, which flatters it."]
    return [sample for sample in new if sample.digest not in leaks], [f"Left out {what}."]
