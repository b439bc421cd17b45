"""Mixed precision.

MMEngine's AmpOptimWrapper refuses the CPU, though bfloat16 works there and needs no loss scaling. And MMDetection's
heads make priors, boxes and targets in the type of their outputs, while bfloat16 counts in fours from 512 on.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from mmdet.models import BaseDetector, BaseRoIExtractor, BBoxHead
from mmengine.optim import AmpOptimWrapper, OptimWrapper

# From a head's outputs to its losses or boxes.
_STEPS = ("loss_by_feat", "predict_by_feat", "loss_and_target", "refine_bboxes")
# A linear layer of this width gives points or boxes. In the DETRs, those are shares of the whole image.
_COORDINATES = (2, 4)


class BFloat16OptimWrapper(OptimWrapper):
    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        with super().optim_context(model), _mixed(model, torch.bfloat16):
            yield


class Float16OptimWrapper(AmpOptimWrapper):
    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        # Past the stock autocast, which asks torch for its type in a deprecated way.
        with OptimWrapper.optim_context(self, model), _mixed(model, torch.float16):
            yield


@contextmanager
def _mixed(model: torch.nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """A detector's layers keep their low precision, and all that follows from their outputs is in float32."""
    device = next(model.parameters()).device.type
    exactly = partial(_in_float32, device)
    wrapped: list[tuple[torch.nn.Module, str, Callable[..., Any]]] = []
    for part in model.modules() if isinstance(getattr(model, "module", model), BaseDetector) else ():
        if isinstance(part, BaseRoIExtractor) or (
            isinstance(part, torch.nn.Linear) and part.out_features in _COORDINATES
        ):
            wrapped.append((part, "forward", exactly))
        elif isinstance(part, BBoxHead) or hasattr(type(part), "loss_by_feat"):
            wrapped.append((part, "forward", _with_float32_outputs))
            wrapped += [(part, step, exactly) for step in _STEPS if hasattr(part, step)]
    wrapped += [(part, "forward", _strided) for part in model.modules() if _is_strided(part)]
    for part, name, wrapper in wrapped:
        setattr(part, name, partial(wrapper, getattr(part, name)))
    try:
        with torch.autocast(device, dtype):
            yield
    finally:
        for part, name, _ in wrapped:
            delattr(part, name)


def _is_strided(layer: torch.nn.Module) -> bool:
    return isinstance(layer, torch.nn.Conv2d) and max(layer.stride) > 1


def _strided(convolve: Callable[..., Any], maps: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """On the CPU, its bfloat16 gradient for a map of one cell, as SSD's last ones are, holds uninitialised memory."""
    if 1 in maps.shape[-2:]:
        convolve = partial(_in_float32, maps.device.type, convolve)
    return convolve(maps, *args, **kwargs)


def widened(values: Any) -> Any:
    """Its tensors in float32, also within plain containers. A config, though a dict, is passed on as it is."""
    if type(values) in (dict, OrderedDict):
        return type(values)((key, widened(own)) for key, own in values.items())
    if isinstance(values, tuple) and hasattr(values, "_fields"):
        return type(values)(*map(widened, values))
    if type(values) in (list, tuple):
        return type(values)(map(widened, values))
    return values.float() if isinstance(values, torch.Tensor) and values.is_floating_point() else values


def _with_float32_outputs(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return widened(method(*args, **kwargs))


def _in_float32(device: str, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with torch.autocast(device, enabled=False):
        return method(*widened(args), **widened(kwargs))
