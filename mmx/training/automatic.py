"""Settles a config's "auto" size and precision, so that the run's own config repeats them on any machine."""

import math
from typing import Any

from mmx.config.fitting import fit_input_size
from mmx.config.sections import section
from mmx.config.sizing import fitting_side
from mmx.data import Dataset
from mmx.preprocess import Preprocess
from mmx.utils.distributed import group, on_main
from mmx.utils.machine import usable_cores
from mmx.utils.messages import log
from mmx.utils.nested import Settings


def settle(settings: Settings, dataset: Dataset, device: str | None) -> None:
    """The `dataset` is as the network sees it: in windows, where there are tiles."""
    from mmx.engine.device import choose_device, gains_from_mixed_precision

    if settings["preprocess"].get("resize") == "auto":
        chosen = choose_device(device)
        fit_input_size(settings, on_main(lambda: _side(settings, dataset, chosen)))
    if isinstance(settings.get("amp"), bool):
        return
    # Many networks are slower in bfloat16 on a CPU, so there a config has to ask.
    if (chosen := choose_device(device)).type != "cpu" or settings.get("amp") == "auto":
        settings["amp"] = on_main(lambda: gains_from_mixed_precision(chosen))
        if settings["amp"] and chosen.type == "cpu":
            log.info("Set amp to True, since bfloat16 is faster here")
        elif settings["amp"]:
            log.info("Set amp to True, since this GPU has tensor cores")


def all_cores() -> int:
    return usable_cores() * group.size


def _side(settings: Settings, dataset: Dataset, device: Any) -> int:
    spec, time = section(settings, "preprocess", Preprocess), settings["train_cfg"].get("time")
    if spec.crop:
        return spec.size
    seconds = math.inf if device.type != "cpu" else time * all_cores() if time else None
    return fitting_side(dataset.splits["train"], spec, seconds)
