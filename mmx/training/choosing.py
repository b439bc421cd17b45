"""`mmx train` with no config: one of the recipes that plugins offer for the data's task."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

from mmx.config.checking import check_components
from mmx.config.fitting import fit_to_request
from mmx.config.sections import light_settings, section
from mmx.data import UNSPLIT, Dataset
from mmx.data.opening import open_configured
from mmx.data.preparing import Preparation
from mmx.data.settings import DataSettings
from mmx.interfaces.recipe import Advice, Situation
from mmx.plugins import ExtensionType, Recipe
from mmx.plugins.manager import blame, declared, resolve, skipped_plugins
from mmx.runs.provenance import names_in
from mmx.training.automatic import all_cores
from mmx.training.planning import Plan
from mmx.training.windows import Windows
from mmx.utils.distributed import on_main
from mmx.utils.downloads import is_url
from mmx.utils.errors import DownloadError, MmxError
from mmx.utils.messages import count, log, silenced
from mmx.utils.nested import Settings

_LEAST_MINUTES, _MOST_MINUTES = 2, 30
_LENGTHS = {"time", "epochs", "train_cfg.time", "train_cfg.epochs", "train_cfg.max_epochs"}


@dataclass(frozen=True)
class Choice:
    """The `plan` is not yet fitted to the data. Its options hold the time and the size that were chosen."""

    config: str
    plan: Plan
    prepared: Preparation
    reasons: list[str]


class Chooser:
    """Reads the data once, for all recipes. So only `--cfg-options` gives a `data` section."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        overrides = options.get("cfg_options", {})
        own = light_settings(None, {key: overrides[key] for key in overrides if key.split(".")[0] == "data"}, ["data"])
        data_format = options.get("data_format")
        self.dataset = open_configured(section(own, "data", DataSettings), options.get("data"), data_format)
        self.data = {**own["data"], "path": self.dataset.source, **({"format": data_format} if data_format else {})}
        self.data |= {"keep_leaks": True} if options.get("keep_leaks") else {}
        recipes = [recipe for recipe in reversed(declared(Recipe).values()) if recipe.task == self.dataset.task]
        if not (fallbacks := [recipe for recipe in recipes if recipe.fallback]):
            raise MmxError(
                f"{self.dataset.title} holds {self.dataset.task} data, for which no plugin offers a recipe. Name a "
                f"config; `mmx configs` lists them.{skipped_plugins()}"
            )
        self.fallback, self.others = fallbacks[0], [recipe for recipe in recipes if not recipe.fallback]
        self.options, self.windows = dict(options), Windows()
        if not _LENGTHS & {*options, *overrides}:
            minutes = on_main(lambda: usual_minutes(self.dataset, self.fallback))
            log.info(f"Training for {count(minutes, 'minute')}. --time or --epochs gives another length.")
            self.options["time"] = f"{minutes}m"

    def choose(self, device: str | None, started: float) -> Choice:
        """`started` is when the command began."""
        plan = self._plan(self.fallback)
        prepared = plan.prepare(self.dataset)

        from mmx.engine.device import choose_device

        fallback, reasons = self._fitted(plan, device), []
        ends = started + (plan.settings["train_cfg"].get("time") or math.inf)
        seen = self.windows.of(self.dataset, fallback)
        situation = Situation(seen, fallback, fallback, choose_device(device), math.inf)
        for recipe in self.others:
            advice, own = self._consider(recipe, replace(situation, seconds=ends - monotonic()), device)
            if own and advice.suits:
                return _choice(recipe, own, prepared, advice, [])
            reasons.append(f"Not {recipe.name}.py: {advice.reason or 'it declines'}.")
        advice = on_main(lambda: _ask(self.fallback, replace(situation, seconds=ends - monotonic())))
        return _choice(self.fallback, plan, prepared, advice, reasons)

    def _plan(self, recipe: Recipe) -> Plan:
        with silenced():
            plan = replace(Plan.of(_reference(recipe), self.options), windows=self.windows)
        plan.settings["data"] = copy.deepcopy(self.data)
        return plan

    def _fitted(self, plan: Plan, device: str | None) -> Settings:
        trial = replace(plan, settings=copy.deepcopy(plan.settings))
        with silenced():
            trial.fit_model(self.dataset, device)
        return trial.settings

    def _consider(self, recipe: Recipe, situation: Situation, device: str | None) -> tuple[Advice, Plan | None]:
        if given := [name for name in recipe.unless if name in self.options]:
            return Advice(False, f"it is not for --{given[0].replace('_', '-')}"), None
        try:
            plan = self._plan(recipe)
            check_components({key: value for key, value in plan.settings.items() if key != "data"})
            if {"weights", "load_from"} & {*self.options, *self.options.get("cfg_options", ())}:
                fits = on_main(lambda: _has_its_weights(plan.settings))
                return Advice(fits, f"the starting weights are {'not ' * (not fits)}of its network"), plan
            settings = self._fitted(plan, device)
            with silenced():
                for extension in plan.extensions:
                    extension.fit_to_machine(settings, situation.dataset, situation.device, plan.options)
        except MmxError as error:
            return Advice(False, str(error).splitlines()[0].rstrip(".")), None
        return on_main(lambda: _ask(recipe, replace(situation, settings=settings))), plan


