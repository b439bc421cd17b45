"""One training, from finding its run and data to its result."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from mmx.config.pretrained import NO_WEIGHTS, choose_weights
from mmx.config.stored import to_stored
from mmx.data import Dataset
from mmx.data.inspection import data_fingerprint
from mmx.data.preparing import Preparation
from mmx.interfaces.result import Result
from mmx.plugins.manager import installed
from mmx.runs.fingerprints import save_fingerprints, save_labels
from mmx.runs.folder import Run, claim_folder, refuse_used, start_run
from mmx.runs.metadata import Metadata
from mmx.training.additions import refuse_folder, training_sets, with_training_sets
from mmx.training.choosing import Chooser
from mmx.training.closing import close_run
from mmx.training.diagnosing import diagnose
from mmx.training.manifest import describe_run
from mmx.training.origin import Origin
from mmx.training.planning import Plan
from mmx.training.recipe import current_plan, own_plan, refuse_other_settings
from mmx.training.resuming import Stopped, describe_request, find_stopped, resume_command
from mmx.training.split import own_data, save_split
from mmx.utils.distributed import group, is_main, on_main, require_alike
from mmx.utils.errors import DiskFullError, DownloadError, MmxError
from mmx.utils.files import PathLike, shown
from mmx.utils.machine import usable_cores
from mmx.utils.messages import count, log

if TYPE_CHECKING:
    from mmx.engine.trainer import Trainer


class Job:
    """Its steps run in every process. Only the first one touches the run's folder."""

    def __init__(self, locks: ExitStack, work_dir: PathLike | None, started: float) -> None:
        self.locks, self.started = locks, started
        self.folder = Path(work_dir).expanduser() if work_dir else None
        self.stopped: Stopped | None = None
        self.other_seed: Stopped | None = None
        # Why the recipe was chosen, where no config was named.
        self.reasons: list[str] = []
        self.is_trial = False

    def find(self, config: PathLike | None) -> None:
        def find() -> tuple[Path, Stopped | None]:
            run = Run(find_stopped(config, self.folder))
            if run.manifest_file.exists():
                self.locks.enter_context(run.locked())
            return run.folder, Stopped.read(run)

        self.folder, self.stopped = on_main(find)

    def take_up(self, config: PathLike | None, options: dict[str, Any]) -> tuple[PathLike | None, dict[str, Any]]:
        self.find(config)
        folder = self.folder
        assert folder is not None
        if "seed" in options and not (self.stopped and self.stopped.has_checkpoint):
            self.other_seed = on_main(lambda: Stopped.other_seed(folder))
            if self.other_seed:
                return self.other_seed.config(config), self.other_seed.options(options)
        if self.stopped:
            return self.stopped.config(config), self.stopped.options(options)
        if config is None and "data" not in options:
            raise MmxError(f"{shown(folder)} holds no run to resume.")
        log.info(f"{shown(folder)} holds no run yet, so this one starts from the beginning")
        return config, options

    def prepare(self, config: PathLike | None, options: dict[str, Any], device: str | None) -> None:
        origin = self._origin()
        if config is None:
            self._choose(options, device)
        elif origin:
            today = current_plan(config, options, resuming=True)
            self.plan = own_plan(origin, today, options)
            refuse_other_settings(origin, self.plan, today, options)
            self._open_own_data(origin, options)
        elif other := self.other_seed:
            # The seeds' scores are taken together, so those that begin late get the same recipe and split.
            first = on_main(lambda: Origin.read(other.run))
            alike = {**options, "seed": first.manifest["seed"]}
            today = current_plan(config, alike, resuming=False)
            self.plan = own_plan(first, today, alike, {})
            refuse_other_settings(first, self.plan, today, alike)
            self.plan.settings["randomness"]["seed"] = options["seed"]
            self._open_own_data(first, options)
            self.request = describe_request(config, self.plan, options, device)
            # As it was before fitting, which is what a resume compares the config with.
            self.request["recipe"] = {**first.manifest["request"]["recipe"], "randomness.seed": options["seed"]}
        else:
            plan = self.plan = Plan.of(config, options)
            named = plan.settings.pop("work_dir", None)
            self.folder = self.folder or (Path(named).expanduser() if named else None)
            self._refuse_used_folder()
            dataset = self.dataset = plan.open_data(options.get("data"), options.get("data_format"), device)
            refuse_folder(dataset, self.folder)
            self.request = describe_request(config, plan, options, device)
            self.prepared: Preparation = plan.fit_to(dataset, device)
            self.amp = bool(plan.settings.get("amp"))
        if group.size > 1:
            require_alike((self.dataset.classes, data_fingerprint(self.dataset, ("train", "val"))), "other data")
            require_alike((self.plan.recipe, self.amp), "other settings")
        self.trainer = self._trainer(self.dataset, device, origin is not None)

    def _choose(self, options: dict[str, Any], device: str | None) -> None:
        if not self.folder and (named := options.get("cfg_options", {}).get("work_dir")):
            self.folder = Path(named).expanduser()
        self._refuse_used_folder()
        chooser = Chooser(options)
        self.dataset = chooser.dataset
        refuse_folder(self.dataset, self.folder)
        choice = chooser.choose(device, self.started)
        self.plan, self.prepared, self.reasons = choice.plan, choice.prepared, choice.reasons
        self.plan.settings.pop("work_dir", None)
        self.request = describe_request(choice.config, self.plan, self.plan.options, device)
        self.plan.fit_settings(self.dataset, device)
        self.amp = bool(self.plan.settings.get("amp"))

    def _refuse_used_folder(self) -> None:
        if (folder := self.folder) and not self.stopped:
            on_main(lambda: refuse_used(folder))

    def prepare_trial(
        self, first: Origin, config: PathLike, options: dict[str, Any], values: Mapping[str, Any], device: str | None
    ) -> None:
        self.is_trial = True
        origin, today = self._origin(), current_plan(config, options, resuming=False)
        self.plan = own_plan(origin, today, options) if origin else own_plan(first, today, options, values)
        self._open_own_data(origin or first, {"data": today.settings["data"].get("path"), **options})
        overrides = {**options.get("cfg_options", {}), **values}
        self.request = describe_request(config, self.plan, {**options, "cfg_options": overrides}, device)
        self.trainer = self._trainer(self.dataset, device, origin is not None)

    def _origin(self) -> Origin | None:
        stopped = self.stopped
        return on_main(lambda: Origin.read(stopped.run)) if stopped and stopped.has_checkpoint else None

    def _open_own_data(self, origin: Origin, options: Mapping[str, Any]) -> None:
        self.dataset, self.prepared = own_data(origin, self.plan, options["data"], options.get("data_format"))
        self.amp = bool(origin.manifest["amp"])

    def _trainer(self, dataset: Dataset, device: str | None, goes_on: bool) -> "Trainer":
        from mmx.engine.checkpoints import read_saved
        from mmx.engine.device import choose_device
        from mmx.engine.trainer import Trainer

        settings, stopped = self.plan.settings, self.stopped
        saved = on_main(lambda: read_saved(stopped.run)) if stopped and goes_on else None
        self.training_sets, dataset = training_sets(self.plan, dataset, device, self.started, self.folder)
        dataset = self.plan.in_windows(dataset)
        for extension in () if saved else self.plan.extensions:
            extension.fit_to_machine(settings, dataset, choose_device(device), self.plan.options)

        def build() -> Trainer:
            spent = monotonic() - self.started
            extensions, timed = self.plan.extensions, bool(self.reasons)
            return Trainer(settings, dataset, choose_device(device), self.amp, saved, spent, extensions, timed)

        try:
            return build()
        except DownloadError as error:
            # A demo has to work offline. With real data, random weights would quietly give a worse model.
            if not dataset.simulated:
                raise
            log.warning(f"{error.what} The demo goes on without.")
            choose_weights(settings, NO_WEIGHTS)
            return build()

    def train(self, watch: Any) -> Result:
        dataset, device = self.dataset, self.trainer.device
        where = f"{device}" + f" ({count(usable_cores(), 'thread')})" * (device.type == "cpu")
        where = f"{group.size} processes, the first on {where}" if group.size > 1 else where
        if self.stopped and (saved := self.trainer.saved):
            run = self.stopped.run
            metadata = saved.metadata.with_values(progress=None, validation=None, thresholds=None)
            log.info(f"Resuming {shown(run.folder)} at {saved.progress['loop']['progress']:.0%}, on {where}")
            if self.stopped.manifest["status"] != "finished":
                on_main(lambda: run.update(status="unfinished"))
        else:
            run, metadata = on_main(lambda: self._start(where))
            log.info(f"Training on {where} into {shown(run.folder)}")
        try:
            scores, why_stopped = self.trainer.train(run, metadata, self.started, watch)
            if (trainer := self.trainer).closing:
                active = [extension for extension in self.plan.extensions if extension.closing_images]
                on_main(
                    lambda: close_run(
                        run.checkpoint("best"),
                        trainer.network,
                        self.plan.settings,
                        active,
                        trainer.closing,
                        trainer.validated,
                    )
                )
            # A search judges its trials by their scores alone.
            diagnosis = None if self.is_trial else on_main(lambda: diagnose(run, trainer, dataset, scores))
        except BaseException as error:
            if is_main():
                _note_the_stop(run, error)
            raise
        on_main(lambda: run.update(status="pruned" if watch and why_stopped.startswith("Pruned") else "finished"))
        validated = len(self.trainer.scored)
        result = Result(
            metadata.task,
            "val",
            validated,
            scores,
            dataset.source,
            dataset.simulated,
            selecting_images=validated,
            remarks=metadata.data.remarks
            + self.prepared.notes
            + self.trainer.remarks
            + [why_stopped] * bool(why_stopped),
            run=run.folder,
            checkpoint=run.checkpoint("best"),
            asked_to_stop=self.trainer.signalled,
        )
        result.add(diagnosis.analysis() if diagnosis else None)
        return result

    def _start(self, where: str) -> tuple[Run, Metadata]:
        """The new run, and the metadata of its checkpoints."""
        plan, dataset, stored = self.plan, self.dataset, to_stored(self.plan.settings)
        if self.stopped:
            (run := self.stopped.run).clear()
        else:
            self.locks.enter_context((run := claim_folder(plan.config.stem, self.folder)).locked())
        metadata = with_training_sets(describe_run(dataset, stored, self.prepared), self.training_sets)
        described = {key: own for key, own in metadata.to_json().items() if key not in ("settings", "digests")}
        facts = {"config": plan.config.name, "seed": plan.settings["randomness"]["seed"], "device": where}
        if self.reasons:
            facts["choice"] = {"reasons": self.reasons, "seconds_for_an_image": self.trainer.prediction_seconds}
        start_run(run, {**facts, "amp": self.amp, **described, "request": self.request})
        run.save("config", stored)
        for plugin in installed():
            if plugin.sha256:
                run.keep_plugin(plugin.name, plugin.source)
        for file in (file for own in self.training_sets for file in own.files):
            run.keep(file)
        save_split(run, dataset, self.prepared)
        digests = [*metadata.digests.seen, *metadata.digests.val]
        save_fingerprints(run, {digest: dataset.fingerprints[digest] for digest in digests})
        save_labels(run, dataset)
        return run, metadata


def _note_the_stop(run: Run, error: BaseException) -> None:
    if run.manifest["status"] == "finished":
        return
    if isinstance(error, MmxError | KeyboardInterrupt) and not any(
        run.checkpoint(name).exists() for name in ("best", "last")
    ):
        run.clear()
        return
    with suppress(OSError):
        run.update(status="interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
    if run.checkpoint("best").exists():
        log.info(f"Stopped. The best checkpoint so far is {shown(run.checkpoint('best'))}")
    # Any other mistake would only happen again.
    if isinstance(error, DiskFullError) or not isinstance(error, MmxError):
        log.info(f"Saved at {run.manifest.get('progress', 0):.0%}. To go on: {resume_command(run, run.manifest)}")
