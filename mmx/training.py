"""`mmx.train`: from a config and a folder to a run."""

import platform
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from time import monotonic
from typing import Any

from mmx.config.pretrained import NO_WEIGHTS, choose_weights
from mmx.config.reading import Settings
from mmx.config.stored import to_stored
from mmx.data import Dataset
from mmx.data.inspection import data_fingerprint
from mmx.data.preparing import Preparation
from mmx.data.remembering import save_fingerprints
from mmx.errors import DownloadError, MmxError
from mmx.files import PathLike, shown
from mmx.machine import usable_cores
from mmx.messages import count, log, some
from mmx.planning import Plan
from mmx.plugins.manager import installed
from mmx.plugins.provenance import names_in, record_plugins
from mmx.results import FEW_IN_CLASS, Result
from mmx.runs import WORK_DIRS, create_run, refuse_used

_LIBRARIES = ("mmx", "torch", "torchvision", "mmengine", "mmdet", "mmpretrain", "timm", "numpy", "pillow")


def train(
    config: PathLike,
    *,
    data: PathLike | None = None,
    data_format: str | None = None,
    keep_leaks: bool = False,
    work_dir: PathLike | None = None,
    epochs: int | None = None,
    time: str | float | None = None,
    imgsz: int | None = None,
    batch: int | None = None,
    weights: PathLike | None = None,
    freeze: Sequence[str] = (),
    seed: int | None = None,
    reject: bool = False,
    amp: bool = False,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> Result:
    """Train into a new run folder, and return the best checkpoint's scores on the validation split.

    `weights` is a run, a checkpoint or a URL to start from, or "none" for random weights. `reject` lets a
    classifier answer "unknown".
    """
    started = monotonic()
    plan = Plan.of(
        config,
        cfg_options,
        weights,
        epochs=epochs,
        time=time,
        imgsz=imgsz,
        batch=batch,
        seed=seed,
        freeze=freeze,
        reject=reject,
    )
    config_path, settings = plan.config, plan.settings
    work_dir = work_dir or settings.get("work_dir")
    settings.pop("work_dir", None)
    folder = Path(work_dir).expanduser() if work_dir else None
    if folder:
        refuse_used(folder)
    if keep_leaks:
        settings["data"]["keep_leaks"] = True
    dataset = plan.open_data(data, data_format)
    dataset.refuse_writing(folder or WORK_DIRS, "Run from another folder, or give a --work-dir outside it.")
    prepared = plan.fit_to(dataset)

    from mmx.engine.device import choose_device
    from mmx.engine.trainer import Trainer

    try:
        trainer = Trainer(settings, dataset, choose_device(device), amp)
    except DownloadError as error:
        # A demo has to work offline. With real data, random weights would quietly give a worse model.
        if not dataset.simulated:
            raise
        log.warning(f"{error.what} The demo goes on without.")
        choose_weights(settings, NO_WEIGHTS)
        trainer = Trainer(settings, dataset, choose_device(device), amp)
    stored = to_stored(settings)
    card = _describe(dataset, stored, prepared)
    where = f"{trainer.device}" + (f" ({count(usable_cores(), 'thread')})" if trainer.device.type == "cpu" else "")
    seed = settings["randomness"]["seed"]
    run = create_run(
        config_path.stem, folder, {"config": config_path.name, "seed": seed, "device": where, "amp": amp, **card}
    )
    run.save("config", stored)
    for plugin in installed():
        if plugin.sha256:
            run.keep_plugin(plugin.name, plugin.source)
    parts = {**dataset.splits, "leaks_left_out": prepared.left_out}
    run.save("split", {name: [sample.name for sample in samples] for name, samples in parts.items()})
    digests = {name: [sample.digest for sample in dataset.splits[name]] for name in ("train", "val")}
    save_fingerprints(run, {digest: dataset.fingerprints[digest] for part in digests.values() for digest in part})
    log.info(f"Training on {where} into {shown(run.folder)}")
    try:
        scores = trainer.train(run, {**card, "settings": stored, "digests": digests}, started)
    except BaseException as error:
        if isinstance(error, MmxError | KeyboardInterrupt) and not run.checkpoint("last").exists():
            run.discard()
        else:
            run.update(status="interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
            if run.checkpoint("best").exists():
                log.info(f"Stopped. The best checkpoint so far is {shown(run.checkpoint('best'))}")
        raise
    run.update(status="finished")
    return Result(
        "val",
        len(dataset.splits["val"]),
        scores,
        dataset.source,
        dataset.simulated,
        selecting_images=len(dataset.splits["val"]),
        remarks=card["data"]["remarks"] + prepared.notes,
        run=run.folder,
        checkpoint=run.checkpoint("best"),
    )


def _category_ids(dataset: Dataset) -> list[int] | None:
    """Each class's id in a COCO file, which results for that data have to use."""
    ids = {name: key for numbering in dataset.numbering.values() for key, name in numbering.items()}
    known = dataset.format == "coco" and all(ids.get(name, "").isdecimal() for name in dataset.classes)
    return [int(ids[name]) for name in dataset.classes] if known else None


def _describe(dataset: Dataset, stored: Settings, prepared: Preparation) -> dict[str, Any]:
    """What both the manifest and each checkpoint say of the run."""
    trained = Counter(label for sample in dataset.splits["train"] for label in set(sample.labels))
    scarce = [f"{name} ({trained[i]})" for i, name in enumerate(dataset.classes) if trained[i] < FEW_IN_CLASS]
    return {
        "id": uuid.uuid4().hex,
        "task": dataset.task,
        "classes": dataset.classes,
        "category_ids": _category_ids(dataset),
        "data": {
            "source": dataset.source,
            "format": dataset.format,
            "simulated": dataset.simulated,
            "fingerprint": data_fingerprint(dataset),
            "images": {name: len(samples) for name, samples in dataset.splits.items()},
            "val_carved": prepared.carved,
            "leaks_left_out": len(prepared.left_out),
            "remarks": [f"Too few training images to learn from: {some(scarce)}."] * bool(scarce)
            + dataset.remarks("train"),
        },
        "plugins": record_plugins({dataset.format, *names_in(stored)}),
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}},
    }
