"""StepClock as an MMEngine hook, for mmx and stock MMDetection alike."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from step_clock import StepClock


@HOOKS.register_module()
class StepHook(Hook):
    def __init__(self, steps: int) -> None:
        self.clock = StepClock(steps)

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self.clock.tick(len(data_batch["inputs"]))
