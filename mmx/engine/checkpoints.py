"""Checkpoints hold tensors, plain data and one JSON text. Opening one runs no code from it."""

import io
import json
import pickle
from pathlib import Path
from typing import Any

import torch

from mmx.errors import MmxError
from mmx.files import replacing, shown
from mmx.runs import FORMAT_VERSION, check_format


def save_checkpoint(path: Path, card: dict[str, Any], contents: dict[str, Any]) -> None:
    """`card` describes the model; `contents` holds its `state_dict` and anything else."""
    buffer = io.BytesIO()
    torch.save({**contents, "mmx": json.dumps({"format_version": FORMAT_VERSION, **card})}, buffer)
    with replacing(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def load_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """Returns (card, weights)."""
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise MmxError(f"{shown(path)} is not an mmx checkpoint: it holds more than tensors and plain data.") from None
    except PermissionError:
        raise
    except Exception:  # A damaged archive raises all kinds.
        raise MmxError(f"{shown(path)} is not a whole checkpoint: it is truncated, or another kind of file.") from None
    text = contents.get("mmx") if isinstance(contents, dict) else None
    card = json.loads(text) if isinstance(text, str) else {}
    check_format(card, path)
    return card, contents["state_dict"]
