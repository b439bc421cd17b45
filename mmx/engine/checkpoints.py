"""Checkpoints hold tensors, plain data and one JSON text. Opening one runs no code from it."""

import io
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import torch

from mmx.engine.unpickling import unpickle
from mmx.errors import MmxError
from mmx.files import replacing, shown
from mmx.messages import warn_once
from mmx.plugins import WeightImporter
from mmx.plugins.manager import blame, declared, skipped_plugins, usable
from mmx.runs import FORMAT_VERSION, Run, check_format
from mmx.weights import Weights


def save_checkpoint(path: Path, card: dict[str, Any], contents: dict[str, Any]) -> None:
    """`card` describes the model; `contents` holds its `state_dict` and anything else."""
    buffer = io.BytesIO()
    torch.save({**contents, "mmx": json.dumps({"format_version": FORMAT_VERSION, **card})}, buffer)
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(buffer.getbuffer())
        # After a power cut, the new name must not stand for data that never reached the disk.
        file.flush()
        os.fsync(file.fileno())


class Saved(NamedTuple):
    """A run's last checkpoint, with the validation of its best one."""

    card: dict[str, Any]
    contents: dict[str, Any]
    best: dict[str, float] | None


def read_saved(run: Run) -> Saved:
    last, best = (run.checkpoint(name) for name in ("last", "best"))
    contents = unpickle(last)
    if not (card := _own_card(contents, last)) or "progress" not in card or card["id"] != run.manifest["id"]:
        raise MmxError(f"{shown(last)} is not this run's last checkpoint, so it can't be resumed.")
    return Saved(card, contents, (read_checkpoint(best)[0] or {}).get("validation") if best.exists() else None)


def _own_card(contents: Any, path: Path) -> dict[str, Any] | None:
    """None for a file that mmx didn't write."""
    text = contents.get("mmx") if isinstance(contents, dict) else None
    if not isinstance(text, str):
        return None
    card: dict[str, Any] = json.loads(text)
    check_format(card, path)
    return card


def read_checkpoint(path: Path) -> tuple[dict[str, Any] | None, Weights]:
    """The card, if mmx wrote the file, and the weights."""
    contents = unpickle(path)
    if card := _own_card(contents, path):
        return card, Weights(
            contents["state_dict"], "an mmx checkpoint", card["classes"], known_features=contents.get("known_features")
        )
    # Other plugins come first: OpenMMLab's format is any plain dictionary of tensors.
    for importer, convert in reversed(list(usable(WeightImporter))):
        try:
            if weights := convert(contents):
                if not isinstance(weights, Weights):
                    raise TypeError("it must return Weights or None")
                return None, weights
        except MmxError as error:
            raise MmxError(f"{shown(path)}: {error}") from None
        except Exception as error:
            warn_once(blame(importer, "use", error))
    kinds = ", ".join(["mmx", *declared(WeightImporter)])
    raise MmxError(f"{shown(path)} is not a checkpoint of a kind that mmx reads: {kinds}.{skipped_plugins()}")
