"""A weight average that fits a run of any length."""

import torch
from mmengine.model import BaseAveragedModel

from mmx.errors import MmxError


class RecentAverage(BaseAveragedModel):
    """Averages over about the last `share` of the steps so far, batch norm's statistics included.

    A fixed momentum that suits 100,000 steps would keep a run of 500 at its first weights.
    """

    def __init__(self, model: torch.nn.Module, share: float = 0.05) -> None:
        if not 0 <= share <= 1:
            raise MmxError(f"RecentAverage's share must lie between 0 and 1, not {share}.")
        super().__init__(model, update_buffers=True)
        self.share = share

    def avg_func(self, averaged_param: torch.Tensor, source_param: torch.Tensor, steps: int) -> None:
        averaged_param.lerp_(source_param, 1 / (1 + self.share * int(steps)))
