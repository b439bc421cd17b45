"""The training loop. It owns progress from 0 to 1; MMEngine's loops fix their length when they are built."""

import math
from collections.abc import Iterable, Iterator
from time import monotonic
from typing import Any

import torch
from mmengine.runner import EpochBasedTrainLoop

from mmx.engine.schedule import Schedule
from mmx.engine.seeding import Purpose, seed_everything, seeds_for
from mmx.errors import MmxError
from mmx.messages import log

# Left for the command to print its result and exit.
CLOSING_SECONDS = 1.5
# A timed run on a few images has thousands of epochs. It validates at most this often.
MOST_TIMED_VALIDATIONS = 100
BURST_BYTES = 8 * 2**20


class ProgressLoop(EpochBasedTrainLoop):
    """`max_epochs` is the length that the config's schedule is written for.

    `epochs` or `time` (seconds since the command began) stretches that whole schedule to another length.
    """

    _max_iters: int

    def __init__(
        self,
        runner: Any,
        dataloader: Any,
        max_epochs: int,
        epochs: int | None = None,
        time: float | None = None,
        val_interval: int = 1,
    ) -> None:
        if not (isinstance(val_interval, int) and val_interval >= 1):
            raise MmxError(f"train_cfg.val_interval must be a whole number from 1 up, not {val_interval!r}.")
        super().__init__(runner, dataloader, epochs or max_epochs, val_interval=val_interval)
        self.schedule_epochs = max_epochs
        self.time = time
        self.progress = 0.0
        self.images_seen = 0
        self.last_loss = math.nan
        self._validated_at = 0.0
        self._validation_seconds = 0.0

    def run(self) -> torch.nn.Module:
        runner = self.runner
        self.schedule = Schedule(
            runner.cfg.get("param_scheduler"), runner.optim_wrapper, self.schedule_epochs, len(self.dataloader)
        )
        if self.time:
            # The number of steps is unknown, so gradient accumulation must not plan for a last one.
            runner.optim_wrapper.initialize_count_status(runner.model, 0, -1)
        runner.call_hook("before_train")
        self._start_clock()
        while self.progress < 1 and not self.stop_training:
            self.run_epoch()
            if self._validation_is_due():
                began = monotonic()
                self.schedule.observe(runner.val_loop.run())
                self._validated_at, self._validation_seconds = self.progress, monotonic() - began
        runner.call_hook("after_train")
        return runner.model

    def run_epoch(self) -> None:
        runner = self.runner
        self.dataloader.batch_sampler.set_epoch(self._epoch)
        runner.call_hook("before_train_epoch")
        runner.model.train()
        seeds = seeds_for(runner.seed, Purpose.STEP, self._epoch, len(self.dataloader))
        for index, batch in enumerate(_in_bursts(self.dataloader)):
            seed_everything(seeds[index])
            if runner.device.type != "cpu":
                torch.manual_seed(seeds[index])
            self.schedule.advance(self.progress)
            self.run_iter(index, batch)
            if self.progress >= 1:
                break
        runner.call_hook("after_train_epoch")
        self._epoch += 1

    def run_iter(self, idx: int, data_batch: Any) -> None:
        runner = self.runner
        runner.call_hook("before_train_iter", batch_idx=idx, data_batch=data_batch)
        outputs = runner.model.train_step(data_batch, optim_wrapper=runner.optim_wrapper)
        self.last_loss = outputs["loss"].item()
        if not math.isfinite(self.last_loss):
            raise MmxError(
                f"The loss became {self.last_loss} in epoch {self._epoch + 1}, so training stopped. "
                "Lower optim_wrapper.optimizer.lr."
            )
        self.images_seen += len(data_batch["inputs"])
        self._update_progress()
        runner.call_hook("after_train_iter", batch_idx=idx, data_batch=data_batch, outputs=outputs)
        self._iter += 1

    def _start_clock(self) -> None:
        self._began = monotonic()
        if self.time:
            self._budget = self.runner.started + self.time - self._began - CLOSING_SECONDS
            if self._budget < self.time / 4:
                self._budget = self.time / 4
                log.warning(f"Starting took {self._began - self.runner.started:.0f} s, so the run will exceed --time.")

    def _update_progress(self) -> None:
        steps = self._iter + 1
        if not self.time:
            self.progress = steps / self._max_iters
            return
        # The last validation has to fit as well.
        elapsed = (monotonic() - self._began) / max(self._budget - self._validation_seconds, self._budget / 2)
        self.progress = min(max(self.progress, elapsed), 1.0)
        # Estimates, for the hooks and the log.
        self._max_iters = math.ceil(steps / self.progress)
        self._max_epochs = math.ceil(self._max_iters / len(self.dataloader))

    def _validation_is_due(self) -> bool:
        if self.progress >= 1 or self.stop_training:
            return True
        too_soon = self.time and self.progress - self._validated_at < 1 / MOST_TIMED_VALIDATIONS
        return self._epoch % self.val_interval == 0 and not too_soon


def _in_bursts(batches: Iterable[Any]) -> Iterator[Any]:
    """Makes small batches several at a time: between two steps, augmentation would start from cold caches."""
    burst = []
    for batch in batches:
        burst.append(batch)
        if len(burst) * batch["inputs"].nbytes >= BURST_BYTES:
            yield from burst
            burst.clear()
    yield from burst
