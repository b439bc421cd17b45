"""Peak memory and time of `mmx predict` on 1,000 and 10,000 images and frames, and on a scene of 10,000 x 10,000.

All are made from the images in PHOTOS.
"""

import itertools
import tempfile
from fractions import Fraction
from pathlib import Path

import click
import numpy as np
from machine import mmx, processor
from PIL import Image

from mmx.data import Source
from mmx.prediction.records import Clip
from mmx.prediction.video import VideoWriter

FRAME, SCENE_SIDE = (320, 180), 10_000


def write_scene(path: Path, photos: list[str]) -> None:
    scene, corners = Image.new("RGB", (SCENE_SIDE, SCENE_SIDE)), itertools.product(range(0, SCENE_SIDE, 500), repeat=2)
    for corner, photo in zip(corners, itertools.cycle(photos)):
        scene.paste(Image.open(photo).resize((500, 500)), corner)
    scene.save(path)


@click.command(help=__doc__)
@click.argument("model")
@click.argument("photos", type=Path)
@click.option("--tile", default=640)
@click.option("--counts", default="1000,10000", help="Leave empty for the scene alone.")
def main(model: str, photos: Path, tile: int, counts: str) -> None:
    source = Source(photos.absolute())
    paths = [source.path(name) for name in source.images[:100]]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def report(name: str, *options: object) -> None:
            run = mmx("predict", model, folder / name, "--out", folder / f"{name}-out", "--format", "jsonl", *options)
            print(f"{name}: {run.seconds:.1f} s, {run.megabytes:.0f} MB", flush=True)

        write_scene(folder / "scene.jpg", paths)
        report("scene.jpg", "--tile", tile, "--draw")
        frames = [np.asarray(Image.open(path).convert("RGB").resize(FRAME)) for path in paths]
        for index, pixels in enumerate(frames):
            Image.fromarray(pixels).save(folder / f"{index}.jpg")
        for number in map(int, filter(None, counts.split(","))):
            (folder / f"{number} images").mkdir()
            video = VideoWriter(folder / f"{number} frames.mp4", Clip(Fraction(30), Fraction(1, 30)), FRAME)
            for index, pixels in zip(range(number), itertools.cycle(frames)):
                (folder / f"{number} images" / f"{index}.jpg").hardlink_to(folder / f"{index % len(frames)}.jpg")
                video.write(pixels, index)
            video.close()
            report(f"{number} images")
            report(f"{number} frames.mp4", "--draw")
    print(processor())


if __name__ == "__main__":
    main()
