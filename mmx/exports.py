"""Opens an export and runs it, with neither torch nor OpenMMLab."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmx.errors import MmxError, describe
from mmx.files import PathLike, shown
from mmx.openmmlab.opencv import cv2
from mmx.plugins import Exporter
from mmx.plugins.manager import declared, resolve
from mmx.runs import check_format


def find_export(model: PathLike | None) -> Path | None:
    """The export's file, if `model` is one, or a folder that holds one and no run."""
    path, suffixes = Path(model or "").expanduser(), [exporter.suffix for exporter in declared(Exporter).values()]
    if model is None or (path / "best.pth").exists():
        return None
    files = [
        file for file in (path.iterdir() if path.is_dir() else [path]) if file.suffix in suffixes and file.is_file()
    ]
    if len(files) > 1:
        raise MmxError(f"{shown(path)} holds both {min(files).name} and {max(files).name}. Name one model.")
    return files[0] if files else None


class ExportRuntime:
    runs_side_by_side = True
    parameters = None

    def __init__(self, path: Path) -> None:
        exporter = resolve(next(item for item in declared(Exporter).values() if item.suffix == path.suffix))
        try:
            self.session = exporter.Session(path)
            self.card: dict[str, Any] = json.loads(self.session.card or "null")
        except (MmxError, PermissionError):
            raise
        except Exception as error:  # Each runtime has errors of its own.
            cause = describe(error)[-200:]
            raise MmxError(f"{shown(path)} is not a whole export. Copy all of its files again. ({cause})") from None
        check_format(self.card, path)

    def __call__(self, images: Sequence[np.ndarray], least_score: float, side_by_side: bool) -> Sequence[np.ndarray]:
        outputs = [self.session.run(image[None], side_by_side) for image in images]
        if self.card["task"] == "classification":
            return [np.hstack(parts)[0] for parts in outputs]
        return [select(boxes[0], scores[0], self.card["export"]["selection"], least_score) for boxes, scores in outputs]

    def report_sections(self, box_sizes: np.ndarray) -> list[tuple[str, str, Any]]:
        return []


def select(boxes: np.ndarray, scores: np.ndarray, settings: Mapping[str, Any], least_score: float) -> np.ndarray:
    """From boxes (places, 4) and scores (places, classes) to rows of corners, score and label, as `test_cfg` says."""
    # A box can suppress only less sure ones, so leaving those out first changes none of the others.
    place, label = np.divmod(np.flatnonzero(scores >= max(least_score, settings["score_thr"], 1e-9)), scores.shape[1])
    table = np.column_stack([boxes[place], scores[place, label], label])
    sides = table[:, 2:4] - table[:, :2]
    order = np.argsort(-table[:, 4], kind="stable")
    order = order[sides[order].min(axis=1) > settings["min_bbox_size"]][: settings["nms_pre"]]
    if settings["iou_threshold"] is not None and len(order):
        corner_and_sides = np.hstack([table[order, :2], sides[order]])
        kept = [
            rows[cv2.dnn.NMSBoxes(corner_and_sides[rows], table[order[rows], 4], 0, settings["iou_threshold"])]  # type: ignore[arg-type]
            for rows in (np.flatnonzero(label[order] == each) for each in np.unique(label[order]))
        ]
        order = order[np.sort(np.concatenate(kept))]
    return table[order[: settings["max_per_img"]]]
