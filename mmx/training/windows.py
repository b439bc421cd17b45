"""Training on large images: whether to tile them, and their windows in place of the images."""

from collections import Counter
from dataclasses import replace

from mmx.config.fitting import fit_input_size
from mmx.config.sections import section
from mmx.config.sizing import fitting_tile
from mmx.data import Dataset, Sample
from mmx.interfaces.task import task_of
from mmx.ops.windows import Scene, Window
from mmx.preprocess import Preprocess
from mmx.utils.messages import log
from mmx.utils.nested import Settings, change


def settle_tile(settings: Settings, dataset: Dataset, tile_is_given: bool, size_is_given: bool) -> None:
    """`--tile` is taken at its full resolution, unless the command gives the input's size too."""
    written = settings["preprocess"]
    if tile_is_given and not size_is_given:
        fit_input_size(settings, written["tile"])
    elif written.get("tile", written.get("resize")) == "auto":
        written["tile"] = None if size_is_given else fitting_tile(dataset.splits["train"])
        if written["tile"]:
            log.info(f"Set preprocess.tile to {written['tile']}, since the objects are tiny beside their images")
    counts = (Counter(box.label for box in sample.boxes).values() for sample in dataset.splits["val"])
    if written.get("tile") and not settings["val_cfg"].get("metric"):
        task = task_of(settings)
        if (rule := task.rule_for_crowds(max(max(own, default=0) for own in counts))) != task.rule(None):
            change(settings["val_cfg"], "val_cfg", "metric", rule)


class Windows:
    """Cuts each inspected image once, however many steps and recipes look at the data."""

    def __init__(self) -> None:
        # A window holds its image, so no other gets that id.
        self._cut: dict[tuple[object, ...], list[Window]] = {}

    def of(self, dataset: Dataset, settings: Settings) -> Dataset:
        """The data as the network sees it."""
        spec, task = section(settings, "preprocess", Preprocess), task_of(settings)
        if not spec.tile:
            return dataset

        def cut(sample: Sample, split: str) -> list[Window]:
            if (key := (id(sample), split, spec.tile, spec.overlap, task.name)) not in self._cut:
                scene = Scene(sample, spec.tile, spec.overlap, task.box_in_window)
                self._cut[key] = scene.training_windows() if split == "train" else scene.all_windows()
            return self._cut[key]

        splits = dict(dataset.splits)
        for split in ("train", "val"):
            splits[split] = [window for sample in splits[split] for window in cut(sample, split)]
        return replace(dataset, splits=splits)
