"""From a config and a command line to the settings and data that training would use. Imports no torch till the end."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from mmx.config.checking import check_components
from mmx.config.fitting import fit_to_classes, fit_to_depth, fit_to_request
from mmx.config.flips import fit_flips
from mmx.config.loading import load_config
from mmx.config.pretrained import choose_weights, follow_first_weights, means_random
from mmx.config.sections import section
from mmx.config.stored import to_stored
from mmx.data import Dataset
from mmx.data.classes import change_classes, refuse_unknown
from mmx.data.opening import open_configured
from mmx.data.preparing import Preparation, prepare_for_training, refuse_misspelt_classes
from mmx.data.settings import DataSettings
from mmx.interfaces.extension import Extension, extensions
from mmx.interfaces.task import task_of
from mmx.postprocess import Chain, choose_steps
from mmx.training.automatic import settle
from mmx.training.windows import Windows, settle_tile
from mmx.utils.errors import MmxError
from mmx.utils.files import PathLike, shown
from mmx.utils.messages import expected_within, log, some
from mmx.utils.nested import Settings, dicts_in, flattened

_PAST_THE_TIME = "so the run will exceed --time. Only new images are checked, and `mmx data check` does it beforehand."

REQUEST = ("epochs", "time", "imgsz", "batch", "seed", "freeze", "amp")
OF_THE_MACHINE = re.compile(
    r"^amp$|^(data\.(path|format)|load_from|work_dir|visualizer|env_cfg|log_processor|default_hooks|train_cfg\.save_every)"
    r"|\.(pretrained|init_cfg|num_workers|most_batch_size|cache_mb|pin_memory|persistent_workers|prefetch_factor|cached)\b"
)


@dataclass(frozen=True)
class Plan:
    config: Path
    settings: Settings
    overridden: bool
    space: Any
    options: Mapping[str, Any]
    windows: Windows = field(default_factory=Windows)

    @classmethod
    def of(cls, config: PathLike, options: Mapping[str, Any], resuming: bool = False) -> "Plan":
        """From the options of `mmx.train`. A run that is `resuming` needs its first weights no more."""
        cfg_options, weights = options.get("cfg_options"), options.get("weights")
        path, settings = load_config(config, cfg_options, random_start=means_random(weights))
        fit_to_request(settings, **{key: options[key] for key in REQUEST if key in options})
        if options.get("keep_leaks"):
            settings["data"]["keep_leaks"] = True
        space = settings.pop("tune", None)
        _refuse_stored_passwords(settings)
        if not resuming:
            choose_weights(settings, weights)
        settings["postprocess"] = choose_steps(settings["postprocess"], None)
        Chain(settings["postprocess"])
        plan = cls(path, settings, bool(cfg_options), space, options)
        plan.configure(options)
        return plan

    def configure(self, options: Mapping[str, Any]) -> None:
        for extension in extensions("train", task := task_of(self.settings), self.settings, options).values():
            extension.configure(self.settings, task)

    @property
    def extensions(self) -> list[Extension]:
        return list(extensions("train", task_of(self.settings), self.settings, self.options).values())

    def classes_left_out(self, dataset: Dataset) -> dict[str, None]:
        return {name: None for own in self.extensions for name in own.classes_left_out(self.settings, dataset)}

    @property
    def recipe(self) -> dict[str, Any]:
        """By dotted key, all that shapes the training and doesn't depend on the machine."""
        values = json.loads(json.dumps(flattened(to_stored(self.settings))))
        return {
            key.removesuffix(".__tuple__"): value for key, value in values.items() if not OF_THE_MACHINE.search(key)
        }

    def open_data(self, data: PathLike | None, data_format: str | None, device: str | None = None) -> Dataset:
        self.settings["data"].update({"format": data_format} if data_format else {})
        for extension in self.extensions:
            extension.choose_data(self.settings, None if data is None else str(data), device)
        configured = section(self.settings, "data", DataSettings)
        dataset = open_configured(configured, data, data_format, of_weights=cache(self._starting_classes))
        self.settings["data"].update(path=dataset.source)
        task_of(self.settings).take_data(dataset, self.config.name)
        return dataset

    def _starting_classes(self) -> list[str]:
        if not self.settings.get("load_from"):
            return []
        from mmx.engine.starting import first_weights

        return first_weights(self.settings["load_from"])[1].classes

    def fit_to(self, dataset: Dataset, device: str | None = None) -> Preparation:
        prepared = self.prepare(dataset)
        self.fit_settings(dataset, device)
        return prepared

    def prepare(self, dataset: Dataset) -> Preparation:
        settings = self.settings
        if left_out := self.classes_left_out(dataset):
            refuse_misspelt_classes(dataset)
            refuse_unknown(left_out, dataset)
            change_classes(dataset, left_out)
            log.info(f"Kept out of training and validation, as unknown: {some(list(left_out))}")
        for extension in self.extensions:
            extension.prepare_data(settings, dataset)
        with expected_within(settings["train_cfg"].get("time"), _PAST_THE_TIME):
            return prepare_for_training(dataset, section(settings, "data", DataSettings))

    def fit_settings(self, dataset: Dataset, device: str | None) -> None:
        self.fit_model(dataset, device)
        if not section(self.settings, "data", DataSettings).keep_flips:
            fit_flips(self.settings, dataset)

    def fit_model(self, dataset: Dataset, device: str | None) -> None:
        settings = self.settings
        follow_first_weights(settings, self.options.get("cfg_options") or ())
        fit_to_classes(settings, len(dataset.classes))
        fit_to_depth(settings, max(sample.bits for _, sample in dataset.samples(("train", "val"))))
        sizes = {"imgsz", "preprocess.resize"} & {*self.options, *(self.options.get("cfg_options") or ())}
        settle_tile(settings, dataset, "tile" in self.options, bool(sizes))
        dataset = self.in_windows(dataset)
        task_of(settings).fit_to_data(settings, dataset)
        # Only to refuse what can't be stored, before the slow imports.
        to_stored(settings)
        try:
            check_components({key: value for key, value in settings.items() if key != "data"})
        except MmxError as error:
            raise MmxError(f"{shown(self.config)}{' with --cfg-options' * self.overridden}: {error}") from None
        settle(settings, dataset, device)

    def in_windows(self, dataset: Dataset) -> Dataset:
        return self.windows.of(dataset, self.settings)


def _refuse_stored_passwords(settings: Settings) -> None:
    for where, node in dicts_in(settings.get("visualizer"), "visualizer"):
        if re.search(r"://[^/]*:[^/]*@", str(node.get("tracking_uri"))):
            raise MmxError(
                f"{where}.tracking_uri holds a password, which every checkpoint would store. Give it in "
                "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or PGPASSWORD."
            )
