"""Finds unknown names and mistyped keys in a config, and words them in the user's terms, before anything is built."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from mmx.errors import MmxError, did_you_mean

# Sections whose `type` is not a registry's name.
_OTHER_TYPES = {"nms", "nms_cfg", "bbox_params", "roi_layer", "dqs_cfg", "adapt_cfg"}
# What the Runner passes in itself.
_SUPPLIED = {"self", "runner", "params", "samples", "classes", "preprocess"}
_DATALOADER_KEYS = (
    *("dataset", "sampler", "batch_size", "at_once", "num_workers"),
    *("pin_memory", "persistent_workers", "prefetch_factor", "timeout"),
)
_UNTYPED_SECTIONS = {
    "train_dataloader": _DATALOADER_KEYS,
    "val_dataloader": _DATALOADER_KEYS,
    "default_hooks": (
        *("runtime_info", "timer", "logger", "visualization"),
        *("param_scheduler", "sampler_seed", "checkpoint"),
    ),
    "randomness": ("seed", "deterministic"),
    "auto_scale_lr": ("enable", "base_batch_size"),
    "env_cfg": ("cudnn_benchmark", "mp_cfg", "dist_cfg", "resource_limit"),
    "log_processor": ("window_size", "by_epoch", "custom_cfg", "num_digits", "log_with_hierarchy", "mean_pattern"),
    "optim_wrapper.clip_grad": ("type", "max_norm", "norm_type", "clip_value", "error_if_nonfinite", "foreach"),
    "optim_wrapper.paramwise_cfg": (
        *("custom_keys", "bias_lr_mult", "bias_decay_mult", "norm_decay_mult", "dwconv_decay_mult"),
        *("flat_decay_mult", "dcn_offset_lr_mult", "bypass_duplicate"),
    ),
}
# Keys that a builder takes out before it calls the class.
_BUILDER_KEYS = {
    "optim_wrapper": ("constructor", "paramwise_cfg"),
    "param_scheduler": ("convert_to_iter_based",),
    "default_hooks": ("priority",),
    "custom_hooks": ("priority",),
    "norm_cfg": ("requires_grad",),
    "init_cfg": ("override",),
    "act_cfg": ("inplace",),
    "loss_cls": ("bg_cls_weight",),
}


def check_keys(given: Iterable[str], known: Iterable[str], where: str) -> None:
    choices = list(known)
    for key in given:
        if key not in choices:
            raise MmxError(f"{where} has no key '{key}'.{did_you_mean(str(key), choices)}")


def check_components(node: Any, where: str = "") -> None:
    """Check every `type` under `node` against the registries, and the keys beside it against the class."""
    from mmx.engine.components import registered_as

    if isinstance(node, list | tuple):
        for index, item in enumerate(node):
            check_components(item, f"{where}.{index}")
    if not isinstance(node, Mapping) or where.rpartition(".")[2] in _OTHER_TYPES:
        return
    keys = [key for key in node if key not in ("type", "_scope_")]
    if where in _UNTYPED_SECTIONS:
        check_keys(keys, _UNTYPED_SECTIONS[where], where)
    elif isinstance(name := node.get("type"), str):
        try:
            classes = registered_as(name)
        except MmxError as error:
            raise MmxError(f"{where}.type: {error}") from None
        arguments = [_arguments(component) for component in classes]
        if None not in arguments:
            extras = [key for part in where.split(".") for key in _BUILDER_KEYS.get(part, ())]
            check_keys(keys, [*extras, *(key for names in arguments for key in names or ())], f"{where} ({name})")
    if node.get("type") not in ("Albu", "Albumentations"):
        for key in keys:
            check_components(node[key], f"{where}.{key}".lstrip("."))


def _arguments(component: Any) -> set[str] | None:
    """The keywords that a class takes, following **kwargs up its bases. None where that can't be told."""
    names: set[str] = set()
    for base in getattr(component, "__mro__", ())[:-1]:
        if "__init__" in vars(base):
            parameters = inspect.signature(base.__init__).parameters.values()
            names |= {p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)} - _SUPPLIED
            if all(p.kind != p.VAR_KEYWORD for p in parameters):
                return names
            if "ParamScheduler" not in "".join(owner.__name__ for owner in component.__mro__):
                # Elsewhere **kwargs may go to any other class.
                return None
    return None
