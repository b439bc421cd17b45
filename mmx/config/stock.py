"""Turns one of MMDetection's whole configs, written for COCO on eight GPUs, into one for a folder on one machine."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from statistics import mean
from typing import Any

from mmx.config.defaults import task_of
from mmx.config.fitting import change, class_counts, dicts_in, fit_input_size
from mmx.config.overrides import TOP_LEVEL_KEYS, apply_overrides
from mmx.config.reading import Settings, read_config
from mmx.config.stored import from_stored, to_stored
from mmx.config.zoo import changes, published_checkpoint, stock_origin
from mmx.errors import MmxError
from mmx.messages import log, some

MOST_BATCH = 8
PUBLISHED_GPUS = 8
WARM_UP_SHARE = 0.05
# MixUp guards a long run against overfitting, and only slows a short one down.
LEAST_MIXUP_EPOCHS = 100
_KEPT = (
    *("model", "optim_wrapper", "param_scheduler", "randomness", "custom_imports"),
    *("data", "postprocess", "work_dir", "load_from"),
)
# What a config on a stock base sets here is the user's choice, and stands as it is.
_USERS_OWN = re.compile(
    r"preprocess\.|val_cfg\.metric|train_cfg\.(val_interval|time|epochs|frozen)|default_hooks\.logger"
    r"|(train|val)_dataloader\.(batch_size|num_workers|sampler\.(balance|repeats)|dataset\.(cache_mb|oversize|last_from|least_epochs))"
)
_ADAPTED = re.compile(rf"({'|'.join(_KEPT)}|custom_hooks|train_cfg\.max_epochs)\b|.*\.pipeline\.")
_OTHER_TASKS = re.compile(r"mask_head|semantic_head|panoptic|language_model|tracker|reid|teacher")
_NOT_AUGMENTATION = re.compile(r"\b(LoadImageFromFile|LoadAnnotations|PackDetInputs)$")
_HOOKS_FOR_CLUSTERS = ("SyncNormHook", "NumClassCheckHook")


def adapt_stock(
    written: Settings, path: Path, overrides: Mapping[str, Any], random_start: bool
) -> tuple[Settings, Mapping[str, Any]]:
    """The config and its `--cfg-options`. Of a config in mmx's own form, only a stock model's normalisation moves."""
    loads_itself = any(
        _NOT_AUGMENTATION.search(str(step.get("type"))) for step in _steps(written.get("val_dataloader"))
    )
    if loads_itself and "model" in written and written.get("default_scope") == "mmdet":
        _refuse_other_tasks(written)
        # A copy: two keys may hold the same pipeline, which must not be scaled twice.
        written = _adapted(from_stored(to_stored(written), drop=()), stock_origin(path), random_start)
        # The schedulers' epochs are written out, so another length has to stretch them.
        overrides = {re.sub(r"^train_cfg\.max_epochs$", "train_cfg.epochs", key): overrides[key] for key in overrides}
    if task_of(written) == "detection" and isinstance(written.get("preprocess"), dict):
        _move_normalisation(written["model"].get("data_preprocessor") or {}, written["preprocess"])
    return written, overrides


def _refuse_other_tasks(written: Settings) -> None:
    others = _OTHER_TASKS.search(
        " ".join(f"{where}.{key}" for where, part in dicts_in(written["model"]) for key in part)
    )
    if others or task_of(written) != "detection" or not class_counts(written["model"]):
        part = f"has a {others[0]}" if others else "is no plain detector"
        raise MmxError(f"its model {part}, and mmx trains on boxes with classes alone. Choose another config.")
    if "max_epochs" not in written.get("train_cfg", {}):
        raise MmxError("its schedule counts iterations on COCO, and mmx can fit only one that counts epochs.")


def _adapted(written: Settings, origin: Path | None, random_start: bool) -> Settings:
    base = read_config(origin) if origin else written
    changed = {key: value for key, value in changes(written, base).items() if key.partition(".")[0] in TOP_LEVEL_KEYS}

    def written_for(part: str) -> Settings:
        """The config whose length and rate the numbers in this part go with."""
        return written if any(key.startswith(part) for key in changed) else base

    settings = {key: written[key] for key in _KEPT if written.get(key)}
    if origin and "load_from" not in settings:
        settings["load_from"] = published_checkpoint(origin, changed)
    settings["preprocess"] = _preprocess(written)
    dataset: Settings = {"pipeline": _augmentation(_steps(written["train_dataloader"]))}
    if mixups := [step["type"] for step in dataset["pipeline"] if step["type"] in ("MixUp", "CachedMixUp")]:
        dataset["least_epochs"] = dict.fromkeys(mixups, LEAST_MIXUP_EPOCHS)
        log.info(f"Set {mixups[0]} to be skipped in a run of under {LEAST_MIXUP_EPOCHS} epochs")
    mosaics = [max(step["img_scale"]) for step in dataset["pipeline"] if "img_scale" in step]
    if (oversize := max(mosaics, default=0) / settings["preprocess"]["resize"]) > 1:
        dataset["oversize"] = round(oversize, 3)
    per_gpu = base["train_dataloader"].get("batch_size", 1)
    batch = changed.get("train_dataloader.batch_size") or min(per_gpu, MOST_BATCH)
    settings["train_dataloader"] = {"batch_size": batch, "dataset": dataset}
    settings["val_dataloader"] = {"batch_size": batch}
    log.info("Replaced the config's data sets and evaluator. Images with no boxes stay in training.")

    epochs, scheduled = written["train_cfg"]["max_epochs"], written_for("param_scheduler")
    settings["train_cfg"] = {"max_epochs": scheduled["train_cfg"]["max_epochs"], "val_interval": 1}
    if epochs != settings["train_cfg"]["max_epochs"]:
        settings["train_cfg"]["epochs"] = epochs
    hooks = written.get("custom_hooks") or []
    settings["custom_hooks"] = _hooks(hooks, dataset, written_for("custom_hooks")["train_cfg"]["max_epochs"])
    _fit_schedule(settings, scheduled["optim_wrapper"]["optimizer"]["lr"])
    # From the name: RTMDet's `auto_scale_lr` is inherited from another schedule.
    gpus = re.search(r"(\d+)xb\d+", origin.name if origin else "")
    published = per_gpu * (int(gpus[1]) if gpus else PUBLISHED_GPUS)
    log.info(f"Set the batch size to {batch} (was {published} over all GPUs)")
    if "optim_wrapper.optimizer.lr" not in changed:
        _fit_rate(settings["optim_wrapper"]["optimizer"], batch / published, random_start)
    if _named(settings["optim_wrapper"], "AmpOptimWrapper"):
        log.info("Left mixed precision to --amp")
        for key in ("type", "loss_scale", "dtype"):
            settings["optim_wrapper"].pop(key, None)
    _keep_users_keys(settings, changed)
    return settings


def _keep_users_keys(settings: Settings, changed: dict[str, Any]) -> None:
    if isinstance(size := changed.get("preprocess.resize"), int):
        fit_input_size(settings, size)
    apply_overrides(settings, {key: value for key, value in changed.items() if _USERS_OWN.match(key)})
    if unused := [key for key in changed if not (_USERS_OWN.match(key) or _ADAPTED.match(key))]:
        log.warning(f"mmx uses its own in place of {some(unused)}. `mmx configs show` prints them.")


def _named(step: Settings, *names: str) -> bool:
    return str(step.get("type")).rpartition(".")[2] in names


def _steps(dataloader: Any) -> list[Settings]:
    """A loader's transforms in the order in which they run, through data sets that wrap others."""
    dataset = dataloader.get("dataset") if isinstance(dataloader, dict) else None
    if isinstance(dataset, dict) and dataset.get("datasets"):
        dataset = dataset["datasets"][0]
    return [*_steps(dataset), *(dataset.get("pipeline") or [])] if isinstance(dataset, dict) else []


