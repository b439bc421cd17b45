"""Time and memory of opening and checking simulated data sets of growing size, each in a process of its own."""

import json
import os
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from machine import measure, mmx, processor
from PIL import Image

from mmx.data import Box, Dataset, Sample
from mmx.data.cache import SETTLED_SECONDS
from mmx.data.writing import writers

CLASSES, BOXES, COPY_EVERY = 20, 7, 50
OPEN = (
    "import sys; from mmx.data.opening import open_dataset as o; print(sum(map(len, o(sys.argv[1]).splits.values())))"
)


def simulate(folder: Path, images: int, side: int) -> Dataset:
    """Every tenth image is for validation, and every fiftieth a mirrored, dimmed copy of a training image."""
    rng = np.random.default_rng(0)
    dataset = Dataset([f"class {label}" for label in range(CLASSES)], {"train": [], "val": []}, task="detection")
    folder.mkdir()
    for index in range(images):
        if index % COPY_EVERY != COPY_EVERY - 1:
            coarse = Image.fromarray(rng.integers(0, 256, (20, 20, 3), np.uint8))
            picture = coarse.resize((side, side), Image.Resampling.BICUBIC)
        else:
            picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT).point(lambda value: 255 * (value / 255) ** 1.5)
        picture.save(path := folder / f"{index}.jpg")
        rows = (rng.uniform(0.05, 0.5, (BOXES, 4)) * side).round().tolist()
        boxes = [Box((index + i) % CLASSES, x, y, x + w, y + h) for i, (x, y, w, h) in enumerate(rows)]
        sample = Sample(str(path), path.name, boxes=boxes, size=(side, side))
        dataset.splits["val" if index % 10 == 9 else "train"].append(sample)
    return dataset


@click.command(help=__doc__)
@click.option("--images", default="10000,100000")
@click.option("--formats", default="yolo,voc,coco")
@click.option("--side", default=160)
def main(images: str, formats: str, side: int) -> None:
    print(processor())
    for number in map(int, images.split(",")):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["MMX_CACHE_DIR"] = scratch
            dataset = simulate(Path(scratch, "pictures"), number, side)
            for position, name in enumerate(formats.split(",")):
                writers("detection")[name].write(dataset, folder := Path(scratch, name))
                os.sync()
                time.sleep(SETTLED_SECONDS)
                steps = {step: measure("-c", OPEN, folder) for step in ("open", "open again")}
                for step in ("check", "check again") if position == 0 else ():
                    steps[step] = mmx("data", "check", folder, "--out", Path(scratch, "page"), "--json")
                    leaks = sum(problem["kind"] == "leak" for problem in json.loads(steps[step].output)["problems"])
                figures = "; ".join(f"{key} {run.seconds:.1f} s, {run.megabytes:.0f} MB" for key, run in steps.items())
                found = f"; {leaks} of {number // COPY_EVERY} leaks" if position == 0 else ""
                print(f"{number} images, {name}: {figures}{found}", flush=True)


if __name__ == "__main__":
    main()
