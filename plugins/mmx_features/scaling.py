"""A config's `by_time` section: settings that follow the time and the machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mmx.api import (
    Dataset,
    MmxError,
    Preprocess,
    Settings,
    change,
    dict_at,
    fit_input_size,
    group,
    image_side,
    section,
    side_for_objects,
    usable_cores,
    value_at,
)

SECTION = "by_time"
_SIZES = ("preprocess.resize", "preprocess.crop")
# Large objects gain more from blocks that train than from more pixels.
_AMPLE_DELAY = 9


@dataclass(frozen=True)
class Ladder:
    """The values of one setting, as long as the config has it at `usual` and the command doesn't name it.

    `cpu` has pairs: from so many seconds for each training image, and the value. Seconds count once for each core, and
    half without bfloat16. A GPU gets `gpu`. A size stays within `most_zoom` times the images' usual longer side,
    and is never too small for the objects. With `at_side`, the seconds are for inputs of that side, and others need
    more or fewer by their area. With `ample_object`, a size above the usual one needs nine times its seconds if most
    objects are already that many pixels across.
    """

    key: str = ""
    usual: Any = None
    cpu: tuple[tuple[float, Any], ...] = ()
    gpu: Any = None
    most_zoom: float | None = None
    at_side: int | None = None
    ample_object: float | None = None

    def __post_init__(self) -> None:
        if "." not in self.key:
            raise MmxError(f"Each entry of {SECTION} needs a dotted key, as in key='preprocess.resize'.")

    def value(self, seconds: float | None, on_gpu: bool, side: float, is_ample: bool = False) -> Any:
        rungs = [(least * (_AMPLE_DELAY if is_ample and value > self.usual else 1), value) for least, value in self.cpu]
        reached = [value for least, value in rungs if seconds is not None and seconds >= least]
        chosen = (self.usual if self.gpu is None else self.gpu) if on_gpu else [self.usual, *reached][-1]
        if self.most_zoom and chosen > self.most_zoom * side:
            sizes = sorted({self.usual, *(value for _, value in self.cpu)})
            return max((size for size in sizes if size <= min(self.most_zoom * side, chosen)), default=sizes[0])
        return chosen


def ladders_in(settings: Settings) -> list[Ladder]:
    entries: Mapping[str, Any] = dict_at(settings, SECTION)
    named = {f"{SECTION}.{name}": entry for name, entry in entries.items() if entry is not None}
    return [section(named, name, Ladder) for name in named]


def fit_to_time(settings: Settings, dataset: Dataset, device: Any, options: Mapping[str, Any]) -> None:
    """The section makes way for the values that it chose, so the run's config repeats them on any machine."""
    from mmx.api import has_fast_bfloat16

    overridden = {*options.get("cfg_options", ()), *(_SIZES if {"imgsz", "tile"} & options.keys() else ())}
    samples, seconds = dataset.splits["train"], settings["train_cfg"].get("time")
    if seconds:
        seconds *= usable_cores() * group.size / len(samples) * (1 if has_fast_bfloat16(device) else 0.5)
    side = image_side(samples)
    # Blocks that --freeze keeps from learning would only drop out of the cache.
    frozen = tuple(f"model.{part}." for part in settings["train_cfg"].get("frozen", ()))
    for ladder in ladders_in(settings):
        if ladder.key in overridden or ladder.key.startswith(frozen) or value_at(settings, ladder.key) != ladder.usual:
            continue
        spec = section(settings, "preprocess", Preprocess)
        area = (spec.size / (ladder.at_side or spec.size)) ** 2
        is_ample = bool(ladder.ample_object and side_for_objects(samples, spec, ladder.ample_object) <= spec.size)
        value = ladder.value(seconds and seconds / area, device.type != "cpu", side, is_ample)
        if ladder.key in _SIZES:
            fit_input_size(settings, max(value, side_for_objects(samples, spec)))
        else:
            where, _, key = ladder.key.rpartition(".")
            change(value_at(settings, where), where, key, value)
    del settings[SECTION]
