"""Runs the teacher over a run's images, once."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from time import monotonic

import numpy as np

from mmx.api import (
    Dataset,
    DataSettings,
    Frame,
    LoadedModel,
    MmxError,
    Request,
    Sample,
    Settings,
    Task,
    choose_device,
    count,
    image_side,
    in_turns,
    infer,
    load,
    load_fingerprints,
    log,
    progress,
    raise_unreadable,
    section,
    shown,
    some,
    task_named,
    task_of,
)
from mmx_teacher.classes import align, named_classes
from mmx_teacher.features import FeatureTap
from mmx_teacher.outputs import Header, Output, Outputs, find
from mmx_teacher.settings import SECTION, TeacherSettings
from mmx_teacher.targets import BY_TASK, Targets
from mmx_teacher.unlabelled import find_folder, new_images, survey

# So many images get the teacher's outputs however short the time, so that there is something to split and train on.
_LEAST_IMAGES = 16
# A pretrained teacher's class is taught if it is in this share of the images that the commonest is in.
_LEAST_SHARE = 0.03
_LEAST_SIDE = 416


def run_teacher(settings: Settings, dataset: Dataset | None, device: str | None, seconds: float) -> str:
    """Returns the name of its stored outputs. Without a `dataset`, there are only the unlabelled images."""
    began, options = monotonic(), section(settings, SECTION, TeacherSettings)
    data, task = section(settings, "data", DataSettings), task_of(settings)
    folder = find_folder(options.unlabelled) if options.unlabelled else None
    teacher = _open(options, dataset, task, device)
    classes, taught = named_classes(teacher.classes, options)
    thresholds = _thresholds(teacher, options.conf)
    ours = dataset.classes if dataset else taught
    targets = BY_TASK[task.name](align(classes, ours, data.class_changes if dataset else {}), ours, thresholds)
    _check_classes(targets, classes, folder is not None)

    found = survey(folder, dataset, load_fingerprints(teacher.run))
    if broken := found.unreadable:
        log.warning(f"Skipped {count(len(broken), 'unlabelled file')} that can't be read, such as {broken[0]}")
    unlabelled, remarks = new_images(found, dataset, bool(data.keep_leaks)) if dataset else (found.images, [])
    labelled = sorted(dataset.splits["train"], key=lambda sample: sample.digest) if dataset else []
    trained_on = set(teacher.metadata.digests.seen)
    seen = sorted(digest for digest in found.fingerprints if trained_on & found.duplicates.of(digest))
    facts = _describe(teacher, str(options.model))
    teacher = _at_size(teacher, options.imgsz, [*unlabelled, *labelled], seconds < math.inf)
    tap = FeatureTap(teacher, options.memory_mb / (len(labelled) + len(unlabelled)), options.feature_weight > 0)
    if targets.without_features and not (tap.is_open or unlabelled):
        log.warning(
            f"This teacher gives no features, so {targets.without_features}. Name a run in place of an export, or add "
            "--unlabelled images."
        )

    listed = [(sample.digest, sample.name) for sample in unlabelled], [sample.digest for sample in labelled]
    question = facts, classes, taught, thresholds, seen, str(folder), listed, remarks, options.memory_mb, tap.is_open
    asked = question, teacher.preprocess.size, bool(options.classes)
    complete, cut = _hashed(asked), _hashed((asked, settings["train_cfg"].get("time"), options.share))
    if name := find(complete) or find(cut):
        log.info(f"The outputs of the teacher {facts['name']} are in the cache")
        return name
    # In turns, so that a short time leaves some of both.
    images = in_turns([unlabelled, labelled])
    outputs = _infer(teacher, images, targets, tap, options.share * (seconds - (monotonic() - began)))
    if is_cut := len(outputs) < len({sample.digest for sample in images}):
        remarks.append(f"The teacher got to {len(outputs):,} of {count(len(images), 'image')} in its share of --time.")
    names = {own.digest: (own.name, *own.size) for own in unlabelled if own.digest in outputs and own.size}
    if not (dataset or trained_on or options.classes or teacher.prompted):
        taught = _common_classes(targets, [(own, outputs[own.digest]) for own in unlabelled if own.digest in outputs])
    place = str(folder) if folder else None
    header = Header(facts, task.name, classes, taught, thresholds, seen if trained_on else None, place, names, remarks)
    return Outputs(header, outputs).save(cut if is_cut else complete)


def _hashed(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _open(options: TeacherSettings, dataset: Dataset | None, task: Task, device: str | None) -> LoadedModel:
    try:
        teacher = load(options.model, device="cpu")
        # An export takes no device.
        if teacher.runtime.network is not None and choose_device(device).type != "cpu":
            teacher = load(options.model, device=device)
        if options.prompt and not teacher.prompted:
            raise MmxError(
                f"{options.model} has fixed classes, so it takes no --prompt. Choose among them as in --cfg-options "
                "teacher.classes=[car,bus]."
            )
        teacher = teacher.with_prompt(options.prompt, lambda: dataset.classes if dataset else ())
    except MmxError as error:
        raise MmxError(f"--teacher: {error}") from None
    if teacher.task != task.name:
        raise MmxError(
            f"The teacher {shown(teacher.path)} is a {task_named(teacher.task).model_noun}, and the config is for a "
            f"{task.model_noun}. Name a teacher for the same task."
        )
    if teacher.settings.get("amp") is True and teacher.runtime.network is not None:
        from mmx_teacher.precision import run_backbone_in_bfloat16

        run_backbone_in_bfloat16(teacher.runtime.network)
    return task.for_labelling(teacher)


def _at_size(teacher: LoadedModel, size: int | None, images: Sequence[Sample], is_timed: bool) -> LoadedModel:
    """With --time, a pretrained teacher that takes any size gets to more images by not enlarging them."""
    spec = teacher.preprocess
    if size is None and is_timed and spec.stride and not (spec.crop or teacher.metadata.digests.seen):
        size = min(spec.size, max(round(image_side(images)), _LEAST_SIDE))
    return teacher if size is None else replace(teacher, preprocess=spec.at_size(size))


def _common_classes(targets: Targets, outputs: Sequence[tuple[Sample, Output]]) -> list[str]:
    """A pretrained teacher knows many that the images hardly show."""
    labelled = (targets.labelled(sample, output.value) for sample, output in outputs)
    counts = Counter(label for sample in labelled if sample for label in set(sample.labels) if label >= 0)
    least = _LEAST_SHARE * max(counts.values(), default=0)
    common = [name for label, name in enumerate(targets.classes) if counts[label] >= least]
    log.info(f"Teaching the classes that these images show: {some(common, 12)}. teacher.classes names others.")
    return common


def _describe(teacher: LoadedModel, reference: str) -> dict[str, str]:
    """A model that is known by a name keeps it."""
    on_disk = Path(reference).expanduser().exists()
    facts = {
        "name": teacher.name if on_disk else reference,
        "model": str(teacher.path.absolute()) if on_disk else reference,
        "id": teacher.metadata.id,
    }
    if teacher.path.is_file():
        facts["sha256"] = hashlib.sha256(teacher.path.read_bytes()).hexdigest()
    return facts


def _thresholds(teacher: LoadedModel, conf: float | None) -> list[float]:
    task = task_named(teacher.task)
    if "conf" not in task.options:
        if conf is not None:
            raise MmxError(f"teacher.conf is for boxes, and this is a {task.model_noun}. Remove it.")
        return []
    own = teacher.thresholds(conf)
    return [task.usual_threshold] * len(teacher.classes) if own is None else own.tolist()


def _check_classes(targets: Targets, theirs: Sequence[str], with_unlabelled: bool) -> None:
    untaught = [targets.classes[label] for label in targets.untaught]
    if len(untaught) == len(targets.classes):
        raise MmxError(
            f"The teacher knows {some(theirs)}, and the data has {some(untaught)}. If any are the same, say so as in "
            f"--cfg-options teacher.rename.{theirs[0]}={untaught[0]}."
        )
    if with_unlabelled:
        targets.check_unlabelled()
    if untaught:
        log.warning(f"The teacher doesn't know {some(untaught)}, which only the labels teach. See teacher.rename.")


def _infer(
    teacher: LoadedModel, images: Sequence[Sample], targets: Targets, tap: FeatureTap, seconds: float
) -> dict[str, Output]:
    began, values = monotonic(), {}
    request = Request(targets.least_scores)
    # The tap holds the features of one image at a time.
    outputs = raise_unreadable(infer(teacher, (Frame(sample.path, "") for sample in images), not tap.is_open, request))
    with progress("Running the teacher") as advance, closing(outputs):  # type: ignore[type-var]
        for done, (sample, output) in enumerate(zip(images, outputs, strict=True), 1):
            values[sample.digest] = targets.stored(output.value, teacher)
            tap.take(sample.digest, output.placement)
            if (spent := (monotonic() - began) / max(seconds, 1e-9)) >= 1 and done >= _LEAST_IMAGES:
                break
            advance(min(max(done / len(images), spent), 1), "")
    features = tap.finish()
    log.info(f"Ran the teacher on {count(len(values), 'image')} in {math.ceil(monotonic() - began)} s")
    nothing = np.empty((0, 0), np.float16), np.empty((0, 4), np.float32)
    return {digest: Output(value, *features.get(digest, nothing)) for digest, value in values.items()}
