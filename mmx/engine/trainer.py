"""Assembles MMEngine's Runner from fitted settings and a Dataset, and runs it."""

import copy
import tempfile
from pathlib import Path
from typing import Any

import torch
from mmengine.registry import DefaultScope

from mmx.config.fitting import change
from mmx.config.reading import Settings
from mmx.config.sections import judges_familiarity
from mmx.data import Dataset
from mmx.engine.building import building
from mmx.engine.checkpoints import Saved, read_checkpoint
from mmx.engine.device import has_fast_bfloat16, use_fast_layout
from mmx.engine.familiarity import MOST_FEATURES, add_rejection
from mmx.engine.inference import detect
from mmx.engine.loaders import build_loader
from mmx.engine.recording import RunRecorder, Watch
from mmx.engine.sampler import Draw, part_of_each, whole_in_turns
from mmx.engine.seeding import seed_everything
from mmx.engine.sharing import with_shared_gradients
from mmx.engine.starting import resumed_model, starting_model
from mmx.engine.stopping import noting_signals
from mmx.engine.validation import for_validation
from mmx.errors import MmxError, describe
from mmx.messages import log, progress
from mmx.openmmlab.amp import BFloat16OptimWrapper
from mmx.openmmlab.logs import close_logger
from mmx.openmmlab.runner import QuietRunner
from mmx.parallel import gathered, is_main, on_main
from mmx.results import Scores
from mmx.runs import Run

# The loop steps the schedulers and seeds the samplers, and RunRecorder saves the checkpoints.
_REPLACED_HOOKS = {"param_scheduler": None, "sampler_seed": None, "checkpoint": None}


class Trainer:
    """Everything that can be wrong with a config shows on construction, before a run folder exists."""

    def __init__(
        self, settings: Settings, dataset: Dataset, device: torch.device, amp: bool, saved: Saved | None = None
    ) -> None:
        self.settings, self.dataset, self.device, self.saved = settings, dataset, device, saved
        self.signalled = False
        if taken := [name for name in _REPLACED_HOOKS if settings["default_hooks"].get(name)]:
            raise MmxError(f"default_hooks.{taken[0]} has no effect: mmx's loop does that job. Remove it.")
        seed_everything(settings["randomness"]["seed"])
        if saved:
            self.model, only_head_is_new = resumed_model(settings, saved), False
        else:
            self.model, only_head_is_new = starting_model(settings, dataset)
        use_fast_layout(self.model.to(device), device)
        self.loaders = {
            split: build_loader(settings, split, dataset.splits[split], dataset.classes) for split in ("train", "val")
        }
        self.optim_wrapper = {**settings["optim_wrapper"], **(self._mixed_precision() if amp else {})}
        if (parts := self.loaders["train"].batch_sampler.parts) > 1:  # type: ignore[union-attr]
            self.optim_wrapper["accumulative_counts"] = parts * self.optim_wrapper.get("accumulative_counts", 1)
        self._try_batches()
        if only_head_is_new and (start_head := getattr(self.model, "start_head", None)):
            start_head(self.loaders["train"])
        for split, share in (("train", part_of_each), ("val", whole_in_turns)):
            self.loaders[split].batch_sampler.share = share  # type: ignore[union-attr]

    def _mixed_precision(self) -> dict[str, Any]:
        if has_fast_bfloat16(self.device):
            return {"type": BFloat16OptimWrapper}
        if self.device.type == "cuda":
            return {"type": "AmpOptimWrapper"}
        log.warning("This processor has no bfloat16, so --amp would slow it down. Training in float32.")
        return {}

    def _try_batches(self) -> None:
        self._try_a_batch("val")
        try:
            self._try_a_batch("train")
        except MmxError:
            images: Any = self.loaders["train"].dataset
            if getattr(images, "start_size", 1) == 1:
                raise
            # As a transformer with learnt positions, which takes one size only.
            images.start_size = 1.0
            self._try_a_batch("train")
            change(self.settings["train_dataloader"]["dataset"], "train_dataloader.dataset", "start_size", 1.0)

    @torch.no_grad()
    def _try_a_batch(self, split: str) -> None:
        batch = self.loaders[split].dataset.__getitems__([Draw(0, 0)])  # type: ignore[attr-defined]
        try:
            if self.dataset.task == "detection":
                detect(self.model.eval(), batch["inputs"])
            else:
                self.model.eval()(**for_validation(self.model, batch), mode="loss")
        except Exception as error:
            shape = " x ".join(map(str, batch["inputs"][0].shape))
            hint = ". Give the backbone an in_channels." * ("channels" in str(error))
            raise MmxError(f"The model can't take inputs of {shape}: {describe(error)}{hint}") from error

    def train(self, run: Run, card: dict[str, Any], started: float, watch: Watch | None = None) -> tuple[Scores, str]:
        """Returns the best checkpoint's validation scores, and why it stopped early, if it did."""
        done = self.saved.card["progress"]["loop"]["progress"] if self.saved else 0.0
        with (
            progress("Training", done) as advance,
            tempfile.TemporaryDirectory() as scratch,
            noting_signals() as signalled,
        ):
            recorder = RunRecorder(run, card, advance, self.saved, watch)
            runner = self._runner(recorder, run.log_file if is_main() else Path(scratch, run.log_file.name))
            try:
                with DefaultScope.overwrite_default_scope(self.settings["default_scope"]):
                    stepper = with_shared_gradients(self.model, self.device)
                    runner.train_loop.attach(started, signalled, stepper, self._closing_images())
                    runner.train()
                    if recorder.best_scores is None:
                        best = on_main(lambda: read_checkpoint(run.checkpoint("best"))[1].tensors)
                        self.model.load_state_dict(best)
                        runner.val_loop.measure(lambda *_, **__: None)
            except BaseException as error:
                runner.logger.exception("Training stopped")
                runner.visualizer.close()
                if recorder.losses or recorder.rows or isinstance(error, MmxError | OSError | KeyboardInterrupt):
                    raise
                raise MmxError(f"Training can't start with this config: {describe(error)}") from error
            finally:
                close_logger(runner.logger)
        if judges_familiarity(self.settings):
            on_main(lambda: add_rejection(run.checkpoint("best"), self.model, self.settings, self.dataset))
        self.signalled = any(gathered(signalled.is_set()))
        return recorder.best_scores or runner.val_loop.scores, recorder.stopped

    def _runner(self, recorder: RunRecorder, log_file: Path) -> QuietRunner:
        settings = copy.deepcopy(self.settings)
        with building("training settings", settings):
            return QuietRunner(
                self.settings,
                self.device,
                log_file,
                model=self.model,
                train_dataloader=self.loaders["train"],
                val_dataloader=self.loaders["val"],
                optim_wrapper=copy.deepcopy(self.optim_wrapper),
                default_hooks={**settings["default_hooks"], **_REPLACED_HOOKS},
                custom_hooks=[*(settings.get("custom_hooks") or []), recorder],
                env_cfg=settings.get("env_cfg", {}),
                resume=self.saved is not None,
                **{key: settings[key] for key in ("train_cfg", "val_cfg", "val_evaluator", "randomness")},
                **{key: settings.get(key) for key in ("default_scope", "auto_scale_lr", "log_processor", "visualizer")},
            )

    def _closing_images(self) -> int:
        splits = self.dataset.splits
        return judges_familiarity(self.settings) * (min(len(splits["train"]), MOST_FEATURES) + len(splits["val"]))
