"""One small detection set, written out plainly in each format, for tests that then spoil it."""

import hashlib
import io
import json

from support import scene, write

WIDTH, HEIGHT = 200, 100
CLASSES = ["cat", "dog"]
BOXES = {
    "train": {"a": [("cat", 20, 10, 60, 50), ("dog", 100, 50, 200, 100)], "b": [("dog", 0, 0, 50, 20)], "n": []},
    "val": {"c": [("dog", 40, 20, 120, 80)]},
}


def picture(stem):
    buffer = io.BytesIO()
    scene(stem, WIDTH, HEIGHT).save(buffer, "JPEG")
    return buffer.getvalue()


def digest(content):
    return hashlib.sha256(content).hexdigest()[:16]


EXPECTED = {split: {digest(picture(stem)): boxes for stem, boxes in items.items()} for split, items in BOXES.items()}


def each():
    return [(split, stem, boxes) for split, items in BOXES.items() for stem, boxes in items.items()]


def yolo_row(name, x1, y1, x2, y2):
    values = (x1 + x2) / 2 / WIDTH, (y1 + y2) / 2 / HEIGHT, (x2 - x1) / WIDTH, (y2 - y1) / HEIGHT
    return " ".join(map(str, [CLASSES.index(name), *values]))


def write_yolo(root):
    write(root / "data.yaml", "train: images/train\nval: images/val\nnames: [cat, dog]\n")
    for split, stem, boxes in each():
        write(root / "images" / split / f"{stem}.jpg", picture(stem))
        write(root / "labels" / split / f"{stem}.txt", "".join(f"{yolo_row(*box)}\n" for box in boxes))
    return root


def voc_xml(boxes, width=WIDTH, height=HEIGHT):
    template = "<object><name>{}</name>\n<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    objects = "".join(f"{template.format(*box)}</object>\n" for box in boxes)
    return f"<annotation>\n<size><width>{width}</width><height>{height}</height></size>\n{objects}</annotation>\n"


def write_voc(root):
    for split, stem, boxes in each():
        write(root / "JPEGImages" / f"{stem}.jpg", picture(stem))
        write(root / "Annotations" / f"{stem}.xml", voc_xml(boxes))
        write(root / "ImageSets" / "Main" / f"{split}.txt", "\n".join(BOXES[split]))
    return root


def coco_document(split, ids=(1, 2), first_image=1):
    stems = dict(enumerate(BOXES[split], first_image))
    return {
        "images": [{"id": key, "file_name": f"{s}.jpg", "width": WIDTH, "height": HEIGHT} for key, s in stems.items()],
        "annotations": [
            {"image_id": key, "category_id": ids[CLASSES.index(name)], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for key, stem in stems.items()
            for name, x1, y1, x2, y2 in BOXES[split][stem]
        ],
        "categories": [{"id": key, "name": name} for key, name in zip(ids, CLASSES, strict=True)],
    }


def write_coco(root):
    for split, stem, _ in each():
        write(root / f"{split}2017" / f"{stem}.jpg", picture(stem))
        write(root / "annotations" / f"instances_{split}2017.json", json.dumps(coco_document(split), indent=1))
    return root


WRITERS = {"yolo": write_yolo, "voc": write_voc, "coco": write_coco}
