"""Assembles MMEngine's Runner from fitted settings and a Dataset, and runs it."""

import copy
import math
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from mmengine.registry import DefaultScope

from mmx.config.fitting import MOST_BATCH
from mmx.config.sections import section
from mmx.data import Dataset, Sample
from mmx.engine.budget import (
    CALIBRATION_SHARE,
    LAST_VALIDATION_SHARE,
    LEAST_SECONDS,
    LOADING_SHARE,
    MOST_RESCORED,
    Budget,
    Costs,
    from_each_class,
)
from mmx.engine.building import building
from mmx.engine.checkpoints import Saved, read_checkpoint
from mmx.engine.dataset import ResizedSamples, filling_later
from mmx.engine.depthwise import hasten_depthwise_gradients
from mmx.engine.device import has_fast_bfloat16, subsample_narrow_shortcuts, use_fast_layout
from mmx.engine.loaders import build_loader
from mmx.engine.network import network_of
from mmx.engine.provisioning import provision
from mmx.engine.recording import RunRecorder, Watch
from mmx.engine.sampler import Draw, part_of_each, whole_in_turns
from mmx.engine.seeding import seed_everything
from mmx.engine.sharing import with_shared_gradients
from mmx.engine.starting import resumed_model, starting_model
from mmx.engine.stopping import noting_signals
from mmx.interfaces.extension import Extension
from mmx.interfaces.parts import StartsHead
from mmx.interfaces.task import task_of
from mmx.metrics.scores import Scores
from mmx.openmmlab.amp import BFloat16OptimWrapper, Float16OptimWrapper
from mmx.openmmlab.logs import close_logger
from mmx.openmmlab.runner import QuietRunner
from mmx.preprocess import Preprocess
from mmx.runs.folder import Run
from mmx.runs.metadata import Metadata
from mmx.utils.distributed import gathered, group, is_main, on_main
from mmx.utils.errors import MmxError, describe
from mmx.utils.messages import log, progress
from mmx.utils.nested import Settings, change

# The loop steps the schedulers and seeds the samplers, and RunRecorder saves the checkpoints.
_REPLACED_HOOKS = {"param_scheduler": None, "sampler_seed": None, "checkpoint": None}
# Bytes of a model that are saved in a second. `best` and `last` hold it up to five times between them.
_SAVING_RATE = 100e6


