"""Runs MMEngine's parameter schedulers on a clock from 0 to 1, so that any schedule fits any length of run."""

from collections.abc import Sequence
from typing import Any

from mmengine.optim import OptimWrapper
from mmengine.registry import PARAM_SCHEDULERS

# The steps in an epoch of a schedule that is smoothed by `convert_to_iter_based`, whatever the data's size.
SMOOTH_STEPS = 100


class Schedule:
    """`configs` are written for `epochs` epochs of `batches` steps each."""

    def __init__(self, configs: Any, optimizer: OptimWrapper, epochs: int, batches: int) -> None:
        self.timed: list[tuple[Any, int]] = []
        self.on_metrics: list[Any] = []
        for config in [configs] if isinstance(configs, dict) else configs or []:
            end = epochs if config.get("by_epoch", True) else epochs * batches
            defaults = {"optimizer": optimizer, "epoch_length": SMOOTH_STEPS}
            if config.get("type") == "OneCycleLR" and "eta_max" not in config:
                # Its own default is 0, and it ignores the optimiser's rate, which is the one that users change.
                defaults["eta_max"] = [group["lr"] for group in optimizer.param_groups]
            scheduler = PARAM_SCHEDULERS.build({"end": end, **config}, default_args=defaults)
            if getattr(scheduler, "need_val_args", False):
                self.on_metrics.append(scheduler)
            else:
                self.timed.append((scheduler, end * SMOOTH_STEPS if config.get("convert_to_iter_based") else end))
        self.steps_taken = [0] * len(self.timed)
        # Schedulers warn if they step before the optimiser has, which on this clock is no mistake.
        optimizer._global_step = 0

    def advance(self, progress: float) -> None:
        self._step_to([min(int(progress * steps + 1e-6), steps - 1) for _, steps in self.timed])

    def replay(self, steps_taken: Sequence[int], validations: Sequence[dict[str, float]]) -> None:
        """Brings the schedulers to where a stopped run had them. The rates themselves come back with the optimiser."""
        self._step_to(steps_taken)
        for row in validations:
            self.observe(row)

    def _step_to(self, steps_due: Sequence[int]) -> None:
        for index, ((scheduler, _), due) in enumerate(zip(self.timed, steps_due, strict=True)):
            while self.steps_taken[index] < due:
                scheduler.step()
                self.steps_taken[index] += 1

    def observe(self, metrics: dict[str, float]) -> None:
        for scheduler in self.on_metrics:
            scheduler.step(metrics)
