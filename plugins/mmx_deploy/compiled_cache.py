"""Keeps compiled networks in mmx's cache, each behind a checksum of its name and content."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from mmx.api import cache_dir, drop_least_recent, replacing

MOST_BYTES = 2**30
_CHECKSUM_BYTES = 32


def entry_for(*facts: object) -> Path:
    """`facts` are all that the compiled code depends on, so that no entry can be stale."""
    return cache_dir() / "compiled" / hashlib.sha256(repr(facts).encode()).hexdigest()


def _checksum(entry: Path, content: bytes) -> bytes:
    digest = hashlib.sha256(entry.name.encode())
    digest.update(content)
    return digest.digest()


def read(entry: Path) -> bytes | None:
    """None for a missing or damaged one, which a runtime would load as it is."""
    try:
        with entry.open("rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(entry)
    return content if checksum == _checksum(entry, content) else None


def write(entry: Path, content: bytes) -> None:
    """The least recently used make room. A cache that can't be written is done without."""
    if len(content) > MOST_BYTES / 2:
        return
    with suppress(OSError):
        with replacing(entry) as scratch, scratch.open("wb") as file:
            file.writelines([_checksum(entry, content), content])
        drop_least_recent(entry.parent.iterdir(), MOST_BYTES, entry)
