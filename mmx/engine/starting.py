"""The model as training starts: built, given its weights, fitted to the data and frozen where asked."""

import copy
import inspect
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from mmx.config.checking import drop_unread_keys
from mmx.config.fitting import class_counts
from mmx.config.pretrained import is_pretrained
from mmx.config.registries import registered_as
from mmx.config.sections import section
from mmx.config.stored import from_stored, refuse_code
from mmx.data import Dataset
from mmx.data.settings import DataSettings
from mmx.engine.building import build_model, building
from mmx.engine.checkpoints import Saved, read_checkpoint
from mmx.engine.known_classes import Origins, class_origins, with_known_rows
from mmx.engine.transfer import as_layers, fit_to_input, fit_to_weights, transfer
from mmx.engine.unpickling import unpickle
from mmx.interfaces.parts import FitsToData, KeepsClasses
from mmx.interfaces.sources import open_model
from mmx.openmmlab.heads import give_boxes_a_size
from mmx.openmmlab.weights import loading_pretrained
from mmx.preprocess import Preprocess, input_box_sizes
from mmx.runs.folder import find_checkpoint
from mmx.utils.downloads import download, is_url
from mmx.utils.errors import MmxError, did_you_mean
from mmx.utils.files import shown
from mmx.utils.messages import count, log, some
from mmx.utils.nested import Settings, change, dict_at, dicts_in
from mmx.weights import Weights

# Past these shares of the values, a file is for another network, and not for this one with a block more or less.
MOST_FRESH, MOST_UNUSED = 0.25, 0.1
_LAYERS_LISTED = 12


def starting_model(settings: Settings, dataset: Dataset) -> tuple[torch.nn.Module, bool]:
    """Also tells whether it has a new head on a trained backbone. Changes `settings` to what it built."""
    path, weights = first_weights(settings["load_from"]) if settings.get("load_from") else (None, None)
    random_start = not (
        weights or is_pretrained(settings["model"]) or is_pretrained(dict_at(settings["model"], "backbone"))
    )
    origins: Origins = ()
    if weights:
        origins = class_origins(weights.classes, dataset.classes, section(settings, "data", DataSettings))
        if weights.classes and isinstance(kind := registered_as(settings["model"]["type"])[-1], KeepsClasses):
            _say_what_is_kept(origins, dataset.classes)
            tensors = kind.keep_classes(settings["model"], weights.tensors, origins)
            weights = replace(weights, tensors=tensors, classes=dataset.classes)
            origins = [[label] for label in range(len(origins))]
        fit_to_weights(settings["model"], weights)
    elif random_start:
        log.info("Starting from random weights")
        if "backbone" in settings["model"]:
            _thaw(settings["model"]["backbone"])
            _give_full_rate(dict_at(settings, "optim_wrapper").get("paramwise_cfg") or {})
    for key, value in fit_to_input(settings["model"], section(settings, "preprocess", Preprocess)).items():
        change(settings["model"]["backbone"], "model.backbone", key, value)
    model = build_model(settings)
    if not hasattr(model, "train_step"):
        raise MmxError(f"{type(model).__name__} can't be trained: it must be a BaseModel of MMEngine's, with a loss.")
    option = "--cfg-options model.backbone.init_cfg.checkpoint=FILE"
    with building("model", settings), loading_pretrained(lambda reference: unpickle(_local(reference, option))):
        model.init_weights()  # type: ignore[operator]
    if not is_pretrained(settings["model"]):
        give_boxes_a_size(model)
    untrained, in_part = list(model.state_dict()), list[str]()
    if weights and path:
        untrained, in_part = _load(weights, path, model, settings, dataset.classes, origins)

    for name, part in model.named_modules():
        if isinstance(part, FitsToData):
            sizes = input_box_sizes(dataset.splits["train"], section(settings, "preprocess", Preprocess))
            part.fit_to_data(sizes, trained=not any(key.startswith(name) for key in untrained))
    for name in settings["train_cfg"].get("frozen", ()):
        _freeze(model, name, untrained, settings)
    new_head = not is_pretrained(settings["model"]) and any(name.startswith("head.") for name in untrained + in_part)
    return model, new_head and not random_start


def resumed_model(settings: Settings, saved: Saved) -> torch.nn.Module:
    """As the run had it, which may differ from its config's by what its starting weights changed."""
    settings["model"] = from_stored(saved.metadata.settings["model"])
    refuse_code(settings["model"], lambda name: registered_as(name, ("MODELS", "TASK_UTILS")))
    drop_unread_keys(settings["model"])
    model = build_model(settings)
    for name, weight in model.named_parameters():
        weight.requires_grad_(name not in saved.progress["frozen"])
    # The loop loads them again. Until then, the model has to give outputs that make sense.
    model.load_state_dict(saved.contents["state_dict"])
    return model


def first_weights(reference: str) -> tuple[Path, Weights]:
    if parts := open_model(reference, by_name=True):
        if not parts.weights:
            raise MmxError(f"{reference} has its own runtime and no weights to start from.")
        return parts.path, parts.weights
    path = _local(reference, "--weights FILE")
    return path, read_checkpoint(path if path.is_file() else find_checkpoint(path))[1]


def _local(reference: str, option: str) -> Path:
    return (
        download(reference, unpickle, f"name a copy with {option}")
        if is_url(reference)
        else Path(reference).expanduser()
    )


