"""A small detection set that can be learnt, and a small detector for it."""

import zlib

import numpy as np
from PIL import ImageDraw

from support import save, scene, write

WIDTH, HEIGHT = 128, 96
CLASSES = ("square", "disc")
TINY_DETECTOR = """
_base_ = "mmx::crosswalk_yolov8.py"
preprocess = dict(resize=64)
model = dict(
    scale="n",
    neck=dict(out_channels=(16, 16, 16)),
    bbox_head=dict(box_width=16, depth=1),
    test_cfg=dict(nms_pre=200, max_per_img=20),
)
train_dataloader = dict(batch_size=8, dataset=dict(pipeline=[dict(type="RandomLayout", mosaic=0.2, zoom=1.2)]))
optim_wrapper = dict(optimizer=dict(lr=0.01))
postprocess = []
train_cfg = dict(max_epochs=1)
"""


def write_shapes(root, counts, classes=CLASSES, negatives=0):
    """`counts` maps folders to numbers of images. The first `negatives` of each are empty; others hold two shapes."""
    write(root / "classes.txt", "\n".join(classes))
    for folder, number in counts.items():
        for index in range(number):
            key = f"{root.name}/{folder}/{index}"
            rng = np.random.default_rng(zlib.crc32(key.encode()))
            image, rows = scene(key, WIDTH, HEIGHT).point(lambda value: value // 2), []
            for name, left in zip(rng.permutation(CLASSES), (0, 64), strict=True) if index >= negatives else ():
                side = rng.integers(28, 48)
                x, y = left + rng.integers(64 - side), rng.integers(HEIGHT - side)
                draw = ImageDraw.Draw(image)
                shape, colour = (draw.rectangle, "yellow") if name == "square" else (draw.ellipse, "cyan")
                shape([x, y, x + side - 1, y + side - 1], colour)
                box = (x + side / 2) / WIDTH, (y + side / 2) / HEIGHT, side / WIDTH, side / HEIGHT
                rows.append(" ".join(map(str, [classes.index(name), *box])))
            save(image, root / "images" / folder / f"{index}.png")
            write(root / "labels" / folder / f"{index}.txt", "\n".join(rows))
    return root
