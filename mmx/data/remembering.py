"""A run keeps the fingerprints of its images, to know their copies later. Checkpoints keep only the digests."""

from collections.abc import Mapping
from zipfile import BadZipFile

import numpy as np

from mmx.errors import MmxError
from mmx.files import replacing, shown
from mmx.runs import Run


def save_fingerprints(run: Run, prints: Mapping[str, np.ndarray]) -> None:
    with replacing(run.fingerprints_file) as scratch, scratch.open("wb") as file:
        np.savez(file, digests=np.array(list(prints)), fingerprints=np.stack(list(prints.values())))


def load_fingerprints(run: Run | None) -> dict[str, np.ndarray]:
    if run is None or not run.fingerprints_file.exists():
        return {}
    try:
        with np.load(run.fingerprints_file) as stored:
            return dict(zip(stored["digests"].tolist(), stored["fingerprints"], strict=True))
    except (BadZipFile, ValueError, KeyError, EOFError):
        raise MmxError(f"{shown(run.fingerprints_file)} is damaged. Restore it, or remove it to go without.") from None
