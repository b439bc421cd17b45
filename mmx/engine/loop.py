"""The training loop. It owns progress from 0 to 1; MMEngine's loops fix their length when they are built."""

import math
from collections.abc import Iterable, Iterator, Sequence
from time import monotonic
from typing import Any, NoReturn

import torch
from mmengine.runner import EpochBasedTrainLoop

from mmx.engine.schedule import Schedule
from mmx.engine.seeding import Purpose, seed_everything, seeds_for
from mmx.errors import MmxError
from mmx.messages import count, log, some

# Left for the command to print its result and exit.
CLOSING_SECONDS = 1.5
# A timed run on a few images has thousands of epochs. It validates at most this often.
MOST_TIMED_VALIDATIONS = 100
# Nor does it spend more than this share of its time on validation.
VALIDATION_SHARE = 0.03
FEW_STEPS = 20
BURST_BYTES = 8 * 2**20


class ProgressLoop(EpochBasedTrainLoop):
    """`max_epochs` is the length that the config's schedule is written for.

    `epochs` or `time` (seconds since the command began) stretches that whole schedule to another length.
    `frozen` names the parts of the model that stay as they are.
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
        frozen: Sequence[str] = (),
    ) -> None:
        if not (isinstance(val_interval, int) and val_interval >= 1):
            raise MmxError(f"train_cfg.val_interval must be a whole number from 1 up, not {val_interval!r}.")
        super().__init__(runner, dataloader, epochs or max_epochs, val_interval=val_interval)
        self.schedule_epochs = max_epochs
        self.time = time
        self.frozen = frozen
        dataloader.batch_sampler.stage = self._stage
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
        self._batches_in_step = runner.optim_wrapper._accumulative_counts
        if self.time:
            # The number of steps is unknown, so gradient accumulation must not plan for a last one.
            runner.optim_wrapper.initialize_count_status(runner.model, 0, -1)
        runner.call_hook("before_train")
        self._start_clock()
        while self.progress < 1 and not self.stop_training:
            self.run_epoch()
            if self._validation_is_due():
                self._check_weights(self._epoch)
                began = monotonic()
                self.schedule.observe(runner.val_loop.run())
                self._validated_at, self._validation_seconds = self.progress, monotonic() - began
        runner.call_hook("after_train")
        if self._batches_in_step > 1 and (steps := max(self._iter // self._batches_in_step, 1)) < FEW_STEPS:
            log.warning(f"The weights were updated only {count(steps, 'time')}. Lower --batch, or train for longer.")
        return runner.model

    def run_epoch(self) -> None:
        runner = self.runner
        self.dataloader.batch_sampler.set_epoch(self._epoch)
        runner.call_hook("before_train_epoch")
        runner.model.train()
        for part in self.frozen:
            runner.model.get_submodule(part).eval()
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
        try:
            outputs = runner.model.train_step(data_batch, optim_wrapper=runner.optim_wrapper)
        except (ValueError, AssertionError, RuntimeError):
            # Some assigners fail on NaN before there is a loss to see it in.
            self._check_weights(self._epoch + 1)
            raise
        self.last_loss = outputs["loss"].item()
        if not math.isfinite(self.last_loss):
            terms = [name for name, value in outputs.items() if name != "loss" and not value.isfinite()]
            self._diverged(
                f"The loss became {self.last_loss}" + (f" ({some(terms, 3)})" if terms else ""), self._epoch + 1
            )
        self.images_seen += len(data_batch["inputs"])
        self._update_progress()
        runner.call_hook("after_train_iter", batch_idx=idx, data_batch=data_batch, outputs=outputs)
        self._iter += 1

    def _check_weights(self, epoch: int) -> None:
        if not all(tensor.isfinite().all() for tensor in self.runner.model.state_dict().values()):
            self._diverged("The weights became NaN or infinite", epoch)

    def _diverged(self, cause: str, epoch: int) -> NoReturn:
        raise MmxError(
            f"{cause} in epoch {epoch}, so training stopped. Lower optim_wrapper.optimizer.lr, or set "
            "optim_wrapper.clip_grad."
        )

    def _stage(self, batch: int) -> tuple[float, float]:
        """A batch is drawn some steps before its use. Counting it keeps a run the same with any prefetching."""
        progress = self.progress if self.time else (self._epoch * len(self.dataloader) + batch) / self._max_iters
        return progress, self._max_iters / len(self.dataloader)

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
        spent = monotonic() - self._began
        # The last validation has to fit as well, and the images that are looked at after it.
        closing = self._next_validation_seconds(spent) * (
            1 + self.runner.closing_images / len(self.runner.val_dataloader.dataset)
        )
        elapsed = spent / max(self._budget - closing, self._budget / 2)
        # Gradients that are being added up must reach the weights at least once.
        most = 1.0 if steps >= self._batches_in_step else steps / self._batches_in_step
        self.progress = min(max(self.progress, elapsed), most)
        # Estimates, for the hooks and the log.
        self._max_iters = math.ceil(steps / self.progress)
        self._max_epochs = math.ceil(self._max_iters / len(self.dataloader))

    def _next_validation_seconds(self, spent: float) -> float:
        """As long as the last one. Before that, a guess: an image takes a third of its time in training."""
        return self._validation_seconds or spent / self.images_seen / 3 * len(self.runner.val_dataloader.dataset)

    def _validation_is_due(self) -> bool:
        if self.progress >= 1 or self.stop_training:
            return True
        if not self.time:
            return self._epoch % self.val_interval == 0
        gap = max(1 / MOST_TIMED_VALIDATIONS, self._validation_seconds / VALIDATION_SHARE / self._budget)
        return self._epoch % self.val_interval == 0 and self.progress - self._validated_at >= gap


def _in_bursts(batches: Iterable[Any]) -> Iterator[Any]:
    """Makes small batches several at a time: between two steps, augmentation would start from cold caches."""
    burst = []
    for batch in batches:
        burst.append(batch)
        if len(burst) * len(batch["inputs"]) * batch["inputs"][0].nbytes >= BURST_BYTES:
            yield from burst
            burst.clear()
    yield from burst
