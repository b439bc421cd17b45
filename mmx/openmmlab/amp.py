"""MMEngine's AmpOptimWrapper refuses the CPU, though bfloat16 works there and needs no loss scaling."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine.optim import OptimWrapper


class BFloat16OptimWrapper(OptimWrapper):
    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        device = next(model.parameters()).device
        with super().optim_context(model), torch.autocast(device.type, torch.bfloat16):
            yield
