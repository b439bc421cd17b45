"""`mmx eval` against pycocotools on simulated COCO files: whole processes, from the files to the figures, in turns."""

import json
import statistics
import tempfile
from pathlib import Path

import click
import numpy as np
from machine import measure, mmx, processor

CLASSES, BOXES = 80, 7
PEER = """
import sys
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
truth = COCO(sys.argv[1])
run = COCOeval(truth, truth.loadRes(sys.argv[2]), "bbox")
run.evaluate(), run.accumulate(), run.summarize()
print(run.stats.tolist())
"""


def simulate(folder: Path, images: int, predictions: int) -> tuple[Path, Path]:
    rng = np.random.default_rng(0)
    annotations, results = [], []
    for image in range(images):
        boxes = np.hstack([rng.uniform(0, 400, (BOXES, 2)), 2 ** rng.uniform(3, 7.9, (BOXES, 2))]).round(2)
        labels = rng.choice(rng.integers(CLASSES, size=3), BOXES)
        for box, label in zip(boxes.tolist(), labels.tolist(), strict=True):
            entry = {"image_id": image, "category_id": label, "bbox": box, "iscrowd": int(rng.random() < 0.01)}
            annotations.append({**entry, "id": len(annotations) + 1, "area": box[2] * box[3] * 0.7})
        aims = np.arange(predictions) % BOXES
        error = rng.uniform(0.02, 0.12, predictions) * (1 + np.arange(predictions) // BOXES)
        guesses = np.abs(boxes[aims] + rng.normal(size=(predictions, 4)) * error[:, None] * np.tile(boxes[aims, 2:], 2))
        said = np.where(rng.random(predictions) < 0.7, labels[aims], rng.integers(CLASSES, size=predictions))
        columns = (
            guesses.round(2).tolist(),
            said.tolist(),
            np.exp(-5 * error * rng.random(predictions)).round(4).tolist(),
        )
        results += [
            {"image_id": image, "category_id": c, "bbox": b, "score": s} for b, c, s in zip(*columns, strict=True)
        ]
    truth = {
        "info": {},
        "images": [{"id": key, "file_name": f"{key}.jpg", "width": 640, "height": 640} for key in range(images)],
        "categories": [{"id": key, "name": f"class {key}"} for key in range(CLASSES)],
        "annotations": annotations,
    }
    paths = folder / "labels.json", folder / "results.json"
    for path, document in zip(paths, (truth, results), strict=True):
        path.write_text(json.dumps(document))
    return paths


@click.command(help=__doc__)
@click.option("--images", default=5000)
@click.option("--predictions", default=100, help="For each image.")
@click.option("--rounds", default=3)
def main(images: int, predictions: int, rounds: int) -> None:
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        labels, results = simulate(Path(folder), images, predictions)
        for _ in range(rounds):
            ours, peer = (
                mmx("eval", "--data", labels, "--predictions", results, "--json"),
                measure("-c", PEER, labels, results),
            )
            figures = list(json.loads(ours.output)["metrics"].values())[:12]
            difference = np.abs(np.subtract(figures, json.loads(peer.output.splitlines()[-1]))).max()
            ratios.append(peer.seconds / ours.seconds)
            print(
                f"mmx {ours.seconds:.1f} s, {ours.megabytes:.0f} MB; pycocotools {peer.seconds:.1f} s, "
                f"{peer.megabytes:.0f} MB; greatest difference {difference:.0e}"
            )
    print(f"Median {statistics.median(ratios):.1f} times as fast on {processor()}")


if __name__ == "__main__":
    main()
