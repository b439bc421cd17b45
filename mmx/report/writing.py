"""What the reports on classifiers and detectors share: where they go, their drawn images and their heading."""

import hashlib
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from mmx.data import Dataset, Sample
from mmx.files import replacing
from mmx.machine import map_ahead
from mmx.messages import progress
from mmx.model import Model
from mmx.report.charts import curve_url, sweep_url
from mmx.report.pages import write_page
from mmx.results import Result

MAX_MATRIX_CLASSES = 120


def place_report(result: Result, model: Model, dataset: Dataset, show_dir: Path | None, variant: str) -> None:
    """Note in `result` where the page and the drawn images go: beside the checkpoint, or into `show_dir`.

    `variant` is any text that stands for unusual options.
    """
    folder = (show_dir or model.path.parent).absolute()
    dataset.refuse_writing(folder, "Give a --show-dir outside it.")
    suffix = _suffix(result, model, dataset, in_run=not show_dir and model.run is not None)
    suffix += f"-{_short_hash(variant)}" if variant else ""
    result.report, result.drawn = folder / f"report{suffix}.html", folder / f"drawn{suffix}"


def write_drawn(result: Result, number: int, draw: Callable[[int], tuple[Image.Image, Sample, bool]]) -> None:
    """`draw` gives the picture of each rank, its sample, and whether the model was right."""
    assert result.drawn is not None
    with replacing(result.drawn) as scratch, progress("Drawing") as advance:

        def save(rank: int) -> None:
            picture, sample, right = draw(rank)
            name = re.sub(r"[^\w.-]+", "_", "_".join(sample.name.split("/")[-2:]))[-60:]
            path = scratch / ("right" if right else "wrong") / f"{rank + 1:05}_{name}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            picture.save(path, quality=90)

        for done, _ in enumerate(map_ahead(save, range(number))):
            advance(done / number, "")
        if result.drawn.exists():
            shutil.rmtree(result.drawn)


def write_result_page(
    template: str, result: Result, model: Model, losses: Mapping[str, str], scores: Mapping[str, str], **values: Any
) -> None:
    """`losses` and `scores` give the legend for each column of the run's history that is to be drawn."""
    assert result.report is not None
    history = model.run.history if model.run else []
    epoch = model.card.get("validation", {}).get("epoch")
    write_page(
        result.report,
        template,
        result=result,
        title=model.run.name if model.run else model.path.name,
        data=Path(result.data).name,
        checkpoint=model.path.name,
        epoch=epoch,
        classes=model.classes,
        matrix=result.scores.confusion.tolist() if len(model.classes) <= MAX_MATRIX_CLASSES else None,
        curves=history
        and {"Loss": curve_url(history, losses, epoch), "Validation scores": curve_url(history, scores, epoch, True)},
        sweep=result.sweep and sweep_url(result.sweep, result.scores.headline[:2]),
        **values,
    )


def _suffix(result: Result, model: Model, dataset: Dataset, in_run: bool) -> str:
    """Tells reports apart, so that one replaces only an earlier report of the same model on the same split."""
    own_data = dataset.source == model.card["data"]["source"]
    usual_split = "test" if "test" in dataset.splits else "val"
    parts = [
        model.path.stem if model.path.stem != "best" and "export" not in model.card else "",
        "" if in_run else model.card["id"][:6],
        "" if own_data else f"{dataset.folders[0].name}-{_short_hash(dataset.source)}",
        "" if own_data and result.split == usual_split else result.split,
        re.sub(r"\W", "_", result.sweep.corruption) if result.sweep else "",
        "explained" if result.centre_shares else "",
    ]
    return "".join(f"-{part}" for part in parts if part)


def _short_hash(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:4]
