"""`mmx.tune`: searches a config's `tune` section with Optuna."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import optuna

from mmx.config.checking import check_components
from mmx.errors import MmxError
from mmx.files import PathLike, shown
from mmx.messages import log, silenced
from mmx.parallel import under_torchrun
from mmx.planning import Plan
from mmx.results import Result
from mmx.runs import WORK_DIRS
from mmx.search.identity import claim, identity_of
from mmx.search.outcome import outcome_of, write_best_config
from mmx.search.records import Tuned
from mmx.search.space import Space, own_values, read_space
from mmx.search.storage import Storage
from mmx.search.worker import Worker, queue_again
from mmx.training import train

_OUTPUTS = ("study.db", "best.py", "report.html", "manifest.json", "trial-0")


def tune(
    config: PathLike,
    *,
    trials: int = 10,
    storage: str | None = None,
    study: str | None = None,
    work_dir: PathLike | None = None,
    device: str | None = None,
    **options: Any,
) -> Tuned:
    """Train until the study has `trials` trials, and write the best config. `options` are those of `mmx.train`.

    The same config, data and options make the same study, so calling it again goes on, or adds a worker.
    """
    if not (isinstance(trials, int) and trials >= 1):
        raise MmxError(f"--trials must be a whole number from 1 up, not {trials!r}.")
    if under_torchrun():
        raise MmxError("tune doesn't run under torchrun. Start one `mmx tune` for each worker.")
    plan = Plan.of(config, options)
    space = read_space(plan.space)
    dataset = plan.open_data(options.get("data"), options.get("data_format"))
    own = own_values(space, plan.settings)
    plan.fit_to(dataset)
    _try_each_end(config, options, space)

    from mmx.engine.device import choose_device

    choose_device(device)
    identity = identity_of(plan, dataset, options)
    name = study or f"{plan.config.stem}-{identity[:6]}"
    usual = f"tune-{re.sub(r'[^A-Za-z0-9_.-]', '_', name)}" + "-shared" * bool(storage)
    folder = Path(work_dir or WORK_DIRS / usual).expanduser().absolute()
    dataset.refuse_writing(folder, "Run from another folder, or give a --work-dir outside it.")
    place = Storage(storage, folder / "study.db")
    if not (folder / "study.json").exists() and (
        taken := [file for file in _OUTPUTS if (folder / file).exists()]
    ) not in ([], ["study.db"]):
        raise MmxError(
            f"{shown(folder)} already holds {taken[0]}, which mmx never overwrites. Name another --work-dir."
        )

    def train_trial(overrides: Mapping[str, Any], into: Path, watch: Any) -> Result:
        return train(config, work_dir=into, resume=True, watch=watch, device=device, **_with(options, overrides))

    optuna.logging.set_verbosity(optuna.logging.CRITICAL)
    with place.hiding_secrets(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        if storage is None:
            folder.mkdir(parents=True, exist_ok=True)
        opened = place.open_study(name, queue_again)
        claim(opened, folder, {"study": name, "storage": place.public if storage else None, "identity": identity})
        log.info(f"Study {name} in {place.public if storage else shown(folder / 'study.db')}")
        try:
            Worker(opened, space, own, folder, plan.settings["randomness"]["seed"], train_trial).work(trials)
        except KeyboardInterrupt:
            log.info("The study is saved. The same command goes on with it.")
            raise
        result = outcome_of(opened, place, folder, dataset)
    chosen = {key: space[key].value(value) for key, value in result.best.values.items()}
    write_best_config(result, config, _with(options, chosen), plan)

    from mmx.report.study_page import write_study_report

    write_study_report(result, space)
    return result


def _with(options: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in (options.get("cfg_options") or {}).items() if key not in overrides}
    return {**options, "cfg_options": {**given, **overrides}}


def _try_each_end(config: PathLike, options: Mapping[str, Any], space: Space) -> None:
    """A mistyped key would fail every trial, and one that an option sets again would search nothing."""
    for key, dimension in space.items():
        recipes = []
        for value in dimension.tries:
            try:
                with silenced():
                    tried = Plan.of(config, _with(options, {key: value}))
                check_components({name: part for name, part in tried.settings.items() if name != "data"})
            except MmxError as error:
                raise MmxError(f"tune['{key}']: {str(error).removeprefix(f'--cfg-options {key}: ')}") from None
            recipes.append(tried.recipe)
        if len(recipes) > 1 and all(recipe == recipes[0] for recipe in recipes):
            raise MmxError(f"tune['{key}'] would change nothing, since an option such as --batch or --imgsz sets it.")
