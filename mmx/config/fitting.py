"""Fits a config to the user's data and command line. It says what it changed, and refuses shapes it doesn't know."""

import math
import re
from typing import Any

from mmx.config.overrides import TOP_LEVEL_KEYS
from mmx.config.reading import Settings
from mmx.config.sections import dict_at, section
from mmx.errors import MmxError, did_you_mean
from mmx.messages import log
from mmx.preprocess import Preprocess

_DEFAULTS: Settings = {
    "default_scope": "mmpretrain",
    "data": {},
    "randomness": {"seed": 0},
    "train_cfg": {"type": "ProgressLoop"},
    "val_cfg": {"type": "ValidationLoop"},
    "val_evaluator": [],
    "default_hooks": {"logger": {"type": "LoggerHook", "interval": 50}},
    "optim_wrapper": {"type": "OptimWrapper"},
    "train_dataloader": {
        "batch_size": 32,
        "dataset": {"type": "CachedImages"},
        "sampler": {"type": "EpochSampler"},
    },
    "val_dataloader": {
        "batch_size": 32,
        "dataset": {"type": "CachedImages"},
        "sampler": {"type": "EpochSampler", "shuffle": False},
    },
}
_SECONDS = {"h": 3600, "m": 60, "s": 1}


def complete(settings: Settings) -> Settings:
    """The keys that mmx reads, with its defaults filled in. Anything else is a variable of the config file."""
    for key in settings.keys() - TOP_LEVEL_KEYS:
        if key in ("load_from", "resume") and settings[key]:
            raise MmxError(f"{key} is not supported. To start from weights, give the model an init_cfg.")
        if hint := did_you_mean(key, TOP_LEVEL_KEYS, listing=False, cutoff=0.87):
            raise MmxError(f"mmx reads no key '{key}'.{hint}")
    for key in ("model", "preprocess", "optim_wrapper", "train_cfg"):
        if not isinstance(settings.get(key), dict):
            raise MmxError(f"it has no `{key} = dict(...)`. Start from one of `mmx configs`: _base_ = 'mmx::NAME.py'.")
    for key, default in _DEFAULTS.items():
        if isinstance(default, dict):
            dict_at(settings, key)
    # OpenMMLab's schedules choose their loop this way.
    if settings["train_cfg"].pop("by_epoch", True) is not True:
        raise MmxError("train_cfg.by_epoch must be True: mmx counts in epochs, or in --time.")
    return _with_defaults({key: value for key, value in settings.items() if key in TOP_LEVEL_KEYS}, _DEFAULTS)


def unused_keys(written: Settings) -> list[str]:
    """Top-level keys that look like settings, and whose values are nowhere among those that mmx reads."""
    read = repr([value for key, value in written.items() if key in TOP_LEVEL_KEYS])
    return [
        key
        for key, value in written.items()
        if key not in TOP_LEVEL_KEYS
        and value
        and (isinstance(value, dict | list) or key in ("max_epochs", "epochs", "batch_size", "lr"))
        and not re.search(
            rf"(?<![\w.]){re.escape(repr(value)[1:-1] if isinstance(value, dict | list) else repr(value))}(?![\w.])",
            read,
        )
    ]


def _with_defaults(values: Any, defaults: Any) -> Any:
    if not isinstance(defaults, dict):
        return values
    if not isinstance(values, dict) or values.get("type", defaults.get("type")) != defaults.get("type"):
        return values
    filled = {
        key: _with_defaults(values.get(key, {} if isinstance(default, dict) else default), default)
        for key, default in defaults.items()
    }
    return {**filled, **{key: value for key, value in values.items() if key not in filled}}


