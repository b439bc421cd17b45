"""The user's folder, listed once for every format that looks at it."""

import os
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from mmx.data.images import is_image
from mmx.data.records import Sample
from mmx.errors import MmxError
from mmx.files import shown

MAX_FILES = 5_000_000
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir", "work_dirs", "lost+found", "site-packages"}


class Source:
    """A data set's folder. `files` and `folders` are sorted paths from `root`, with forward slashes.

    Where the user named a file, that is `named`, and `root` is its folder. Hidden files and what operating systems
    leave behind are not listed. Links to folders are followed.
    """

    def __init__(self, path: Path, splits: Collection[str] | None = None) -> None:
        self.root, self.named = (path, "") if path.is_dir() else (path.parent, path.name)
        self.listed = [self.root]
        self._included = {self.root}
        self._splits = splits
        self._prefix = os.path.join(self.root, "")

    @cached_property
    def _found(self) -> tuple[list[str], list[str]]:
        found: tuple[list[str], list[str]] = [], []
        self._walk("", {os.path.realpath(self.root)}, *found)
        return found

    @cached_property
    def files(self) -> list[str]:
        return sorted(dict.fromkeys(self._found[0]))

    @cached_property
    def folders(self) -> list[str]:
        return sorted(dict.fromkeys(self._found[1]))

    @cached_property
    def _by_suffix(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for name in self.files:
            groups[name[name.rfind(".") :].lower()].append(name)
        return groups

    @cached_property
    def images(self) -> list[str]:
        return self.ending(*filter(is_image, self._by_suffix))

    def ending(self, *suffixes: str) -> list[str]:
        return sorted(name for suffix in suffixes for name in self._by_suffix.get(suffix, ()))

    def offered(self, *suffixes: str) -> list[str]:
        """As `ending`, but of a named file only that file."""
        return [self.named] * self.named.lower().endswith(suffixes) if self.named else self.ending(*suffixes)

    def needs(self, split: str) -> bool:
        """A reader may skip the annotations of a split that the command doesn't need."""
        return self._splits is None or split in self._splits

    def include(self, folder: Path) -> None:
        """List a folder outside `root` as well. Its files' names start with "../"."""
        if folder.is_dir() and self._included.isdisjoint((folder, *folder.parents)):
            self._included.add(folder)
            self.listed.append(folder)
            self._walk(f"{self.name(folder)}/", {os.path.realpath(folder)}, *self._found)
            for derived in ("files", "folders", "images", "_by_suffix"):
                vars(self).pop(derived, None)

    def name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def path(self, name: str) -> str:
        return os.path.normpath(self._prefix + name) if name.startswith("..") else self._prefix + name

    def sample(self, name: str, label: int = -1) -> Sample:
        return Sample(self.path(name), name, label)

    def _walk(self, prefix: str, ancestors: set[str], files: list[str], folders: list[str]) -> None:
        # Beside a named file, other people's folders may lie.
        if self.named and not os.access(self.path(prefix), os.R_OK | os.X_OK):
            return
        with os.scandir(self.path(prefix)) as listing:
            entries = [entry for entry in listing if entry.name[0] != "." and entry.name.lower() not in _CLUTTER]
        for entry in entries:
            if not entry.is_dir():
                files.append(prefix + entry.name)
            elif (real := os.path.realpath(entry.path)) not in ancestors:
                folders.append(prefix + entry.name)
                self._walk(f"{prefix}{entry.name}/", ancestors | {real}, files, folders)
        if len(files) > MAX_FILES:
            raise MmxError(f"{shown(self.root)} holds over {MAX_FILES:,} files, the limit. Name the data set's folder.")
