"""Times prediction from files to boxes, mmx against Ultralytics in turns, with one trained Ultralytics YOLOv8n.

COPY is its data in YOLO format, into which the peer writes. The photos are those of its validation split.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import click
from machine import measure, processor

import mmx
from mmx.data.opening import open_dataset

PEER_SIDE = Path(__file__).with_name("ultralytics_outputs.py")
CONF = 0.25
OUR_SIDE = f"""
import json, sys, time, mmx
model, paths = mmx.load(sys.argv[1], **json.loads(sys.argv[3])), json.load(open(sys.argv[2]))
model.predict(paths[:8], {CONF}, postprocess="none")
started = time.perf_counter()
boxes = sum(len(result.detections) for result in model.predict(paths, {CONF}, postprocess="none"))
print((time.perf_counter() - started) * 1000 / len(paths), boxes)
"""


@click.command(help=__doc__)
@click.argument("peer_python", type=Path)
@click.argument("weights", type=Path)
@click.argument("copy", type=Path)
@click.option("--imgsz", default=512)
@click.option("--photos", default=200)
@click.option("--rounds", default=3)
def main(peer_python: Path, weights: Path, copy: Path, imgsz: int, photos: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        weights, listing = Path(shutil.copy(weights, folder / "model.pt")), folder / "photos.json"
        paths = [sample.path for sample in open_dataset(copy).splits["val"][:photos]]
        listing.write_text(json.dumps(paths))
        loading = {"config": "crosswalk_yolov8", "cfg_options": {"model.scale": "n", "preprocess.resize": imgsz}}
        commands = {"mmx, torch": (sys.executable, "-c", OUR_SIDE, weights, listing, json.dumps(loading))}
        for format, int8 in (("onnx", False), ("openvino", False), ("openvino", True)):
            name = format + " INT8" * int8
            made = mmx.export(weights, format=format, int8=int8, data=copy, out=folder / name, max_loss=1, **loading)
            print(
                f"mmx, {name}: mAP {made.export.metrics['map']:.4f}, from {made.source.metrics['map']:.4f}", flush=True
            )
            commands[f"mmx, {name}"] = sys.executable, "-c", OUR_SIDE, made.path, listing, "{}"
        subprocess.run([peer_python, PEER_SIDE, "export", weights, copy, str(imgsz)], check=True, capture_output=True)
        for name, file in json.loads((folder / "exports.json").read_text()).items():
            commands[f"Ultralytics, {name}"] = peer_python, PEER_SIDE, "time", file, listing, imgsz, CONF, name

        times: dict[str, list[list[str]]] = {name: [] for name in commands}
        for _ in range(rounds):
            for name, (python, *arguments) in commands.items():
                times[name].append(measure(*arguments, python=python).output.split()[-2:])
        for name, rows in times.items():
            print(f"{name}: {statistics.median(float(row[0]) for row in rows):.1f} ms an image, {rows[0][1]} boxes")

        cold = {
            "mmx, onnx": (sys.executable, "-m", "mmx_cli", "predict", folder / "onnx", paths[0]),
            "mmx, openvino INT8": (sys.executable, "-m", "mmx_cli", "predict", folder / "openvino INT8", paths[0]),
            "yolo predict": (
                peer_python,
                peer_python.with_name("yolo"),
                "predict",
                f"model={weights}",
                f"source={paths[0]}",
                f"imgsz={imgsz}",
                "save=False",
            ),
        }
        starts = [
            {name: measure(*rest, python=python) for name, (python, *rest) in cold.items()} for _ in range(rounds)
        ]
        for name in cold:
            seconds, megabytes = (
                statistics.median(getattr(each[name], key) for each in starts) for key in ("seconds", "megabytes")
            )
            print(f"Cold start, {name}: {seconds:.2f} s, {megabytes:.0f} MB")
    print(f"{len(paths)} photos at {imgsz} pixels, median of {rounds}, on {processor()}")


if __name__ == "__main__":
    main()