def fit_to_request(
    settings: Settings,
    *,
    epochs: int | None = None,
    time: str | float | None = None,
    imgsz: int | None = None,
    batch: int | None = None,
    seed: int | None = None,
) -> None:
    loop = settings["train_cfg"]
    if loop["type"] != "ProgressLoop":
        raise MmxError(f"train_cfg.type must be 'ProgressLoop', which owns the schedule, not {loop['type']!r}.")
    if epochs is not None and time is not None:
        raise MmxError("Give --epochs or --time, not both.")
    if epochs is not None or time is not None:
        loop.update(epochs=epochs, time=time)
    if loop.get("time") is not None:
        loop["time"] = parse_duration(loop["time"])
    if batch is not None:
        settings["train_dataloader"]["batch_size"] = batch
    if seed is not None:
        settings["randomness"]["seed"] = seed
    if imgsz is not None:
        _fit_input_size(settings, imgsz)
    _whole_number("train_cfg.max_epochs", loop.get("max_epochs"), 1)
    _whole_number("--epochs", 1 if loop.get("epochs") is None else loop["epochs"], 1)
    _whole_number("The seed", settings["randomness"]["seed"], 0)
    for key in ("train_dataloader", "val_dataloader"):
        _whole_number(f"{key}.batch_size", settings[key]["batch_size"], 1)
    section(settings, "preprocess", Preprocess)
    for key in ("train_dataloader", "val_dataloader"):
        images = settings[key]["dataset"]
        for step in images.get("pipeline") or () if isinstance(images, dict) else ():
            if isinstance(step, dict) and re.search(r"\b(LoadImage|Normalize|Pack)", str(step.get("type"))):
                raise MmxError(
                    f"Remove {step['type']} from {key}.dataset.pipeline, which holds augmentation only. mmx loads, "
                    "normalises and packs as `preprocess` says."
                )


def _whole_number(name: str, value: Any, least: int) -> None:
    if not (isinstance(value, int) and least <= value < 2**32):
        raise MmxError(f"{name} must be a whole number from {least} up, not {value!r}.")


def parse_duration(value: str | float) -> float:
    """Seconds from "90s", "10m", "1.5h" or "1h30m". A number is seconds; text without a unit is ambiguous."""
    seconds = value
    if isinstance(value, str):
        part = r"\s*(\d*\.?\d+)\s*(?:(h)(?:rs?|ours?)?|(m)(?:in(?:ute)?s?)?|(s)(?:ec(?:ond)?s?)?)\s*"
        parts = re.findall(part, value.lower()) if re.fullmatch(f"(?:{part})+", value.lower()) else []
        seconds = sum(float(number) * _SECONDS["".join(unit)] for number, *unit in parts)
    if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise MmxError(f"'{value}' is not a length of time. Write it with a unit, as in 90s, 10m or 1h30m.")
    return float(seconds)


def _fit_input_size(settings: Settings, size: int) -> None:
    spec = section(settings, "preprocess", Preprocess)
    for key in ("resize", "crop"):
        if old := getattr(spec, key):
            _change(settings["preprocess"], "preprocess", key, round(old * size / spec.size))


def fit_to_classes(settings: Settings, classes: int) -> None:
    """Size the model for the data's classes and the preprocessing's channels."""
    model = settings["model"]
    if not all(isinstance(model.get(part), dict) for part in ("backbone", "head")):
        raise MmxError("mmx can fit only a classifier with model.backbone and model.head to the data.")
    if "num_classes" not in model["head"]:
        raise MmxError("model.head has no num_classes, so mmx can't size it for the data. Add num_classes=None.")
    _set_everywhere(model, "model", "num_classes", classes)
    if "in_channels" in model["backbone"]:
        _change(
            model["backbone"], "model.backbone", "in_channels", section(settings, "preprocess", Preprocess).channels
        )


def _set_everywhere(node: Settings, where: str, key: str, value: int) -> None:
    if key in node:
        _change(node, where, key, value)
    for name, child in node.items():
        if isinstance(child, dict) and name != "backbone":
            _set_everywhere(child, f"{where}.{name}", key, value)


def _change(node: Settings, where: str, key: str, value: int) -> None:
    if node[key] != value:
        log.info(f"Set {where}.{key} to {value}" + (f" (was {node[key]})" if node[key] is not None else ""))
        node[key] = value
