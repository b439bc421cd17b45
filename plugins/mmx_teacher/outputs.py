"""What the teacher made of a run's images. It is one file in the cache, of which the run keeps a copy."""

import hashlib
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import msgspec
import numpy as np

from mmx.api import MmxError, cache_dir, drop_least_recent, replacing, shown

# Of all files in the cache together.
_MOST_BYTES = 4 * 2**30


class Output(NamedTuple):
    """Of one image. `value` has a classifier's row of scores, or a row of corners, score and label for each box.

    `features` has a row for each of the `cells`, whose corners are in pixels, or else one for the whole image.
    """

    value: np.ndarray
    features: np.ndarray
    cells: np.ndarray


class Header(msgspec.Struct, frozen=True):
    """`classes` names the teacher's outputs, and `taught` those that a run without labelled data takes."""

    # For the manifest.
    teacher: dict[str, str]
    task: str
    classes: list[str]
    taught: list[str]
    thresholds: list[float]
    # The digests of the teacher's own training images and their near-duplicates, if it is known what those were.
    seen: list[str] | None
    folder: str | None
    # By digest, each unlabelled image's name in `folder`, width and height.
    unlabelled: dict[str, tuple[str, int, int]]
    remarks: list[str]


@dataclass(frozen=True)
class Outputs:
    header: Header
    by_digest: dict[str, Output]

    def save(self, question: str) -> str:
        """Returns its name, which changes with the content too: another pass may get further in its time."""
        header = msgspec.json.encode(self.header)
        arrays = {"header": np.frombuffer(header, np.uint8), "digests": np.array(list(self.by_digest))}
        for key, parts in zip(Output._fields, zip(*self.by_digest.values(), strict=True), strict=True):
            arrays |= {key: np.concatenate(parts), f"{key}_ends": np.cumsum([len(part) for part in parts])}
        content = hashlib.sha256()
        for array in arrays.values():
            content.update(array.tobytes())
        name = f"{question}-{content.hexdigest()[:16]}"
        with replacing(file_of(name)) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
        # A run that needs one again has its own copy.
        drop_least_recent(file_of(name).parent.glob("*.npz"), _MOST_BYTES, file_of(name))
        return name

    @classmethod
    def read(cls, name: str) -> "Outputs":
        if not (path := file_of(name)).exists():
            raise MmxError(
                f"The teacher's outputs, {path.name}, are neither in the cache nor in the run's folder. Restore the "
                "file, or name labelled images with --data."
            )
        with suppress(OSError):
            os.utime(path)
        try:
            with np.load(path) as stored:
                columns = [np.split(stored[key], stored[f"{key}_ends"][:-1]) for key in Output._fields]
                by_digest = dict(zip(stored["digests"].tolist(), map(Output, *columns), strict=True))
                return cls(msgspec.json.decode(stored["header"].tobytes(), type=Header), by_digest)
        except (BadZipFile, ValueError, KeyError, EOFError, msgspec.DecodeError):
            raise MmxError(f"{shown(path)} is damaged. Remove it, and run the command again.") from None


def file_of(name: str) -> Path:
    if not re.fullmatch(r"[0-9a-f]+-[0-9a-f]+", str(name)):
        raise MmxError(f"{name!r} names no outputs of a teacher. Training sets `cached`, so remove it from the config.")
    return cache_dir() / "teacher-v1" / f"{name}.npz"


def find(question: str) -> str | None:
    return next((path.stem for path in sorted(file_of("0-0").parent.glob(f"{question}-*.npz"))), None)


def restore(name: str, kept: Path) -> None:
    """From a run's copy, where the cache has lost it."""
    if not (path := file_of(name)).exists() and (kept / path.name).exists():
        with replacing(path) as scratch:
            shutil.copyfile(kept / path.name, scratch)
