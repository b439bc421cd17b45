"""MSTAR's raw files: a text header, an optional native header, then big-endian float32 magnitude and phase."""

import re

import numpy as np

MAX_HEADER_BYTES = 16384
_START, _END = b"[PhoenixHeaderVer", b"[EndofPhoenixHeader]"


def read_header(content: bytes) -> dict[str, str]:
    """The header's fields, from a file's first MAX_HEADER_BYTES or more."""
    text, end, _ = content[:MAX_HEADER_BYTES].partition(_END)
    if not text.lstrip().startswith(_START):
        raise ValueError("it has no Phoenix header")
    if not end:
        raise ValueError("its Phoenix header is cut short")
    return {key: value.strip() for key, value in re.findall(r"^(\w+)=(.*)$", text.decode("latin-1"), re.MULTILINE)}


def decode(content: bytes) -> np.ndarray:
    """(rows, columns, 2) float32: magnitude, and phase in radians."""
    header = {"native_header_length": "0", **read_header(content)}
    start = _number(header, "PhoenixHeaderLength") + _number(header, "native_header_length")
    rows, columns = _number(header, "NumberOfRows"), _number(header, "NumberOfColumns")
    needed = start + 2 * rows * columns * 4
    if len(content) < needed or not rows * columns:
        raise ValueError(f"it has {len(content):,} bytes, and a chip of {rows} x {columns} needs {needed:,}")
    planes = np.frombuffer(content, ">f4", 2 * rows * columns, start).reshape(2, rows, columns)
    return np.ascontiguousarray(planes.transpose(1, 2, 0), np.float32)


def _number(header: dict[str, str], key: str) -> int:
    if not header.get(key, "").isdecimal():
        raise ValueError(f"its Phoenix header gives no number for {key}")
    return int(header[key])
