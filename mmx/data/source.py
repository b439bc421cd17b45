"""The user's folder, listed once for every format that looks at it."""

import os
import re
from functools import cached_property
from pathlib import Path

from mmx.data.images import is_image
from mmx.data.records import Sample
from mmx.errors import MmxError
from mmx.files import shown

MAX_FILES = 5_000_000
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir", "work_dirs"}
_SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def split_named(name: str) -> str | None:
    """The split that a folder or file name stands for: "valid", "Train", "train2017", "seg_test". Else None."""
    words = re.findall(r"[^\W\d_]+", name.lower())
    named = {_SPLIT_WORDS.get(word.removesuffix("set").removesuffix("data")) for word in words} - {None}
    return named.pop() if len(named) == 1 else None


class Source:
    """A data set's folder. `files` and `folders` are sorted paths within `root`, with forward slashes.

    Hidden files and what operating systems leave behind are not listed. Links to folders are followed.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: list[str] = []
        self.folders: list[str] = []
        self._prefix = os.path.join(root, "")
        self._walk("", {os.path.realpath(root)})
        self.files.sort()
        self.folders.sort()

    @cached_property
    def images(self) -> list[str]:
        return [name for name in self.files if is_image(name)]

    def path(self, name: str) -> str:
        return self._prefix + name

    def sample(self, name: str, label: int = -1) -> Sample:
        return Sample(self.path(name), name, label)

    def _walk(self, prefix: str, ancestors: set[str]) -> None:
        with os.scandir(self.path(prefix)) as listing:
            entries = [entry for entry in listing if entry.name[0] != "." and entry.name.lower() not in _CLUTTER]
        for entry in entries:
            if not entry.is_dir():
                self.files.append(prefix + entry.name)
            elif (real := os.path.realpath(entry.path)) not in ancestors:
                self.folders.append(prefix + entry.name)
                self._walk(f"{prefix}{entry.name}/", ancestors | {real})
        if len(self.files) > MAX_FILES:
            raise MmxError(f"{shown(self.root)} holds over {MAX_FILES:,} files, the limit. Name the data set's folder.")
