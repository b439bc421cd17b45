"""Finds unknown names and mistyped keys in a config, and words them in the user's terms, before anything is built."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mmx.utils.errors import MmxError
from mmx.utils.nested import check_keys

# Sections whose `type` is not a registry's name.
_OTHER_TYPES = {"nms", "nms_cfg", "bbox_params", "roi_layer", "dqs_cfg", "adapt_cfg"}
# What the Runner passes in itself.
_SUPPLIED = {"self", "runner", "params", "samples", "classes", "preprocess"}
_DATALOADER_KEYS = (
    *("dataset", "sampler", "batch_size", "most_batch_size", "at_once", "num_workers"),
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
# Those of MMDetection's heads, which read what they need and ignore the rest.
_STOCK_TEST_KEYS = (
    *("score_thr", "nms_pre", "nms", "max_per_img", "min_bbox_size", "rpn", "rcnn", "conf_thr", "topk", "top_k"),
    *("local_maximum_kernel", "corner_topk", "distance_threshold", "num_dets", "iou_thr", "nms_post", "nms_thr"),
    *("max_num", "nms_across_levels", "mask_thr", "mask_thr_binary", "filter_thr", "kernel", "sigma", "chunked_size"),
    *("score_voting", "subdivision_steps", "subdivision_num_points", "scale_factor", "panoptic"),
)
_STOCK_NMS_KEYS = {
    "nms": ("offset", "score_threshold", "max_num"),
    "soft_nms": ("offset", "sigma", "min_score", "method"),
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


def check_components(node: Any, where: str = "") -> None:
    """Check every `type` under `node` against the registries, and the keys beside it against the class."""
    from mmx.config.registries import registered_as

    if isinstance(node, list | tuple):
        for index, item in enumerate(node):
            check_components(item, f"{where}.{index}")
    if not isinstance(node, Mapping) or where.rpartition(".")[2] in _OTHER_TYPES:
        return
    for part, place, known in selection_sections(node, where):
        check_keys(part, known, place)
    keys = [key for key in node if key not in ("type", "_scope_")]
    if where == "optim_wrapper" and node.get("constructor") in (None, "DefaultOptimWrapperConstructor"):
        _check_custom_keys(node.get("paramwise_cfg"))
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


def _check_custom_keys(paramwise: Any) -> None:
    by_name = paramwise.get("custom_keys") if isinstance(paramwise, Mapping) else None
    for name, own in by_name.items() if isinstance(by_name, Mapping) else ():
        if name != "_delete_" and not isinstance(own, Mapping):
            raise MmxError(f"optim_wrapper.paramwise_cfg.custom_keys.{name} takes a dict, such as dict(lr_mult=0.1).")


def drop_unread_keys(model: Mapping[str, Any]) -> None:
    """Format 1 may have stored keys in `test_cfg` that nothing read, and that are refused today."""
    for part, _, known in selection_sections(model, "model"):
        for key in part.keys() - known:
            del part[key]


def selection_sections(model: Mapping[str, Any], where: str) -> Iterator[tuple[Any, str, Sequence[str]]]:
    """Each part of a detector's `test_cfg`, its dotted key, and the keys that it may have.

    A head that isn't MMDetection's may have keys of its own, and checks them itself.
    """
    from mmx.config.registries import registered_as
    from mmx.ops.nms import PLAIN_NMS_KEYS

    head, settings = model.get("bbox_head") or model.get("roi_head"), model.get("test_cfg")
    if not (isinstance(settings, Mapping) and isinstance(head, Mapping) and isinstance(head.get("type"), str)):
        return
    try:
        stock = all(found.__module__.startswith("mmdet.") for found in registered_as(head["type"]))
    except MmxError:
        return
    for name, part in (("", settings), (".rpn", settings.get("rpn")), (".rcnn", settings.get("rcnn"))):
        place = f"{where}.test_cfg{name}"
        if stock and isinstance(part, Mapping):
            yield part, place, _STOCK_TEST_KEYS
        if isinstance(part, Mapping) and isinstance(nms := part.get("nms"), Mapping):
            kind = nms.get("type", "nms")
            yield nms, f"{place}.nms", (*PLAIN_NMS_KEYS, *_STOCK_NMS_KEYS.get(kind, ()) * (stock or kind != "nms"))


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
