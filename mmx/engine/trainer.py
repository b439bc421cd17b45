"""Assembles MMEngine's Runner from fitted settings and a Dataset, and runs it."""

import copy
from typing import Any

import torch
from mmengine.registry import DefaultScope

from mmx.config.reading import Settings
from mmx.config.sections import judges_familiarity
from mmx.data import Dataset
from mmx.engine.building import building
from mmx.engine.device import has_fast_bfloat16, use_fast_layout
from mmx.engine.familiarity import MOST_FEATURES, add_rejection
from mmx.engine.inference import detect
from mmx.engine.loaders import build_loader
from mmx.engine.recording import RunRecorder
from mmx.engine.sampler import Draw
from mmx.engine.seeding import seed_everything
from mmx.engine.starting import starting_model
from mmx.engine.validation import for_validation
from mmx.errors import MmxError, describe
from mmx.messages import log, progress
from mmx.openmmlab.amp import BFloat16OptimWrapper
from mmx.openmmlab.logs import close_logger
from mmx.openmmlab.runner import QuietRunner
from mmx.results import Scores
from mmx.runs import Run

# The loop steps the schedulers and seeds the samplers, and RunRecorder saves the checkpoints.
_REPLACED_HOOKS = {"param_scheduler": None, "sampler_seed": None, "checkpoint": None}


class Trainer:
    """Everything that can be wrong with a config shows on construction, before a run folder exists."""

    def __init__(self, settings: Settings, dataset: Dataset, device: torch.device, amp: bool) -> None:
        self.settings, self.dataset, self.device = settings, dataset, device
        if taken := [name for name in _REPLACED_HOOKS if settings["default_hooks"].get(name)]:
            raise MmxError(f"default_hooks.{taken[0]} has no effect: mmx's loop does that job. Remove it.")
        seed_everything(settings["randomness"]["seed"])
        self.model, only_head_is_new = starting_model(settings, dataset)
        use_fast_layout(self.model.to(device), device)
        self.loaders = {
            split: build_loader(settings, split, dataset.splits[split], dataset.classes) for split in ("train", "val")
        }
        self.optim_wrapper = {**settings["optim_wrapper"], **(self._mixed_precision() if amp else {})}
        if (parts := self.loaders["train"].batch_sampler.parts) > 1:  # type: ignore[union-attr]
            self.optim_wrapper["accumulative_counts"] = parts * self.optim_wrapper.get("accumulative_counts", 1)
        self._try_a_batch(dataset.task)
        if only_head_is_new and (start_head := getattr(self.model, "start_head", None)):
            start_head(self.loaders["train"])

    def _mixed_precision(self) -> dict[str, Any]:
        if has_fast_bfloat16(self.device):
            return {"type": BFloat16OptimWrapper}
        if self.device.type == "cuda":
            return {"type": "AmpOptimWrapper"}
        log.warning("This processor has no bfloat16, so --amp would slow it down. Training in float32.")
        return {}

    @torch.no_grad()
    def _try_a_batch(self, task: str) -> None:
        self.model.eval()
        for loader in self.loaders.values():
            batch = loader.dataset.__getitems__([Draw(0, 0)])  # type: ignore[attr-defined]
            try:
                if task == "detection":
                    detect(self.model, batch["inputs"])
                else:
                    self.model(**for_validation(self.model, batch), mode="loss")
            except Exception as error:
                shape = " x ".join(map(str, batch["inputs"][0].shape))
                hint = ". Give the backbone an in_channels." * ("channels" in str(error))
                raise MmxError(f"The model can't take inputs of {shape}: {describe(error)}{hint}") from error

    def train(self, run: Run, card: dict[str, Any], started: float) -> Scores:
        """Returns the best checkpoint's validation scores. `started` is when the command began."""
        settings = copy.deepcopy(self.settings)
        with progress("Training") as advance:
            recorder = RunRecorder(run, card, advance)
            with building("training settings", settings):
                runner = QuietRunner(
                    self.settings,
                    self.device,
                    run.log_file,
                    model=self.model,
                    train_dataloader=self.loaders["train"],
                    val_dataloader=self.loaders["val"],
                    optim_wrapper=copy.deepcopy(self.optim_wrapper),
                    default_hooks={**settings["default_hooks"], **_REPLACED_HOOKS},
                    custom_hooks=[*(settings.get("custom_hooks") or []), recorder],
                    visualizer=settings.get("visualizer") or {"type": "Visualizer"},
                    env_cfg=settings.get("env_cfg", {}),
                    **{key: settings[key] for key in ("train_cfg", "val_cfg", "val_evaluator", "randomness")},
                    **{key: settings.get(key) for key in ("default_scope", "auto_scale_lr", "log_processor")},
                )
            runner.started = started
            rejects = judges_familiarity(settings)
            runner.closing_images = rejects * (
                min(len(self.dataset.splits["train"]), MOST_FEATURES) + len(self.dataset.splits["val"])
            )
            try:
                with DefaultScope.overwrite_default_scope(settings["default_scope"]):
                    runner.train()
            except Exception as error:
                runner.logger.exception("Training failed")
                if recorder.losses or recorder.rows or isinstance(error, MmxError | OSError):
                    raise
                raise MmxError(f"Training can't start with this config: {describe(error)}") from error
            finally:
                close_logger(runner.logger)
        if rejects:
            add_rejection(run.checkpoint("best"), self.model, settings, self.dataset, self.loaders["val"])
        return recorder.best_scores