def _thaw(backbone: Settings) -> None:
    """Stock configs freeze the stem and batch norm, which with random weights would stay useless."""
    parameters = inspect.signature(registered_as(backbone["type"])[-1]).parameters if "type" in backbone else {}
    values = {**{name: parameter.default for name, parameter in parameters.items()}, **backbone}
    # Some networks, such as EfficientNet, count their frozen stages from 1.
    none = 0 if getattr(parameters.get("frozen_stages"), "default", None) == 0 else -1
    if isinstance(values.get("frozen_stages"), int) and values["frozen_stages"] > none:
        change(backbone, "model.backbone", "frozen_stages", none)
    if isinstance(values.get("norm_eval"), int) and values["norm_eval"] is not False:
        # It may be stage 0, which equals False.
        backbone.pop("norm_eval", None)
        change(backbone, "model.backbone", "norm_eval", False)
    for where, node in dicts_in(backbone, "model.backbone"):
        if node.get("requires_grad") is False:
            change(node, where, "requires_grad", True)


def _give_full_rate(paramwise: Settings) -> None:
    """A backbone learns slowly to keep its pretraining, and a random one has none."""
    by_name = paramwise.get("custom_keys") or {}
    slow = [own for name, own in by_name.items() if name.split(".")[0] == "backbone" and own.get("lr_mult", 1) < 1]
    for own in slow:
        own["lr_mult"] = 1.0
    if slow:
        log.info("Set the backbone's lr_mult to 1")


def _say_what_is_kept(origins: Origins, classes: list[str]) -> None:
    if known := [name for name, own in zip(classes, origins, strict=True) if own]:
        new = [name for name in classes if name not in known]
        log.info(f"Kept what the weights know of {some(known, 8)}" + f". New: {some(new, 8)}" * bool(new))


def _load(
    weights: Weights, path: Path, model: torch.nn.Module, settings: Settings, classes: list[str], origins: Origins
) -> tuple[list[str], list[str]]:
    """Returns the names of the tensors that keep their random values, and of those that do for some classes."""
    own = model.state_dict()
    # With a class in another place, the last layers would start out confident and wrong.
    reordered = any(old not in ([], [label]) for label, old in enumerate(origins))
    by_class, kept = cache(lambda: _class_tensors(settings, own)), {}
    if reordered or (any(origins) and len(weights.classes) != len(classes)):
        kept = with_known_rows(weights.tensors, own, by_class(), origins, len(weights.classes))
        weights = replace(weights, tensors={**weights.tensors, **kept})
    result = transfer(weights, model, by_class().keys() - kept.keys() if reordered else ())
    restarted = result.withheld + result.reshaped

    def share(names: list[str], tensors: Any) -> float:
        return sum(tensors[name].numel() for name in names if name in tensors) / sum(
            t.numel() for t in tensors.values()
        )

    cause = ""
    if other := [name for name in result.reshaped if name not in by_class()]:
        cause = f"the shape differs in {count(len(other), 'tensor')}, such as {other[0]}"
    elif share(result.fresh, own) > MOST_FRESH:
        cause = f"nothing in it fits the model's {some(as_layers(result.fresh, own), 2)}"
    elif share(result.unused, weights.tensors) > MOST_UNUSED:
        cause = f"nothing in the model fits its {some(as_layers(result.unused, weights.tensors), 2)}"
    if cause:
        raise MmxError(f"{shown(path)} ({weights.origin}) is for another network: {cause}. {weights.fits}".rstrip())

    untrained = restarted + result.fresh
    log.info(f"Loaded {len(own) - len(untrained)} of {len(own)} tensors from {shown(path)} ({weights.origin})")
    if kept:
        _say_what_is_kept(origins, classes)
    elif weights.classes and not (all(origins) or restarted):
        log.info(f"Kept its last layers, though its classes have other names: {some(weights.classes)}")
    for title, names, among in (
        ("Restarted for the data's classes", restarted, own),
        ("Not in the file, so starting fresh", result.fresh, own),
        ("Not in the model, so left out", result.unused, weights.tensors),
    ):
        if names:
            log.info(f"{title}: {some(as_layers(names, among), _LAYERS_LISTED)}")
    return untrained, [] if all(origins) else list(kept)


def _class_tensors(settings: Settings, own: dict[str, torch.Tensor]) -> dict[str, int]:
    """Those whose shape changes with the number of classes, and how many rows each class adds."""
    other = copy.deepcopy(settings)
    for _, part in class_counts(other["model"]):
        part["num_classes"] += 1
    with torch.random.fork_rng(devices=[]):
        larger = build_model(other).state_dict()
    return {name: len(tensor) - len(own[name]) for name, tensor in larger.items() if tensor.shape != own[name].shape}


def _freeze(model: torch.nn.Module, name: str, untrained: list[str], settings: Settings) -> None:
    parts = {key: part for key, part in model.named_modules() if key and any(True for _ in part.parameters())}
    if name not in parts:
        hint = did_you_mean(name, parts, listing=False) or did_you_mean(name, (key for key in parts if "." not in key))
        raise MmxError(f"--freeze: the model has no part '{name}'.{hint}")
    pretrained = any(
        is_pretrained(node) and f"model.{name}.".startswith(f"{where}.")
        for where, node in dicts_in(settings["model"], "model")
    )
    if not pretrained and {f"{name}.{key}" for key, _ in parts[name].named_parameters()} <= set(untrained):
        raise MmxError(f"--freeze {name} would keep random weights. Give --weights, or leave it out.")
    for key, weight in parts[name].named_parameters(name):
        # A block that was added to it still has to learn.
        if pretrained or key not in untrained:
            weight.requires_grad_(False)
    if not any(weight.requires_grad for weight in model.parameters()):
        raise MmxError("--freeze leaves nothing to train.")
