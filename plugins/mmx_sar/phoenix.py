"""MSTAR's raw files: a text header, then big-endian magnitude and phase. Only whole scenes have a native header too."""

import re

import numpy as np

MAX_HEADER_BYTES = 16384
_MOST_PHASE = 6.3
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
    """A chip as (rows, columns, 2) float32: magnitude, and phase in radians. A whole scene as its uint16 magnitude."""
    header = {"native_header_length": "0", **read_header(content)}
    own, native = _number(header, "PhoenixHeaderLength"), _number(header, "native_header_length")
    rows, columns = _number(header, "NumberOfRows"), _number(header, "NumberOfColumns")
    if own < content.index(_END) + len(_END):
        raise ValueError(f"its Phoenix header is longer than the {own:,} bytes that it states")
    kind, what = (np.dtype(">u2"), "scene") if native else (np.dtype(">f4"), "chip")
    needed = own + native + 2 * rows * columns * kind.itemsize
    if len(content) != needed or not rows * columns:
        raise ValueError(f"it has {len(content):,} bytes, and a {what} of {rows} x {columns} needs {needed:,}")
    planes = np.frombuffer(content, kind, offset=own + native).reshape(2, rows, columns)
    if native:
        return planes[0].astype(np.uint16)
    if not (np.isfinite(planes).all() and planes.min() >= 0 and planes[1].max() < _MOST_PHASE):
        raise ValueError("its values are no big-endian magnitudes and phases")
    return np.ascontiguousarray(planes.transpose(1, 2, 0), np.float32)


def _number(header: dict[str, str], key: str) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", header.get(key, "")):
        raise ValueError(f"its Phoenix header gives no number for {key}")
    return int(header[key])
