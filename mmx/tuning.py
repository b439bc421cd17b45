"""`mmx.tune`: searches a config's `tune` section with Optuna."""

import hashlib
import json
import os
import pprint
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from mmx.config.checking import check_components
from mmx.config.stored import to_stored
from mmx.data import Dataset
from mmx.data.inspection import data_fingerprint
from mmx.errors import MmxError
from mmx.files import PathLike, read_json, shown, write_json, write_text
from mmx.messages import count, log, silenced
from mmx.parallel import under_torchrun
from mmx.planning import Plan
from mmx.plugins.discovery import HOST
from mmx.plugins.provenance import names_in, record_plugins
from mmx.results import Result
from mmx.runs import FORMAT_VERSION, WORK_DIRS, check_format, rank
from mmx.search.records import TrialResult, Tuned
from mmx.search.space import Space, own_values, read_space
from mmx.search.storage import Storage
from mmx.search.worker import Worker, has_counted, queue_again
from mmx.training import train

_SCORES = {"classification": "macro F1", "detection": "0.9 mAP + 0.1 mAP50"}
_STATES = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}
_LEAST_FOR_IMPORTANCE = 4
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
    plan = Plan.for_options(config, options)
    space = read_space(plan.space)
    dataset = plan.open_data(options.get("data"), options.get("data_format"))
    own = own_values(space, plan.settings)
    plan.fit_to(dataset)
    _try_each_end(config, options, space)

    from mmx.engine.device import choose_device

    choose_device(device)
    identity = _identity(plan, dataset, options)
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
        _claim(opened, folder, {"study": name, "storage": place.public if storage else None, "identity": identity})
        log.info(f"Study {name} in {place.public if storage else shown(folder / 'study.db')}")
        try:
            Worker(opened, space, own, folder, plan.settings["randomness"]["seed"], train_trial).work(trials)
        except KeyboardInterrupt:
            log.info("The study is saved. The same command goes on with it.")
            raise
        result = _result(opened, place, folder, dataset)
    chosen = {key: space[key].value(value) for key, value in result.best.values.items()}
    _write_config(result, config, _with(options, chosen), plan)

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
                    tried = Plan.for_options(config, _with(options, {key: value}))
                check_components({name: part for name, part in tried.settings.items() if name != "data"})
            except MmxError as error:
                raise MmxError(f"tune['{key}']: {str(error).removeprefix(f'--cfg-options {key}: ')}") from None
            recipes.append(tried.recipe)
        if len(recipes) > 1 and all(recipe == recipes[0] for recipe in recipes):
            raise MmxError(f"tune['{key}'] would change nothing, since an option such as --batch or --imgsz sets it.")


def _identity(plan: Plan, dataset: Dataset, options: Mapping[str, Any]) -> str:
    weights = str(plan.settings.get("load_from", "pretrained"))
    # By content, since every run's file is best.pth, and hosts have it in other places.
    weights = hashlib.sha256(Path(weights).read_bytes()).hexdigest() if os.path.isfile(weights) else weights
    used = record_plugins(names_in([plan.settings, plan.space]))
    plugins = {name: own["version"] for name, own in used.items() if own["package"] != HOST}
    facts = (
        plan.recipe,
        to_stored(plan.space),
        data_fingerprint(dataset, ("train", "val")),
        weights,
        plugins,
        bool(options.get("amp")),
    )
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _claim(study: optuna.Study, folder: Path, facts: dict[str, Any]) -> None:
    """Trials of other settings, or on other data, must not be ranked together."""
    marker = folder / "study.json"
    noted = study.user_attrs.get("mmx")
    if noted:
        check_format(noted, Path(study.study_name))
    if (noted and noted["identity"] != facts["identity"]) or (not noted and study.trials):
        raise MmxError(f"The study '{study.study_name}' has other settings, space or data. Name another --study.")
    if marker.exists() and any(read_json(marker)[key] != facts[key] for key in ("study", "identity")):
        raise MmxError(f"{shown(folder)} holds a study with other settings, space or data. Name another --work-dir.")
    if any(folder.glob("trial-*")) and (read_json(marker)["storage"] != facts["storage"] or not study.trials):
        raise MmxError(f"{shown(folder)} holds the trials of another database's study. Name another --work-dir.")
    study.set_user_attr("mmx", {"format_version": FORMAT_VERSION, "identity": facts["identity"]})
    write_json(marker, {"format_version": FORMAT_VERSION, **facts})


def _result(study: optuna.Study, place: Storage, folder: Path, dataset: Dataset) -> Tuned:
    def record(trial: FrozenTrial) -> TrialResult:
        noted = trial.user_attrs
        best = noted.get("best") or {}
        metrics = {key: best[key] for key in ("accuracy", "macro_f1", "val_loss", "map", "map50") if key in best}
        number, score = int(noted["folder"]), rank(best)[0] if best else None
        return TrialResult(
            number,
            _STATES[trial.state],
            score,
            trial.params,
            metrics,
            noted["own"],
            noted.get("error"),
            folder / f"trial-{number}",
        )

    trials = sorted(map(record, filter(has_counted, study.trials)), key=lambda trial: trial.number)
    if not (finished := [trial for trial in trials if trial.state == "finished"]):
        raise MmxError(
            f"None of the {count(len(trials), 'trial')} finished. The last failed with: {trials[-1].error}\n"
            "A higher --trials tries more, and another --study starts afresh."
        )
    importance = {}
    if len(finished) >= _LEAST_FOR_IMPORTANCE and len({trial.score for trial in finished}) > 1:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
            importance = optuna.importance.get_param_importances(study, evaluator=evaluator)
    notes = ["The data is simulated: these figures say nothing about real images."] * dataset.simulated
    notes.append(
        "The validation split chose the best trial, so its score flatters it. Check it with --seeds on test data."
    )
    best = max(finished, key=lambda trial: rank(trial.metrics))
    paths = folder / "best.py", folder / "report.html"
    importance = {key: float(share) for key, share in importance.items()}
    return Tuned(
        study.study_name,
        place.public,
        _SCORES[dataset.task],
        dataset.simulated,
        trials,
        best,
        importance,
        notes,
        *paths,
    )


def _write_config(result: Tuned, config: PathLike, options: Mapping[str, Any], searched: Plan) -> None:
    """Whole, since inheritance can't change one step of a pipeline."""
    with silenced():
        settings = Plan.for_options(config, options).settings
    settings.pop("work_dir", None)
    settings["data"] = searched.settings["data"]
    lines = [f"# The best of {count(len(result.trials), 'trial')} on {searched.config.name!r}, which chose:"]
    lines += [f"#   {key!r}: {value!r}" for key, value in result.best.values.items()]
    lines += ["", *(f"{key} = {pprint.pformat(value, width=110, sort_dicts=False)}" for key, value in settings.items())]
    write_text(result.config, "\n".join(lines) + "\n")
