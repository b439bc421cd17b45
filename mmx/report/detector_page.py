"""Writes a detector's report and drawn images."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from mmx.data import Sample
from mmx.messages import count
from mmx.metrics.detection import DetectionScores, Outcomes
from mmx.model import Model
from mmx.preprocess import input_box_sizes
from mmx.report.charts import figure_url, lines_url
from mmx.report.pictures import RIGHT, WRONG, captioned, data_url, draw_tag, shortened, viewable
from mmx.report.writing import write_drawn, write_result_page
from mmx.results import Result

WORST_SHOWN = 12
WORST_DRAWN = 200
RIGHT_DRAWN = 20
CLASSES_IN_A_CHART, MOST_CHARTED = 10, 80
COLOURS = {"found": "#00e676", "missed": "#ffea00", "false": "#ff5252"}
# More tags than this would hide the picture.
_MOST_TAGS = 12
_GAP = 6


def write_detector_report(result: Result, model: Model, samples: Sequence[Sample], draw_all: bool) -> None:
    assert isinstance(result.scores, DetectionScores)
    outcomes = result.scores.outcomes
    misses = np.bincount(outcomes.truths.image[outcomes.missed], minlength=len(samples))
    alarms = np.bincount(outcomes.detections.image[outcomes.kept & ~outcomes.hit], minlength=len(samples))
    order = np.argsort(-(misses + alarms), kind="stable").tolist()
    flawed = np.count_nonzero(misses + alarms)
    worst, flawless = order[:flawed], order[flawed:]
    drawn = order if draw_all else worst[:WORST_DRAWN] + flawless[:RIGHT_DRAWN]

    def mistakes(index: int) -> str:
        return f"{misses[index]:,} missed, {count(alarms[index], 'false alarm')}"

    def picture(index: int, side: int) -> Image.Image:
        return _side_by_side(viewable(samples[index].path, side), samples[index], index, outcomes, model.classes)

    def draw(rank: int) -> tuple[Image.Image, Sample, bool]:
        index = drawn[rank]
        right = not (misses[index] or alarms[index])
        lines = [f"Labels on the left, the model's boxes on the right: {mistakes(index)}"]
        lines += ["simulated data"] if result.simulated else []
        return captioned(picture(index, 640), lines, RIGHT if right else WRONG), samples[index], right

    write_drawn(result, len(drawn), draw)
    labelled = [label for label, row in enumerate(result.scores.per_class) if row.boxes]
    charted = sorted(sorted(labelled, key=lambda label: -np.sum(outcomes.truths.label == label))[:MOST_CHARTED])
    sections = model.runtime.report_sections(input_box_sizes(samples, model.preprocess))
    write_result_page(
        "detection.html",
        result,
        model,
        losses={"train_loss": "training"},
        scores={"map": "mAP", "map50": "mAP50"},
        flawed=flawed,
        colours=COLOURS,
        pictures=[(samples[index], mistakes(index), data_url(picture(index, 400))) for index in worst[:WORST_SHOWN]],
        threshold_curves=[
            _threshold_curves(result.scores, charted[start : start + CLASSES_IN_A_CHART])
            for start in range(0, len(charted), CLASSES_IN_A_CHART)
        ],
        uncharted=len(labelled) - len(charted),
        sections=[(title, text, figure_url(figure)) for title, text, figure in sections],
    )


def _side_by_side(
    image: Image.Image, sample: Sample, index: int, outcomes: Outcomes, classes: list[str]
) -> Image.Image:
    assert sample.size is not None
    scale = image.width / sample.size[0]
    ours = outcomes.truths.image == index
    truths = outcomes.truths[ours]
    labels = [
        (corners * scale, classes[label], "missed" if missed else "found", crowd)
        for corners, label, missed, crowd in zip(
            truths.corners, truths.label, outcomes.missed[ours], truths.crowd, strict=True
        )
    ]
    ours = (outcomes.detections.image == index) & outcomes.kept
    found = outcomes.detections[ours]
    answers = [
        (corners * scale, f"{shortened(classes[label], 120)} {score:.2f}", "found" if hit else "false", False)
        for corners, label, score, hit in zip(found.corners, found.label, found.score, outcomes.hit[ours], strict=True)
    ]
    canvas = Image.new("RGB", (2 * image.width + _GAP, image.height), "white")
    canvas.paste(_with_boxes(image, labels), (0, 0))
    canvas.paste(_with_boxes(image, answers), (image.width + _GAP, 0))
    return canvas


def _with_boxes(image: Image.Image, boxes: list[tuple[np.ndarray, str, str, bool]]) -> Image.Image:
    """A box is (corners, tag, outcome, whether it is a crowd region). Mistakes lie on top, and get tags first."""
    image = image.copy()
    boxes = sorted(boxes, key=lambda box: box[2] != "found")
    for corners, _, outcome, thin in boxes:
        ImageDraw.Draw(image).rectangle(corners.tolist(), None, COLOURS[outcome], 1 if thin else 2)
    tagged = boxes if len(boxes) <= _MOST_TAGS else [box for box in boxes if box[2] != "found"][:_MOST_TAGS]
    for (left, top, *_), tag, outcome, _ in tagged:
        draw_tag(image, left, top, tag, COLOURS[outcome])
    return image


def threshold_curve(scores: DetectionScores, label: int, thresholds: np.ndarray) -> tuple[np.ndarray, ...]:
    """A class's precision, recall and F1 at each threshold. Precision is NaN where no box is that sure."""
    outcomes, total = scores.outcomes, scores.per_class[label].boxes
    ours = outcomes.counted & (outcomes.detections.label == label)
    answers, hits = (
        rows.sum() - np.searchsorted(np.sort(outcomes.detections.score[rows]), thresholds)
        for rows in (ours, ours & outcomes.hit)
    )
    return hits / np.where(answers, answers, np.nan), hits / total, 2 * hits / (answers + total)


def _threshold_curves(scores: DetectionScores, labels: list[int]) -> dict[str, str]:
    by_recall, by_threshold = [], []
    for label in labels:
        name, chosen = shortened(scores.per_class[label].name, 170), scores.thresholds[label]
        thresholds = np.union1d(np.linspace(0, 1, 401), [chosen])
        precision, recall, f1 = threshold_curve(scores, label, thresholds)
        mark = int(np.searchsorted(thresholds, chosen))
        by_recall.append((name, recall, precision, mark))
        by_threshold.append((name, thresholds, f1, mark))
    return {
        "Precision by recall": lines_url(by_recall, "recall", "precision"),
        "F1 by threshold": lines_url(by_threshold, "threshold", "F1"),
    }
