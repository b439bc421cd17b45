"""What a config may leave out, and what mmx doesn't read of it."""

import re
from typing import Any

from mmx.config.overrides import TOP_LEVEL_KEYS
from mmx.config.reading import Settings
from mmx.config.sections import dict_at
from mmx.errors import MmxError, did_you_mean


def task_of(settings: Settings) -> str:
    heads = {"bbox_head", "roi_head", "rpn_head"} & dict_at(settings, "model").keys()
    return "detection" if heads else "classification"


def _defaults(task: str) -> Settings:
    boxes = task == "detection"
    images, batch = ("BoxedImages", 8) if boxes else ("CachedImages", 32)
    return {
        "default_scope": "mmdet" if boxes else "mmpretrain",
        "data": {},
        "postprocess": [],
        "model": {"data_preprocessor": {"type": "DetDataPreprocessor", "pad_size_divisor": 32}} if boxes else {},
        "randomness": {"seed": 0},
        "train_cfg": {"type": "ProgressLoop"},
        "val_cfg": {"type": "BoxValidationLoop" if boxes else "ValidationLoop"},
        "val_evaluator": [],
        "default_hooks": {"logger": {"type": "LoggerHook", "interval": 50}},
        "optim_wrapper": {"type": "OptimWrapper"},
        "train_dataloader": {"batch_size": batch, "dataset": {"type": images}, "sampler": {"type": "EpochSampler"}},
        "val_dataloader": {
            "batch_size": batch,
            "dataset": {"type": images, "cache_mb": 256},
            "sampler": {"type": "EpochSampler", "shuffle": False},
        },
    }


def complete(settings: Settings) -> Settings:
    """The keys that mmx reads, with its defaults filled in. Anything else is a variable of the config file."""
    for key in settings.keys() - TOP_LEVEL_KEYS:
        if key == "resume" and settings[key]:
            raise MmxError("mmx reads no key 'resume'. Give --resume, or to start from a run's weights --weights RUN.")
        if hint := did_you_mean(key, TOP_LEVEL_KEYS, listing=False, cutoff=0.87):
            raise MmxError(f"mmx reads no key '{key}'.{hint}")
    for key in ("model", "preprocess", "optim_wrapper", "train_cfg"):
        if not isinstance(settings.get(key), dict):
            raise MmxError(f"it has no `{key} = dict(...)`. Start from one of `mmx configs`: _base_ = 'mmx::NAME.py'.")
    defaults = _defaults(task_of(settings))
    for key, default in defaults.items():
        if isinstance(default, dict):
            dict_at(settings, key)
    # OpenMMLab's schedules choose their loop this way.
    if settings["train_cfg"].pop("by_epoch", True) is not True:
        raise MmxError("train_cfg.by_epoch must be True: mmx counts in epochs, or in --time.")
    return _with_defaults({key: value for key, value in settings.items() if key in TOP_LEVEL_KEYS}, defaults)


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
    if not isinstance(values, dict) or (
        "type" in defaults and values.get("type", defaults["type"]) != defaults["type"]
    ):
        return values
    filled = {
        key: _with_defaults(values.get(key, {} if isinstance(default, dict) else default), default)
        for key, default in defaults.items()
    }
    return {**values, **filled}
