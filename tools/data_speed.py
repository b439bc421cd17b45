"""Time and memory of opening and checking simulated data sets of growing size, each in a process of its own."""

import json
import os
import tempfile
import time
from pathlib import Path

import click
from bench.simulation import COPY_EVERY, simulate
from machine import measure, mmx, processor

from mmx.data.cache import SETTLED_SECONDS
from mmx.data.writing import writers

OPEN = (
    "import sys; from mmx.data.opening import open_dataset as o; print(sum(map(len, o(sys.argv[1]).splits.values())))"
)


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
                    steps[step] = mmx(
                        "data", "check", folder, "--out", Path(scratch, "page"), "--json", statuses=(0, 1)
                    )
                    leaks = sum(problem["kind"] == "leak" for problem in json.loads(steps[step].output)["problems"])
                figures = "; ".join(f"{key} {run.seconds:.1f} s, {run.megabytes:.0f} MB" for key, run in steps.items())
                found = f"; {leaks} of {number // COPY_EVERY} leaks" if position == 0 else ""
                print(f"{number} images, {name}: {figures}{found}", flush=True)


if __name__ == "__main__":
    main()
