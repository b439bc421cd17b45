"""The training loop. It owns progress from 0 to 1; MMEngine's loops fix their length when they are built."""

import math
from collections.abc import Iterable, Iterator, Sequence
from threading import Event
from time import monotonic
from typing import Any, NoReturn

import torch
from mmengine.runner import EpochBasedTrainLoop

from mmx.engine.budget import FEW_STEPS, LEAST_TRAINING_SHARE, Costs
from mmx.engine.device import is_out_of_memory
from mmx.engine.readout import Outputs, Readout
from mmx.engine.schedule import Schedule
from mmx.engine.seeding import Purpose, seed_everything, seeds_for
from mmx.engine.sharing import added_up
from mmx.openmmlab.waiting import keep_gradient_norm
from mmx.utils.distributed import group, is_main, on_main
from mmx.utils.errors import MmxError, check_whole_number
from mmx.utils.messages import count, log, some

# Left for the command to print its result and exit.
CLOSING_SECONDS = 1.5
# A timed run on a few images has thousands of epochs. It validates at most this often.
MOST_TIMED_VALIDATIONS = 100
# Nor does it spend more than this share of its time on validation.
VALIDATION_SHARE = 0.03
# The first validation shows early that all is well, so it may take more.
FIRST_VALIDATION_SHARE = 0.1
BURST_BYTES = 8 * 2**20
_STATE = (
    *("_epoch", "_iter", "_batch", "_max_iters", "_max_epochs", "progress", "images_seen", "stop_training"),
    *("_budget", "_validated_at", "_validation_seconds"),
)


