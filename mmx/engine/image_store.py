"""Keeps resized images for a run: in memory, and past that in a nameless file, which goes when the process does."""

import math
import mmap
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Hashable
from contextlib import suppress
from multiprocessing.context import get_spawning_popen
from typing import IO, Any

import numpy as np

from mmx.utils.files import cache_dir

Results = dict[str, Any]

_LEAST_FREE_BYTES = 2 * 2**30


class ImageStore:
    """An image goes to disk only if that is smaller than its file, as a phone photo's is."""

    def __init__(self, megabytes: float) -> None:
        self.room = megabytes * 2**20
        self.in_memory: dict[Hashable, Results] = {}
        self.on_disk: dict[Hashable, tuple[Results, int, tuple[int, ...], np.dtype]] = {}
        self.file: IO[bytes] | None = None
        self.mapped: mmap.mmap | None = None
        self.disk_is_full = False
        self.owner = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is spawned, and not forked, is handed the open file. Any other copy goes without."""
        if self.file and (worker := get_spawning_popen()):
            return {**vars(self), "file": _Inherited(self.file, worker), "mapped": None}
        return {**vars(self), "on_disk": {}, "file": None, "mapped": None}

    @property
    def is_owned(self) -> bool:
        """A worker adds nothing: each would keep its own copy, and all would write to one file."""
        return os.getpid() == self.owner

    def wants(self, path: str, usual_bytes: int) -> bool:
        fits = self.room >= usual_bytes or (not self.disk_is_full and os.path.getsize(path) > usual_bytes)
        return fits and self.is_owned

    def add(self, index: Hashable, results: Results) -> None:
        image = results["img"]
        if self.room >= image.nbytes:
            self.room -= image.nbytes
            self.in_memory[index] = results
        elif not self.disk_is_full:
            self.disk_is_full = True
            with suppress(OSError):
                cache_dir().mkdir(parents=True, exist_ok=True)
                if shutil.disk_usage(cache_dir()).free > _LEAST_FREE_BYTES:
                    if not self.file:
                        self.file = tempfile.TemporaryFile(buffering=0, dir=cache_dir())  # noqa: SIM115
                        weakref.finalize(self, self.file.close)
                    start = self.file.seek(0, os.SEEK_END)
                    if self.file.write(image.tobytes()) == image.nbytes:
                        self.on_disk[index] = {**results, "img": None}, start, image.shape, image.dtype
                        self.disk_is_full = False

    def get(self, index: Hashable, copy: bool = True) -> Results | None:
        if index not in self.on_disk:
            return self.in_memory.get(index)
        results, start, shape, dtype = self.on_disk[index]
        if self.file and start + math.prod(shape) * dtype.itemsize > len(self.mapped or b""):
            self.mapped = mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ)
        image = np.ndarray(shape, dtype, self.mapped, start)
        return {**results, "img": image.copy() if copy else image}


class _Inherited:
    """Unpickles as the open file, in the `worker` that is being started. The file has no name to be opened by."""

    def __init__(self, file: IO[bytes], worker: Any) -> None:
        if sys.platform == "win32":
            import msvcrt

            self.handle = worker.duplicate_for_child(msvcrt.get_osfhandle(file.fileno()))
        else:
            self.handle = worker.DupFd(worker.duplicate_for_child(file.fileno()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_inherited, (self.handle,)


def _open_inherited(handle: Any) -> IO[bytes]:
    if sys.platform == "win32":
        import msvcrt

        return open(msvcrt.open_osfhandle(handle, os.O_RDONLY), "rb")
    return open(handle.detach(), "rb")
