"""`mmx.test`: scores a trained model on a split."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmx.corrupting import Corrupting
from mmx.errors import MmxError
from mmx.explaining import centre_shares, heat_maps, surest_first
from mmx.files import PathLike
from mmx.held_out import choose_held_out
from mmx.metrics.detection import check_metric
from mmx.metrics.rejection import score_rejection
from mmx.model_loading import load
from mmx.parallel import on_main, require_alike, working_together
from mmx.results import Result, Scores
from mmx.scoring import box_notes, postprocessed, score_boxes, score_labels


def test(
    model: PathLike | None = None,
    *,
    config: PathLike | None = None,
    data: PathLike | None = None,
    data_format: str | None = None,
    split: str | None = None,
    keep_leaks: bool = False,
    metric: str | None = None,
    conf: float | None = None,
    postprocess: str | None = None,
    show: bool = False,
    show_dir: PathLike | None = None,
    explain: bool = False,
    corrupt: str | None = None,
    levels: str | Sequence[float] | None = None,
    seed: int = 0,
    device: str | None = None,
    devices: int | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> Result:
    """Score a run folder, a checkpoint or an export, by default the latest run on its own data.

    Copies of training images are left out, unless `keep_leaks` is set or the training split is asked for.
    `show` writes the report with drawn images; `show_dir` draws every image into that folder. A detector is scored
    by the `metric` and at the thresholds of its validation, unless `metric` or `conf` is given. Its boxes are raw,
    unless `postprocess` names post-processors. `explain` writes the report with a classifier's heat maps, and
    `corrupt` with the scores at each of a corruption's `levels`.
    """
    with working_together(devices, "mmx:test", dict(locals())):
        if (levels is not None and not corrupt) or (corrupt and postprocess):
            raise MmxError(
                "--corrupt scores raw answers, without --postprocess." if corrupt else "--levels needs --corrupt."
            )
        corrupting = Corrupting.of(corrupt, levels, seed) if corrupt else None
        loaded = load(model, config=config, device=device, postprocess=postprocess, cfg_options=cfg_options)
        thresholds, request = (
            loaded.thresholds(conf),
            loaded.request(None, conf, postprocess, explain=explain) if postprocess or explain else None,
        )
        loaded.refuse_for_classifier(metric=metric)
        rule = metric or loaded.rule
        check_metric(rule)
        rejector, rejection = loaded.rejector(), None
        data = loaded.settings["data"]["path"] if data is None and "data.path" in (cfg_options or {}) else data
        held = choose_held_out(loaded, data, data_format, split, keep_leaks)
        dataset, samples, remarks = held.dataset, held.samples, held.remarks

        require_alike(
            (loaded.card["id"], [sample.digest for sample in samples + held.unknown]), "another model or data"
        )
        paths = [sample.path for sample in samples]
        scores: Scores
        if loaded.task == "detection":
            found = loaded.detections(paths)
            if request and request.steps:
                found, thresholds = (
                    postprocessed(found, samples, loaded.classes, request.steps, request.thresholds),
                    request.thresholds,
                )
            scores, folders = score_boxes(samples, found, loaded.classes, rule, thresholds)
            remarks += box_notes(samples, scores, thresholds is not None)
        else:
            raw = list(loaded.answers(paths + [sample.path for sample in held.unknown]))
            probabilities = np.array([answer.output for answer in raw[: len(samples)]])
            if rejector:
                known, unknown = np.split(np.array([answer.familiarity for answer in raw]), [len(samples)])
                right = probabilities.argmax(axis=1) == [sample.label for sample in samples]
                names = [dataset.classes[sample.label] for sample in held.unknown]
                rejection = score_rejection(rejector, known, right, unknown, names)
            scores, folders = score_labels(samples, probabilities.argmax(axis=1), loaded.classes)
        result = Result(
            held.split,
            len(samples),
            scores,
            dataset.source,
            dataset.simulated,
            selecting_images=held.selecting,
            remarks=remarks,
            by_folder=folders,
            seen_left_out=held.seen,
            rejection=rejection,
            sweep=corrupting.sweep(loaded, samples, rule, thresholds) if corrupting else None,
            run=loaded.run.folder if loaded.run else None,
            checkpoint=loaded.path.absolute(),
        )
        if show or show_dir or explain or corrupt:
            from mmx.report.classifier_page import write_classifier_report
            from mmx.report.detector_page import write_detector_report
            from mmx.report.writing import place_report

            options = config, cfg_options or None, keep_leaks or None, metric, conf, postprocess
            variant = repr(options) if any(option is not None for option in options) else ""
            variant += repr((levels, seed)) if levels is not None or seed else ""
            place_report(result, loaded, dataset, Path(show_dir) if show_dir else None, variant)
            if loaded.task == "detection":
                on_main(lambda: write_detector_report(result, loaded, samples, bool(show_dir)))
            else:
                answers = surest_first(samples, probabilities, loaded.classes)
                heat = heat_maps(loaded, answers, every=bool(show_dir)) if explain else {}
                result.centre_shares = centre_shares(answers, heat, loaded.classes) if explain else []
                on_main(lambda: write_classifier_report(result, loaded, answers, heat, bool(show_dir)))
        return result