def config_without_data(options: Mapping[str, Any]) -> str:
    """The fallback recipe for the task of an extension that brings its own data."""
    for item in declared(ExtensionType).values():
        own = {option.keyword: options[option.keyword] for option in item.options_of("train") if option.is_in(options)}
        task = own and resolve(item)(own).task_of_own_data()
        for recipe in reversed(declared(Recipe).values()):
            if recipe.fallback and recipe.task == task:
                log.info(f"Chose {recipe.name}.py. `mmx configs` lists others.")
                return _reference(recipe)
    raise MmxError("Give --data PATH, or name a config. `mmx configs` lists them.")


def usual_minutes(dataset: Dataset, recipe: Recipe) -> int:
    images = sum(1 for _ in dataset.samples(("train", UNSPLIT)))
    return min(max(round(images * recipe.seconds / all_cores() / 60), _LEAST_MINUTES), _MOST_MINUTES)


def _reference(recipe: Recipe) -> str:
    """A file of that name in the working folder is not meant."""
    return f"mmx::{recipe.name}.py"


def _has_its_weights(settings: Settings) -> bool:
    from mmx.engine.checkpoints import read_checkpoint

    path = settings.get("load_from")
    metadata = read_checkpoint(Path(path))[0] if path and not is_url(path) else None
    return metadata is not None and names_in(metadata.settings["model"]) == names_in(settings["model"])


def _ask(recipe: Recipe, situation: Situation) -> Advice:
    if recipe.target is None:
        return Advice(True)
    try:
        with silenced():
            return resolve(recipe)(situation)
    except DownloadError as error:
        return Advice(False, error.what[0].lower() + error.what[1:].rstrip("."))
    except MmxError as error:
        return Advice(False, str(error).splitlines()[0].rstrip("."))
    except Exception as error:
        return Advice(False, blame(recipe, "try", error))


def _choice(recipe: Recipe, plan: Plan, prepared: Preparation, advice: Advice, declined: list[str]) -> Choice:
    reasons = [*declined, f"Chose {recipe.name}.py" + f": {advice.reason}" * bool(advice.reason) + "."]
    for reason in reasons:
        log.info(reason)
    named = {*plan.options, *plan.options.get("cfg_options", ())}
    chosen: dict[str, Any] = {}
    if advice.size and not named & {"imgsz", "preprocess.resize", "preprocess.crop"}:
        chosen["imgsz"] = advice.size
    fit_to_request(plan.settings, **chosen)
    return Choice(_reference(recipe), replace(plan, options={**plan.options, **chosen}), prepared, reasons)