def _augmentation(steps: list[Settings]) -> list[Settings]:
    kept = [step for step in steps if not _NOT_AUGMENTATION.search(str(step["type"]))]
    # Both would otherwise throw away every image that has no boxes.
    for _, step in dicts_in(kept):
        if _named(step, "RandomCrop"):
            step["allow_negative_crop"] = True
        if _named(step, "FilterAnnotations"):
            step["keep_empty"] = False
    return kept


def _preprocess(written: Settings) -> Settings:
    steps = _augmentation(_steps(written["val_dataloader"]))
    resize, *padding = steps or [{}]
    sides = resize.get("scale", ())
    usual = _named(resize, "Resize") and len(sides) == 2 and all(_named(step, "Pad") for step in padding)
    if not (usual and (resize.get("keep_ratio") or sides[0] == sides[1])):
        names = ", ".join(str(step["type"]) for step in steps) or "nothing"
        raise MmxError(f"its test pipeline holds {names}, and mmx can fit only a Resize with an optional Pad.")
    spec: Settings = {"resize": min(sides), "fit": "contain" if resize.get("keep_ratio") else "stretch"}
    if sides[0] != sides[1]:
        spec.update(fit="cover", limit=max(sides))

    normalisation = written["model"].setdefault("data_preprocessor", {})
    if not normalisation.get("mean"):
        normalisation.update(mean=[0] * 3, std=[1] * 3)
    least = [step.get("size_divisor") or 32 for step in padding]
    spec["stride"] = normalisation["pad_size_divisor"] = max([normalisation.get("pad_size_divisor", 1), *least])
    # Without a Pad, images are padded with zeros after they have been normalised.
    grey = padding[0].get("pad_val", 0) if padding else normalisation["mean"]
    grey = grey.get("img", 0) if isinstance(grey, dict) else grey
    return {**spec, "pad": round((mean(grey) if isinstance(grey, list | tuple) else grey) / 255, 4)}


