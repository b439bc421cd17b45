"""Merges, renames and drops classes in memory, as a config says."""

from collections.abc import Mapping

from mmx.data.records import Dataset
from mmx.errors import MmxError, did_you_mean

ClassChanges = Mapping[str, str | None]


def refuse_unknown(changes: ClassChanges, dataset: Dataset) -> None:
    for name in changes:
        if name not in dataset.classes:
            hint = did_you_mean(name, dataset.classes)
            raise MmxError(f"The config changes the class '{name}', which {dataset.title} doesn't have.{hint}")


def changed_classes(classes: list[str], changes: ClassChanges) -> tuple[list[str], list[int]]:
    """The new names, and each old class's index among them: -1 if it is dropped."""
    renamed = [changes.get(name, name) for name in classes]
    index = {name: position for position, name in enumerate(dict.fromkeys(filter(None, renamed)))}
    return list(index), [index[name] if name else -1 for name in renamed]


def change_classes(dataset: Dataset, changes: ClassChanges) -> None:
    """Dropping a class drops its boxes and keeps their images; for classification it drops the images."""
    if not changes:
        return
    dataset.classes, new = changed_classes(dataset.classes, changes)
    if not dataset.classes:
        raise MmxError(f"data.drop leaves {dataset.title} with no class.")
    for _, sample in dataset.samples():
        if dataset.task == "classification":
            sample.label = new[sample.label]
        else:
            kept = (box._replace(label=new[box.label]) for box in sample.boxes if new[box.label] >= 0)
            sample.boxes = list(dict.fromkeys(kept))
    if dataset.task == "classification":
        splits = {
            split: [sample for sample in samples if sample.label >= 0] for split, samples in dataset.splits.items()
        }
        dataset.splits = {split: samples for split, samples in splits.items() if samples}
