"""Training and exporting a detector, on either side. A function that takes a `folder` last suits `Setting.once`."""

import shutil
from pathlib import Path
from typing import Any

from bench import machine
from bench.machine import Measured
from bench.setting import SIZE, Setting

YOLO_SECONDS, BATCH = 600, 8
OUR_EXPORTS = {"ONNX": ["onnx"], "OpenVINO": ["openvino"], "OpenVINO INT8": ["openvino", "--int8"]}
_INT8 = {"format": "openvino", "quantize": 8}
PEER_EXPORTS: dict[str, dict[str, Any]] = {
    "ONNX": {"format": "onnx"},
    "OpenVINO": {"format": "openvino"},
    "OpenVINO INT8": _INT8,
    "OpenVINO INT8, in batches": {**_INT8, "batch": BATCH, "dynamic": True},
}


def train_with_empty_cache(run: Path, seconds: float, *options: object) -> Measured:
    cache = run.with_name("cache")
    try:
        return machine.mmx("train", *options, "--time", f"{seconds}s", "--work-dir", run, cache=cache)
    finally:
        shutil.rmtree(cache, ignore_errors=True)


def trained_yolo(
    setting: Setting,
    name: str,
    data: str,
    size: int = SIZE,
    seconds: float | None = None,
    start: Path | None = None,
) -> Any:
    """Its `weights`, and its `map`: by COCO's rule as for mmx, or by its own where that gives more.

    It trains from random weights, or from those in the file `start`.
    """

    def train(folder: Path) -> dict[str, Any]:
        copy, minutes = setting.copy(data, "yolo"), (seconds or YOLO_SECONDS * setting.length) / 60
        given = {"name": name, "data": copy / "data.yaml", "size": size, "minutes": minutes, "folder": folder}
        found = setting.peers.ultralytics("train", start=start, **given).answer
        scores = [found["own_map"]]
        if any(Path(found["predictions"]).glob("*.txt")):
            scored = machine.metrics("eval", "--data", copy, "--split", "val", "--predictions", found["predictions"])
            scores.append(scored["map"])
        return {**found, "map": max(scores)}

    details = f"-from-{start.stem}-{size}px-{seconds:.0f}s" if start else ""
    # For its version beside the table.
    setting.peers.python("ultralytics")
    return setting.once(f"ultralytics-{name}-{data}{details}", train)


def export_ours(model: str, kind: str, data: Path | None, folder: Path) -> str:
    """Without `data`, on the run's own."""
    # The peer's exports aren't held to a score either.
    given = ["--out", folder, "--max-loss", 1, "--json", *(["--data", data] if data else [])]
    given += ["--cfg-options", f"preprocess.resize={SIZE}"] * model.endswith(".pt")
    return machine.mmx("export", model, "--format", *OUR_EXPORTS[kind], *given).result["path"]


def export_theirs(setting: Setting, weights: str, kind: str, data: str, size: int | list[int], folder: Path) -> str:
    copy, options = shutil.copy(weights, folder), PEER_EXPORTS[kind]
    calibration = {"data": setting.copy(data, "yolo") / "data.yaml"} if "quantize" in options else {}
    return setting.peers.ultralytics("export", weights=copy, size=size, options=options | calibration).answer
