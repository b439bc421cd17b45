"""YOLO txt, as Ultralytics, Darknet, Roboflow, CVAT and LabelImg write it."""

import os
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import yaml

from mmx import MmxError
from mmx.data import UNSPLIT, AnnotationFile, Box, Dataset, Predictions, Problem, ProblemError, Sample, Source
from mmx.data.names import SPLIT_WORDS, folder_of, is_for_labels, shared_depth, stem_of
from mmx.data.records import report_problems
from mmx.data.writing import copy_image
from mmx.files import shown, write_text
from mmx.messages import count, log
from mmx_formats.class_names import (
    YAML_SUFFIXES,
    Numbering,
    described,
    is_names_list,
    names_lists,
    read_names,
    read_yaml,
)
from mmx_formats.pairing import Item, include_other_half, note_unlisted, pair, split_by_folder, split_by_lists
from mmx_formats.yolo_rows import looks_like_rows, read_rows
from mmx_formats.yolo_yaml import describes_data, find_yaml, locate_splits, split_by_yaml

TASKS = ("detection",)
_SNIFFED = 50


def fits(source: Source) -> bool:
    if source.named:
        return source.named.lower().endswith((*YAML_SUFFIXES, ".data")) or is_names_list(source.named)
    include_other_half(source, ".txt")
    labels = _label_files(source)
    stems = set(map(stem_of, source.images)) if labels else set()
    labels = [name for name in labels if stem_of(name) in stems] or [n for n in labels if is_for_labels(folder_of(n))]
    sniffed = (looks_like_rows(source.path(name)) for name in labels[:: max(len(labels) // _SNIFFED, 1)])
    if any(sniffed):
        return True
    # The labels may be what is wrong, and then this format has the best message.
    others = source.ending(".xml", ".json")
    return not others and any(describes_data(source.path(name)) for name in source.ending(*YAML_SUFFIXES)[:_SNIFFED])


def read(source: Source) -> Dataset:
    problems: list[Problem] = []
    description = find_yaml(source)
    document = read_yaml(AnnotationFile(source.path(description))) if description else {}
    located = locate_splits(source, description, document, problems) if description else {}
    include_other_half(source, ".txt")
    items = pair(source, _label_files(source), problems)
    lists = _image_lists(source)
    if located:
        splits = split_by_yaml(source, items, located, problems)
    elif lists:
        splits = split_by_lists(source, items, lists, problems)
        note_unlisted(source, items, splits, problems)
    else:
        splits = split_by_folder(source, items, problems)

    namer = _Namer(source, description if "names" in document else None, problems)
    dataset = Dataset([], {}, problems, "detection")
    for split, members in splits.items():
        dataset.splits[split] = []
        for item in members:
            if not item.image:
                message = "left out: there is no image of this name."
                problems.append(Problem("missing_image", source.path(item.label), message, split=split))
                continue
            dataset.splits[split].append(sample := Sample(source.path(item.image), item.image, relative=True))
            if item.label and source.needs(split):
                sample.label_file = source.path(item.label)
                file = AnnotationFile(sample.label_file, problems, split)
                sample.boxes = _read_boxes(file, item, namer, keypoints="kpt_shape" in document)
        label = next((item.label for item in members if item.label), "")
        dataset.numbering[split] = namer.for_folder(folder_of(label))[0]
    if not source.images:
        raise MmxError(f"{shown(source.root)} has no images, and YOLO labels don't give their sizes. Add the images.")
    dataset.classes = namer.classes(dataset)
    return dataset


def _label_files(source: Source) -> list[str]:
    stems = set(map(stem_of, source.images))
    return [name for name in source.ending(".txt") if stem_of(name) in stems or not _is_other_text(name)]


def _is_other_text(name: str) -> bool:
    stem = stem_of(name).lower()
    return is_names_list(name) or stem in SPLIT_WORDS or stem.startswith(("readme", "license")) or "ImageSets/" in name


def _image_lists(source: Source) -> dict[str, list[str]]:
    """Darknet's and CVAT's train.txt and its like."""
    lists = defaultdict(list)
    for name in source.ending(".txt"):
        if (split := SPLIT_WORDS.get(stem_of(name).lower())) and looks_like_rows(source.path(name)) is False:
            lists[split].append(name)
    return lists


class _Namer:
    """Names each label folder's class ids: by data.yaml, or else by the nearest list of names."""

    def __init__(self, source: Source, description: str | None, problems: list[Problem]) -> None:
        self.source, self.problems = source, problems
        self.index: dict[str, int] = {}
        self.for_folder = cache(self._for_folder)
        self.lists = names_lists(source)
        self.chosen = description or (source.named if is_names_list(source.named) else None)
        if not (self.chosen or self.lists):
            self.chosen = self._above()

    def _above(self) -> str | None:
        """The user may have named one split's folder."""
        for parent in self.source.root.parents[:2]:
            for name in ("data.yaml", "dataset.yaml", "classes.txt", "obj.names"):
                if (parent / name).is_file():
                    return self.source.name(parent / name)
        return None

    def _for_folder(self, folder: str) -> tuple[Numbering, dict[int, int], str]:
        """(names by id, class index by id, the file that gives them)."""
        parts = folder.split("/")
        ranks = {n: (shared_depth([n.split("/")[:-1], parts]), -n.count("/")) for n in self.lists}
        nearest = max(ranks, key=ranks.__getitem__, default=None)
        if not (name := self.chosen or nearest):
            return {}, {}, ""
        names = read_names(self.source.path(name))
        if nearest and nearest != name and folder_of(nearest) == folder:
            own = read_names(self.source.path(nearest))
            if any(names.get(key) != value and value in names.values() for key, value in own.items()):
                message = f"numbers the classes differently from {name}. Remove or correct the wrong one."
                self.problems.append(Problem("conflicting_names", self.source.path(nearest), message, True))
        indices = {int(key): self.index.setdefault(value, len(self.index)) for key, value in names.items()}
        return names, indices, name

    def classes(self, dataset: Dataset) -> list[str]:
        if self.chosen or self.lists:
            return list(self.index)
        message = "has no data.yaml or classes.txt, so the classes are named by their ids."
        self.problems.append(Problem("no_names", str(self.source.root), message))
        labels = {box.label for _, sample in dataset.samples() for box in sample.boxes}
        return [str(label) for label in range(max(labels, default=-1) + 1)]


def _read_boxes(file: AnnotationFile, item: Item, namer: _Namer, keypoints: bool) -> list[Box]:
    names, indices, names_file = namer.for_folder(folder_of(item.label))
    boxes = {}
    try:
        for line, label, x1, y1, x2, y2, _ in read_rows(file, keypoints):
            if names_file and label not in indices:
                known = f"{count(len(names), 'class', 'classes')} of {names_file} ({described(names)})"
                file.note("unknown_class", f"the class id {label} is beyond the {known}.", line, True)
                continue
            if not (0 <= x1 <= x2 <= 1 >= y2 >= y1 >= 0):
                x1, y1, x2, y2 = (min(max(value, 0.0), 1.0) for value in (x1, y1, x2, y2))
            boxes[line] = Box(indices.get(label, label), x1, y1, x2, y2)
    except ProblemError as error:
        file.problems.append(error.problem)
    return file.tidy(boxes)


def read_predictions(source: Source, dataset: Dataset, split: str, names: Path | None) -> Predictions | None:
    """One file for each image that has predictions, with a confidence at the end of each row."""
    files = [name for name in source.offered(".txt") if not _is_other_text(name)]
    if not files:
        return None
    own = [] if source.named else list(map(source.path, names_lists(source)))
    assumption = ""
    if names or own:
        numbering = read_names(str(names or own[0]))
        if names and names.suffix.lower() == ".json":
            numbering = {str(index): name for index, name in enumerate(numbering.values())}
    elif dataset.format == "yolo":
        numbering = dataset.numbering[split]
    else:
        numbering = {str(index): name for index, name in enumerate(dataset.numbering[split].values())}
        assumption = described(numbering) if len(numbering) > 1 else ""

    rows = []
    problems: list[Problem] = []
    for image, name in enumerate(files):
        file = AnnotationFile(source.path(name), problems)
        for line, label, *corners, score in read_rows(file):
            if score is None:
                raise file.error("has no confidence column. A prediction is: class x y width height confidence.", line)
            if numbering and str(label) not in numbering:
                message = f"the class id {label} has no name ({described(numbering)}). Give the model's with --names."
                raise file.error(message, line)
            rows.append((image, label, score, *corners))
    report_problems(problems)
    table = np.array(rows, float).reshape(-1, 7)
    ids, labels = np.unique(table[:, 1].astype(int), return_inverse=True)
    classes = [numbering.get(str(key), str(key)) for key in ids]
    images = [name.rpartition(".")[0] for name in files]
    columns = table[:, 0].astype(int), labels, table[:, 2], table[:, 3:]
    return Predictions(images, classes, *columns, relative=True, own_names=bool(names or own), assumption=assumption)


def write(dataset: Dataset, folder: Path) -> None:
    for split, sample in dataset.samples():
        if sample.size is None:
            raise MmxError(f"{shown(sample.label_file)} gives no image size, which YOLO labels need. Add the images.")
        copy_image(sample, folder / "images" / split / sample.name)
        rows = [_row(box, *sample.size) for box in sample.boxes if not box.crowd]
        path = folder / "labels" / split / f"{os.path.splitext(sample.name)[0]}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(rows))
    description = {split: f"images/{split}" for split in dataset.splits if split != UNSPLIT}
    text = yaml.safe_dump(
        {**description, "names": dict(enumerate(dataset.classes))}, allow_unicode=True, sort_keys=False
    )
    write_text(folder / "data.yaml", text)
    boxes = [box for _, sample in dataset.samples() for box in sample.boxes]
    if crowds := sum(box.crowd for box in boxes):
        log.warning(f"YOLO has no crowd regions: left out {crowds:,}.")
    if difficult := sum(box.difficult and not box.crowd for box in boxes):
        log.warning(f"YOLO can't mark boxes as difficult: wrote {difficult:,} as ordinary ones.")


def _row(box: Box, width: int, height: int) -> str:
    x1, y1, x2, y2 = (min(max(value / side, 0), 1) for value, side in zip(box[1:5], (width, height) * 2, strict=True))
    return f"{box.label} {(x1 + x2) / 2:.8f} {(y1 + y2) / 2:.8f} {x2 - x1:.8f} {y2 - y1:.8f}\n"
