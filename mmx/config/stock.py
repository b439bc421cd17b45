"""Turns one of MMDetection's whole configs, written for COCO on eight GPUs, into one for a folder on one machine."""

import ast
import math
import re
from pathlib import Path
from statistics import mean
from typing import Any

import yaml

from mmx.config.defaults import task_of
from mmx.config.find import find_base
from mmx.config.fitting import change, class_counts, dicts_in
from mmx.config.reading import Settings, read_config
from mmx.config.stored import from_stored, to_stored
from mmx.errors import MmxError
from mmx.messages import log
from mmx.openmmlab.python import package_folder

MOST_BATCH = 8
PUBLISHED_GPUS = 8
WARM_UP_SHARE = 0.05
_KEPT = (
    *("model", "optim_wrapper", "param_scheduler", "randomness", "custom_imports"),
    *("data", "work_dir", "load_from"),
)
_OTHER_TASKS = re.compile(r"mask_head|semantic_head|panoptic|language_model|tracker|reid")
_NOT_AUGMENTATION = re.compile(r"\b(LoadImageFromFile|LoadAnnotations|PackDetInputs)$")
_HOOKS_FOR_CLUSTERS = ("SyncNormHook", "NumClassCheckHook")


def adapt_stock(written: Settings, path: Path) -> Settings:
    """A config with a `preprocess` is mmx's own, and only its stock model's normalisation is moved there."""
    stock = "preprocess" not in written and "model" in written and _steps(written.get("val_dataloader"))
    if stock and written.get("default_scope") == "mmdet":
        # Two keys may hold the same pipeline, which must not be scaled twice.
        written = from_stored(to_stored(written), drop=())
        _refuse_other_tasks(written)
        written = _adapted(written, path)
    if task_of(written) == "detection" and isinstance(written.get("preprocess"), dict):
        _move_normalisation(written["model"].get("data_preprocessor") or {}, written["preprocess"])
    return written


def _refuse_other_tasks(written: Settings) -> None:
    others = _OTHER_TASKS.search(" ".join(where for where, _ in dicts_in(written["model"])))
    if others or task_of(written) != "detection" or not class_counts(written["model"]):
        part = f"has a {others[0]}" if others else "is no plain detector"
        raise MmxError(f"its model {part}, and mmx trains on boxes with classes alone. Choose another config.")
    if "max_epochs" not in written.get("train_cfg", {}):
        raise MmxError("its schedule counts iterations on COCO, and mmx can fit only one that counts epochs.")


def _adapted(written: Settings, path: Path) -> Settings:
    settings = {key: written[key] for key in _KEPT if written.get(key)}
    if url := settings.get("load_from") or _published_checkpoint(written, path):
        settings["load_from"] = url
    else:
        log.info("MMDetection has published no checkpoint of this network")
    epochs = written["train_cfg"]["max_epochs"]
    settings["preprocess"] = _preprocess(written)
    dataset = {"pipeline": _augmentation(_steps(written["train_dataloader"]))}
    mosaics = [max(step["img_scale"]) for step in dataset["pipeline"] if "img_scale" in step]
    if (oversize := max(mosaics, default=0) / settings["preprocess"]["resize"]) > 1:
        dataset["oversize"] = round(oversize, 3)
    per_gpu = written["train_dataloader"].get("batch_size", 1)
    batch = min(per_gpu, MOST_BATCH)
    settings["train_dataloader"] = {"batch_size": batch, "dataset": dataset}
    settings["val_dataloader"] = {"batch_size": batch}
    settings["train_cfg"] = {"max_epochs": epochs, "val_interval": 1}
    settings["custom_hooks"] = _hooks(written.get("custom_hooks") or [], dataset, epochs)
    log.info("Replaced the config's data sets and evaluator. Images with no boxes stay in training.")
    _fit_schedule(settings, epochs)
    _fit_rate(settings["optim_wrapper"]["optimizer"], per_gpu, batch, path)
    return settings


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


def _fit_schedule(settings: Settings, epochs: int) -> None:
    schedulers = settings.get("param_scheduler") or []
    for scheduler in schedulers if isinstance(schedulers, list) else [schedulers]:
        if not scheduler.get("by_epoch", True):
            if scheduler.get("begin") or not _named(scheduler, "LinearLR", "ConstantLR", "QuadraticWarmupLR"):
                raise MmxError(f"its {scheduler['type']} counts iterations on COCO, which mmx fits only for a warm-up.")
            log.info(f"Set the warm-up to {WARM_UP_SHARE:.0%} of the run (was {scheduler['end']:,} steps)")
            scheduler.update(by_epoch=True, convert_to_iter_based=True, end=epochs * WARM_UP_SHARE)
        # As a share, it follows the rate.
        if _named(scheduler, "CosineAnnealingLR") and scheduler.get("eta_min"):
            scheduler["eta_min_ratio"] = scheduler.pop("eta_min") / settings["optim_wrapper"]["optimizer"]["lr"]


def _fit_rate(optimizer: Settings, per_gpu: int, batch: int, path: Path) -> None:
    """SGD's rate follows the batch size, and Adam's its square root."""
    # From the name: RTMDet's `auto_scale_lr` is inherited from another schedule.
    named = re.search(r"(\d+)xb\d+", (_stock_origin(path) or path).name)
    published = per_gpu * (int(named[1]) if named else PUBLISHED_GPUS)
    log.info(f"Set the batch size to {batch} (was {published} over all GPUs)")
    share = batch / published
    rate = optimizer["lr"] * (share if _named(optimizer, "SGD") else math.sqrt(share))
    change(optimizer, "optim_wrapper.optimizer", "lr", float(f"{rate:.3g}"))


def _stock_origin(path: Path) -> Path | None:
    """The stock config that this is, or that is its one base."""
    if path.resolve().is_relative_to(package_folder("mmdet").resolve()):
        return path
    lines = ast.parse(path.read_bytes()).body if path.suffix == ".py" else []
    values = [line.value for line in lines if isinstance(line, ast.Assign) and ast.unparse(line.targets[0]) == "_base_"]
    bases = [str(node.value) for value in values for node in ast.walk(value) if isinstance(node, ast.Constant)]
    return find_base(bases[0]) if len(bases) == 1 and bases[0].startswith("mmdet::") else None


def _published_checkpoint(written: Settings, path: Path) -> str | None:
    """From the model zoo's index. A config that changes its base's network can't start from that base's weights."""
    origin = _stock_origin(path)
    if not origin or (origin != path and _network(read_config(origin)) != _network(written)):
        return None
    index = origin.with_name("metafile.yml")
    listing = yaml.safe_load(index.read_bytes()) if index.exists() else []
    models = listing.get("Models", []) if isinstance(listing, dict) else listing
    return next((model.get("Weights") for model in models if Path(model.get("Config", "")).name == origin.name), None)


def _network(settings: Settings) -> list[tuple[str, str, Any]]:
    free = re.compile(r"_scope_|num_classes|_cfg$|(train|test|init)_cfg|loss|data_preprocessor|frozen_stages|norm_eval")
    values = ((where, key, value) for where, node in dicts_in(settings["model"]) for key, value in node.items())
    return sorted(
        (where, key, repr(value))
        for where, key, value in values
        if not any(dicts_in(value)) and not free.search(f"{where}.{key}")
    )