def _move_normalisation(stock: Settings, spec: Settings) -> None:
    """MMDetection reads BGR values from 0 to 255, and its models normalise them. `preprocess` has the last word."""
    means, deviations = stock.pop("mean", None), stock.pop("std", None)
    reverses = stock.pop("bgr_to_rgb", False) | stock.pop("rgb_to_bgr", False)
    if means and not {"mean", "std"} & spec.keys():
        spec["order"] = "rgb" if reverses else "bgr"
        spec["mean"] = tuple(value / 255 for value in means)
        spec["std"] = tuple(value / 255 for value in deviations)


def _hooks(hooks: list[Settings], dataset: Settings, epochs: int) -> list[Settings]:
    """Those that count epochs or steps become ones that follow the run's progress."""
    kept = []
    for hook in hooks:
        if _named(hook, "PipelineSwitchHook"):
            dataset.update(
                last_pipeline=_augmentation(hook["switch_pipeline"]), last_from=hook["switch_epoch"] / epochs
            )
        elif _named(hook, "YOLOXModeSwitchHook"):
            skipped = hook.get("skip_type_keys", ("Mosaic", "RandomAffine", "MixUp"))
            dataset["last_pipeline"] = [dict(step) for step in dataset["pipeline"] if not _named(step, *skipped)]
            dataset["last_from"] = 1 - hook.get("num_last_epochs", 15) / epochs
            kept.append({"type": "LateL1LossHook", "start": dataset["last_from"]})
        elif _named(hook, "EMAHook"):
            kept.append({"type": "EMAHook", "ema_type": "RecentAverage"})
            log.info("Set the weight average to span a share of the run")
        elif not _named(hook, *_HOOKS_FOR_CLUSTERS):
            kept.append(hook)
    if "last_from" in dataset:
        log.info(f"Set the second pipeline to start at {dataset['last_from']:.0%} of the run")
    return kept


def _fit_schedule(settings: Settings, rate: float) -> None:
    """`rate` is the one that the schedulers were written for."""
    for _, scheduler in dicts_in(settings.get("param_scheduler")):
        if not scheduler.get("by_epoch", True):
            if scheduler.get("begin") or not _named(scheduler, "LinearLR", "ConstantLR", "QuadraticWarmupLR"):
                raise MmxError(f"its {scheduler['type']} counts iterations on COCO, which mmx fits only for a warm-up.")
            log.info(f"Set the warm-up to {WARM_UP_SHARE:.0%} of the run (was {scheduler['end']:,} steps)")
            end = settings["train_cfg"]["max_epochs"] * WARM_UP_SHARE
            scheduler.update(by_epoch=True, convert_to_iter_based=True, end=end)
        # As a share, it follows the rate.
        if _named(scheduler, "CosineAnnealingLR") and scheduler.get("eta_min"):
            scheduler["eta_min_ratio"] = scheduler.pop("eta_min") / rate


def _fit_rate(optimizer: Settings, batch_share: float, random_start: bool) -> None:
    """SGD's rate follows the batch size. Adam's follows its square root, unless there are no features to preserve."""
    factor = batch_share if _named(optimizer, "SGD") else 1 if random_start else math.sqrt(batch_share)
    change(optimizer, "optim_wrapper.optimizer", "lr", float(f"{optimizer['lr'] * factor:.3g}"))