class Trainer:
    """Everything that can be wrong with a config shows on construction, before a run folder exists.

    `spent` is the seconds since the command began. Time is left for the `extensions` to run the network on validation
    and on as many training images as their `closing_images`, which are then in `closing`. With `times_prediction`, it
    says how long the model takes for an image.
    """

    def __init__(
        self,
        settings: Settings,
        dataset: Dataset,
        device: torch.device,
        amp: bool,
        saved: Saved | None = None,
        spent: float = 0.0,
        extensions: Sequence[Extension] = (),
        times_prediction: bool = False,
    ) -> None:
        self.budget = Budget(settings["train_cfg"].get("time"), spent)
        self.settings, self.dataset, self.device, self.saved = settings, dataset, device, saved
        self.signalled = False
        if taken := [name for name in _REPLACED_HOOKS if settings["default_hooks"].get(name)]:
            raise MmxError(f"default_hooks.{taken[0]} has no effect: mmx's loop does that job. Remove it.")
        if device.type == "cuda":
            torch.cuda.set_device(device)
        seed_everything(settings["randomness"]["seed"])
        with progress("Starting") as advance:
            if saved:
                self.model, only_head_is_new = resumed_model(settings, saved), False
            else:
                self.model, only_head_is_new = starting_model(settings, dataset)
            self.network = network_of(task_of(settings), self.model)
            advance(0.5, "trying the network")
            use_fast_layout(self.model.to(device), device)
            subsample_narrow_shortcuts(self.model)
            hasten_depthwise_gradients(self.model)
            self.loaders = {split: self._loader(split, dataset.splits[split]) for split in ("train", "val")}
            first_pass = self._try_a_batch("val")
            self._try_training_batch()
            if device.type != "cpu":
                provision(settings, self.loaders, self.model, device, self.budget.left)
                self.loaders = {split: self._loader(split, (), own.dataset) for split, own in self.loaders.items()}
            for split in self.loaders:
                settings[f"{split}_dataloader"].pop(MOST_BATCH, None)
        # Before an extension puts a cache in the place of any part.
        self.prediction_seconds = self._time_prediction() if times_prediction else None
        self.remarks: list[str] = []
        most_validated = len(dataset.splits["val"])
        for extension in extensions:
            if feed := extension.feed(settings, dataset, self.model, self.budget.left):
                self.loaders["train"] = self._loader("train", (), feed.images)
                most_validated, first_pass = feed.validated, self._try_a_batch("val")
                self.remarks += feed.remarks
        self.optim_wrapper = {**settings["optim_wrapper"], **(self._mixed_precision() if amp else {})}
        if (parts := self.loaders["train"].batch_sampler.parts) > 1:
            self.optim_wrapper["accumulative_counts"] = parts * self.optim_wrapper.get("accumulative_counts", 1)
        self.costs = on_main(lambda: self._measure(first_pass)) if settings["train_cfg"].get("time") else Costs()
        closing_images = max((extension.closing_images for extension in extensions), default=0)
        self._fit_ending(most_validated, min(closing_images, len(self.loaders["train"].dataset)))
        self._load_images()
        if only_head_is_new and isinstance(self.model, StartsHead):
            with closing(self.budget.batches_for_probe(self.loaders["train"])) as batches:
                self.model.start_head(batches)
        for split, share in (("train", part_of_each), ("val", whole_in_turns)):
            self.loaders[split].batch_sampler.share = share

    def _loader(self, split: str, samples: Sequence[Sample], images: Any = None) -> Any:
        with filling_later():
            return build_loader(self.settings, split, samples, self.dataset.classes, images, self.device)

    def _time_prediction(self) -> float:
        seconds = min(self._try_a_batch("val") for _ in range(2))
        spec = section(self.settings, "preprocess", Preprocess)
        what = "a tile" if spec.tile else "an image"
        log.info(f"At {spec.size} pixels, the model will take about {1000 * seconds:,.0f} ms to predict {what} here")
        return seconds

    def _measure(self, first_pass: float) -> Costs:
        """Also stops a run that can't fit into its time."""
        batches = self.loaders["train"].batch_sampler
        batch = math.ceil(len(batches.sampler) / len(batches)) * self.optim_wrapper.get("accumulative_counts", 1)
        # A first pass includes warming up, which on a CPU is little beside a long one.
        is_long = first_pass > LEAST_SECONDS and self.device.type == "cpu"
        image = first_pass if is_long else self._try_a_batch("val")
        # In a batch, an image mostly takes less.
        most = min(self.settings["val_dataloader"]["batch_size"], len(self.loaders["val"].dataset))
        if (images := int(min(LEAST_SECONDS / 8 / max(image, 1e-9), most))) > 1:
            image = min(image, self._try_a_batch("val", images) / images)
        weights = list(self.model.parameters())
        learning = sum(weight.numel() for weight in weights if weight.requires_grad) / sum(map(torch.numel, weights))
        # The way back takes twice as long as the way there.
        step = image * batch / group.size * (1 + 2 * learning)
        costs = Costs(image, step, sum(weight.nbytes for weight in weights) / _SAVING_RATE)
        if not self.saved:
            self.budget.check(costs, batch, section(self.settings, "preprocess", Preprocess).size)
        return costs

    def _fit_ending(self, most_validated: int, most_closing: int) -> None:
        """Chooses the images for validation, and those for extensions."""
        splits, budget, classes = self.dataset.splits, self.budget, self.dataset.classes

        def sizes() -> tuple[int, int]:
            all_of_them, passes = len(splits["val"]), 1 + bool(most_closing)
            fitting = budget.images_for(LAST_VALIDATION_SHARE / passes, self.costs, all_of_them) * group.size
            fitting = min(fitting, most_validated)
            if self.saved:
                # A run's scores must stay comparable.
                fitting = self.saved.progress["loop"].get("validated_images", all_of_them)
            return fitting, min(
                max(budget.images_for(CALIBRATION_SHARE, self.costs, most_closing), len(classes)), most_closing
            )

        validated, closing_images = on_main(sizes)
        self.closing = from_each_class(splits["train"], closing_images) if closing_images else []
        # The diagnosis scores training images, at no more than a validation's cost.
        self.rescored = budget.images_to_rescore(self.costs, validated)
        self.validated = splits["val"]
        if validated < len(splits["val"]):
            self.validated = from_each_class(splits["val"], validated)
            self.loaders["val"] = self._loader("val", self.validated)
            noun = "tiles" if self.settings["preprocess"].get("tile") else "images"
            self.remarks.append(
                f"Validation takes {validated:,} of its {len(splits['val']):,} {noun}, to fit --time. "
                "`mmx test --split val` scores them all."
            )
            log.info(self.remarks[-1])

    def _load_images(self) -> None:
        seconds = self.budget.seconds_for(LOADING_SHARE) / sum(len(loader.dataset) for loader in self.loaders.values())
        for loader in self.loaders.values():
            if isinstance(loader.dataset, ResizedSamples):
                loader.dataset.fill_store(seconds * len(loader.dataset))

    def _mixed_precision(self) -> dict[str, Any]:
        if has_fast_bfloat16(self.device):
            return {"type": BFloat16OptimWrapper}
        if self.device.type == "cuda":
            return {"type": Float16OptimWrapper}
        log.warning("This processor has no bfloat16, so --amp would slow it down. Training in float32.")
        return {}

    def _try_training_batch(self) -> None:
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
    def _try_a_batch(self, split: str, images: int = 1) -> float:
        """Returns the seconds that the network took."""
        batch = self.loaders[split].dataset.__getitems__([Draw(0, 0)] * images)
        began = monotonic()
        try:
            self.network.eval().validate(batch)
        except Exception as error:
            shape = " x ".join(map(str, batch["inputs"][0].shape))
            hint = ". Give the backbone an in_channels." * ("channels" in str(error))
            raise MmxError(f"The model can't take inputs of {shape}: {describe(error)}{hint}") from error
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
        return monotonic() - began

    def train(self, run: Run, metadata: Metadata, started: float, watch: Watch | None = None) -> tuple[Scores, str]:
        """Returns the best checkpoint's validation scores, and why it stopped early, if it did."""
        done = self.saved.progress["loop"]["progress"] if self.saved else 0.0
        with (
            progress("Training", done) as advance,
            tempfile.TemporaryDirectory() as scratch,
            noting_signals() as signalled,
        ):
            recorder = RunRecorder(run, metadata, advance, self.saved, watch)
            runner = self._runner(recorder, run.log_file if is_main() else Path(scratch, run.log_file.name))
            try:
                with DefaultScope.overwrite_default_scope(self.settings["default_scope"]):
                    stepper = with_shared_gradients(self.network, self.device)
                    loop = runner.train_loop
                    closing_images = len(self.closing) + len(self.validated) * bool(self.closing)
                    closing_images += min(self.rescored, MOST_RESCORED)
                    loop.attach(started, signalled, stepper, closing_images, self.costs)
                    runner.val_loop.attach(
                        self.network, metadata, lambda done: advance(loop.progress, f"validating {min(done, 1):.0%}")
                    )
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
        self.scored: Sequence[Sample] = runner.val_loop.samples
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
