"""MMEngine only logs it when a `Pretrained` init_cfg matches no tensor, and the run then starts from random weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.runner import checkpoint

from mmx.errors import MmxError
from mmx.messages import log, some


@contextmanager
def reporting_loaded_weights() -> Iterator[None]:
    stock = checkpoint.load_state_dict

    def load_state_dict(module: torch.nn.Module, weights: Mapping[str, Any], *args: Any, **kwargs: Any) -> None:
        own, owner = dict(module.named_parameters()), type(module).__name__
        fitting = sum(name in weights and weights[name].shape == value.shape for name, value in own.items())
        if not fitting:
            raise MmxError(
                f"None of init_cfg's weights fit {owner}: it has {some(list(own), 1)}, and the file has "
                f"{some(list(weights), 1)}. For a whole model's file, add prefix='backbone' to init_cfg."
            )
        (log.info if fitting > len(own) / 2 else log.warning)(f"Loaded {fitting} of {owner}'s {len(own)} tensors")
        stock(module, weights, *args, **kwargs)

    checkpoint.load_state_dict = load_state_dict
    try:
        yield
    finally:
        checkpoint.load_state_dict = stock
