"""Writing files safely, and where mmx keeps its cache."""

import errno
import itertools
import json
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from mmx.utils.errors import DiskFullError, MmxError

PathLike = str | os.PathLike[str]
_PAUSES = (0.01, 0.1, 0.5, 1, 2)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write a file or folder at. It takes `path`'s place only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.part")
    try:
        yield scratch
        _move_onto(scratch, path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        kept = " The earlier file is whole." * path.exists()
        raise DiskFullError(f"Can't write {shown(path)}: the disk is full ({error.strerror}).{kept}") from None
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def _move_onto(scratch: Path, path: Path) -> None:
    """Windows replaces no folder, and no file while another program, such as a virus scanner, is reading it."""
    if sys.platform == "win32":
        if scratch.is_dir() and is_empty_folder(path):
            path.rmdir()
        for pause in _PAUSES:
            with suppress(PermissionError):
                scratch.replace(path)
                return
            time.sleep(pause)
    scratch.replace(path)


def numbered(path: Path) -> Iterator[Path]:
    """NAME, NAME-2, NAME-3 and so on."""
    yield path
    yield from (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))


def free_name(path: Path, suffix: str = "") -> Path:
    """The first of `numbered(path)`, with the `suffix`, that doesn't exist yet."""
    return next(name for own in numbered(path) if not (name := own.with_name(own.name + suffix)).exists())


def refuse_overwriting(paths: Iterable[Path], fix: str = "Name another --out.") -> None:
    if taken := next((path for path in paths if path.exists()), None):
        raise MmxError(f"{shown(taken)} already exists, and mmx never overwrites. {fix}")


def is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def make_new_folder(path: Path) -> Path:
    """The first of `numbered(path)` that is free. Of two commands that start together, each gets its own."""
    for folder in numbered(path):
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def as_plain_data(record: Any) -> dict[str, Any]:
    """A dataclass as JSON can hold it, with its paths as text."""
    return asdict(
        record, dict_factory=lambda pairs: {k: str(own) if isinstance(own, Path) else own for k, own in pairs}
    )


def as_builtins(value: Any) -> Any:
    """What a plugin made, with NumPy's numbers and arrays as JSON can hold them."""
    return json.loads(json.dumps(value, default=lambda own: own.tolist()))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise MmxError(f"{path}:{error.lineno}: broken JSON ({error.msg}).") from None


def is_special(path: PathLike) -> bool:
    """A named pipe, a device or a socket: reading one may never end."""
    return not os.path.isfile(path) and os.path.exists(path) and not os.path.isdir(path)


def cache_dir() -> Path:
    """`$MMX_CACHE_DIR`, or the platform's cache folder. All that is in it can be made again."""
    return Path(os.environ.get("MMX_CACHE_DIR") or user_cache_path("mmx"))


def relative(path: PathLike, start: PathLike) -> str | None:
    """The way from `start` to `path`. There is none between two of Windows' drives."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return None


def shown(path: PathLike) -> str:
    """A path for a message: relative where it lies under the working folder."""
    absolute = Path(os.path.abspath(path))
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute)


def drop_least_recent(files: Iterable[Path], most_bytes: int, keep: Path) -> None:
    """Holds a cache to its limit, by the files' times of modification. Another process may be at it too."""
    with suppress(OSError):
        room = most_bytes
        for path in sorted(files, key=os.path.getmtime, reverse=True):
            if (room := room - path.stat().st_size) < 0 and path != keep:
                path.unlink()