class ProgressLoop(EpochBasedTrainLoop):
    """`max_epochs` is the length that the config's schedule is written for.

    `epochs` or `time` (seconds since the command began) stretches that whole schedule to another length. `frozen` names
    the parts of the model that stay as they are. With `patience`, it stops that many epochs after the best validation.
    It saves at each validation, and at least every `save_every` seconds. However long the start took, training gets
    `least_share` of the `time`.
    """

    _max_iters: int
    _epoch: int
    _iter: int

    def __init__(
        self,
        runner: Any,
        dataloader: Any,
        max_epochs: int,
        epochs: int | None = None,
        time: float | None = None,
        val_interval: int = 1,
        frozen: Sequence[str] = (),
        patience: int | None = None,
        save_every: float = 300,
        least_share: float = LEAST_TRAINING_SHARE,
    ) -> None:
        check_whole_number("train_cfg.val_interval", val_interval, 1)
        check_whole_number("train_cfg.patience", 1 if patience is None else patience, 1)
        if not (isinstance(least_share, int | float) and 0 < least_share <= 1):
            raise MmxError(f"train_cfg.least_share must be above 0 and up to 1, not {least_share!r}.")
        super().__init__(runner, dataloader, epochs or max_epochs, val_interval=val_interval)
        self.schedule_epochs, self.time, self.frozen = max_epochs, time, frozen
        self.patience, self.save_every, self.least_share = patience, save_every, least_share
        dataloader.batch_sampler.stage = self._stage
        self.progress = 0.0
        self.images_seen = 0
        self.last_loss = math.nan
        # Those that came in during this step. On CUDA, a step's loss usually comes in during the next.
        self.new_losses: list[float] = []
        self._outputs: Outputs = {}
        self._batch = 0
        self._budget = self._validated_at = self._validation_seconds = 0.0
        self._stop_asked = self._save_due = False

    def attach(self, started: float, stop_signal: Event, stepper: Any, closing_images: int, costs: Costs) -> None:
        """What no config can give: when the command began, and the model as its `train_step` is called.

        `closing_images` will pass through the network after the last validation, and have to fit into `time` too.
        """
        self.started, self.stop_signal = started, stop_signal
        self.stepper, self.closing_images = stepper, closing_images
        self.costs = costs

    def state_dict(self) -> dict[str, Any]:
        """No generator's state is needed: all randomness derives from the epoch and the batch."""
        now = monotonic()
        clock = {"seconds": now - self.started, "training_seconds": now - self._began}
        return {
            **{key: getattr(self, key) for key in _STATE},
            **clock,
            "schedule": self.schedule.steps_taken,
            "validated_images": len(self.runner.val_dataloader.dataset),
            "parts": self.dataloader.batch_sampler.parts,
        }

    def load_state_dict(self, state: dict[str, Any], validations: Sequence[dict[str, float]]) -> None:
        for key in _STATE:
            setattr(self, key, state[key])
        if (parts := self.dataloader.batch_sampler.parts) != state["parts"]:
            # Another number of processes cuts a step into other parts, so a step that had begun starts again.
            self._iter, self._batch, self._max_iters = (
                state[key] // state["parts"] * parts for key in ("_iter", "_batch", "_max_iters")
            )
        self.started, self._began = (monotonic() - state[key] for key in ("seconds", "training_seconds"))
        self.schedule.replay(state["schedule"], validations)

    def run(self) -> torch.nn.Module:
        runner = self.runner
        self.schedule = Schedule(
            runner.cfg.get("param_scheduler"), runner.optim_wrapper, self.schedule_epochs, len(self.dataloader)
        )
        self._batches_in_step = runner.optim_wrapper._accumulative_counts
        self._readout = Readout(runner.device)
        self._gradient_norm = {} if runner.device.type == "cpu" else keep_gradient_norm(runner.optim_wrapper)
        self._start_clock()
        runner.call_hook("restore_progress")
        # A timed run's number of steps is unknown, so gradient accumulation must not plan for a last one.
        runner.optim_wrapper.initialize_count_status(runner.model, self._iter, -1 if self.time else self._max_iters)
        runner.call_hook("before_train")
        while self.progress < 1 and not self.stop_training:
            self.run_epoch()
            if on_main(self._validation_is_due):
                self._validate()
        runner.call_hook("after_train")
        if self._batches_in_step > 1 and (steps := max(self._iter // self._batches_in_step, 1)) < FEW_STEPS:
            log.warning(f"The weights were updated only {count(steps, 'time')}. Lower --batch, or train for longer.")
        return runner.model

    def _validate(self) -> None:
        self._check_weights(self._epoch)
        began = monotonic()
        self.schedule.observe(self.runner.val_loop.run())
        self._validated_at, self._validation_seconds = self.progress, monotonic() - began
        self._save()

    def _save(self) -> None:
        self.runner.call_hook("save_progress")
        self._saved_at, self._save_due = monotonic(), False

    def run_epoch(self) -> None:
        runner = self.runner
        self.dataloader.batch_sampler.set_epoch(self._epoch, self._batch)
        runner.call_hook("before_train_epoch")
        runner.model.train()
        for part in self.frozen:
            runner.model.get_submodule(part).eval()
        seeds = seeds_for(runner.seed, Purpose.STEP, self._epoch, len(self.dataloader))
        for batch in _in_bursts(self.dataloader) if runner.device.type == "cpu" else self.dataloader:
            if self._stop_asked or self._save_due:
                self._save()
            if self._stop_asked:
                raise KeyboardInterrupt
            seed = (seeds[self._batch] + group.rank) % 2**32
            seed_everything(seed)
            if runner.device.type == "cuda":
                torch.cuda.manual_seed(seed)
            elif runner.device.type != "cpu":
                torch.manual_seed(seed)
            if self._iter % self._batches_in_step == 0:
                self.schedule.advance(self.progress if self.time else self._iter / self._max_iters)
            self.run_iter(self._batch, batch)
            self._batch += 1
            if self.progress >= 1:
                break
        runner.call_hook("after_train_epoch")
        self._epoch, self._batch = self._epoch + 1, 0

    def run_iter(self, idx: int, data_batch: Any) -> None:
        runner = self.runner
        runner.call_hook("before_train_iter", batch_idx=idx, data_batch=data_batch)
        try:
            outputs = self.stepper.train_step(data_batch, optim_wrapper=runner.optim_wrapper)
        except (ValueError, AssertionError, RuntimeError) as error:
            if is_out_of_memory(error):
                images = len(data_batch["inputs"])
                fewer = f"--cfg-options train_dataloader.at_once={images // 2}, " * (images > 1)
                raise MmxError(
                    f"A step of {count(images, 'image')} doesn't fit into the memory of {runner.device}. Close other "
                    f"programs that use it, or give {fewer}a lower --imgsz or --device cpu."
                ) from error
            # Some assigners fail on NaN before there is a loss to see it in.
            self._check_weights(self._epoch + 1)
            raise
        self._readout.add({**outputs, **self._gradient_norm})
        self._agree(len(data_batch["inputs"]))
        # Nothing is saved or validated before its loss has been seen.
        pauses = self._stop_asked or self._save_due or self.progress >= 1 or idx + 1 == len(self.dataloader)
        self.new_losses = list(map(self._checked_loss, self._readout.take(pauses or not self._outputs)))
        runner.call_hook("after_train_iter", batch_idx=idx, data_batch=data_batch, outputs=self._outputs)
        self._iter += 1

    def _checked_loss(self, outputs: Outputs) -> float:
        self._outputs, (self.last_loss,) = outputs, added_up([outputs["loss"].item() / group.size])
        if not math.isfinite(self.last_loss):
            terms = [name for name, value in outputs.items() if name != "loss" and not value.isfinite()]
            self._diverged(
                f"The loss became {self.last_loss}" + (f" ({some(terms, 3)})" if terms else ""), self._epoch + 1
            )
        return self.last_loss

    def _agree(self, images: int) -> None:
        """All processes must take the same turns, so the first one's clock counts, and anyone's signal."""
        steps = self._iter + 1
        by_clock = [self._progress_after(steps), monotonic() - self._saved_at >= self.save_every]
        own = [images, self.stop_signal.is_set(), *(by_clock if is_main() else (0, 0))]
        all_images, stop, self.progress, save = added_up(own)
        self.images_seen += round(all_images)
        self._stop_asked, self._save_due = bool(stop), bool(save)
        if self.time:
            # Estimates, for the hooks and the log.
            self._max_iters = math.ceil(steps / self.progress)
            self._max_epochs = math.ceil(self._max_iters / len(self.dataloader))

    def _check_weights(self, epoch: int) -> None:
        if not torch.stack([tensor.isfinite().all() for tensor in self.runner.model.state_dict().values()]).all():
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
        self._began = self._saved_at = monotonic()
        if self.time and not self.runner._resume:
            self._budget = self.started + self.time - self._began - CLOSING_SECONDS
            if self._budget < self.time * self.least_share:
                self._budget = self.time * self.least_share
                log.warning(f"Starting took {self._began - self.started:.0f} s, so the run will exceed --time.")

    def _progress_after(self, steps: int) -> float:
        if not self.time:
            return steps / self._max_iters
        spent, validated = monotonic() - self._began, len(self.runner.val_dataloader.dataset)
        # The last validation has to fit as well.
        closing = self._validation_estimate() * (1 + self.closing_images * group.size / validated) + self.costs.saving
        room = max(self._budget - closing, self._budget * LEAST_TRAINING_SHARE)
        # No batch is begun that would end too late.
        elapsed = 1.0 if spent + spent / steps > room else spent / room
        # Gradients that are being added up must reach the weights at least once.
        return min(max(self.progress, elapsed), steps / self._batches_in_step, 1.0)

    def _validation_estimate(self) -> float:
        return self._validation_seconds or self.costs.image * len(self.runner.val_dataloader.dataset) / group.size

    def _validation_is_due(self) -> bool:
        if self.progress >= 1 or self.stop_training:
            return True
        if not self.time:
            return self._epoch % self.val_interval == 0
        share = (self._validation_estimate() + self.costs.saving) / self._budget
        if share > min(FIRST_VALIDATION_SHARE, (1 - self.progress) / 2):
            return False
        seconds = self._validation_seconds and self._validation_seconds + self.costs.saving
        gap = max(1 / MOST_TIMED_VALIDATIONS, seconds / VALIDATION_SHARE / self._budget)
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
