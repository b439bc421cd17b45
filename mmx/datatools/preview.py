"""`mmx.preview_data`: a sheet of the network's inputs, made by the very loader that training uses."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from mmx.config.sections import section
from mmx.data import Dataset, split_named
from mmx.preprocess import Preprocess, denormalise
from mmx.report.pictures import contact_sheet, draw_boxes
from mmx.runs.folder import WORK_DIRS
from mmx.training.planning import Plan
from mmx.utils.errors import MmxError
from mmx.utils.files import PathLike, as_plain_data, free_name, refuse_overwriting, replacing, shown

if TYPE_CHECKING:
    from mmx.engine.previews import Seen

MOST_PICTURES = 400
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_SHEET_WIDTH = 1344


@dataclass(frozen=True)
class Preview:
    sheet: Path
    split: str
    images: int
    simulated: bool

    to_json = as_plain_data


def preview_data(
    config: PathLike,
    *,
    data: PathLike | None = None,
    data_format: str | None = None,
    split: str = "train",
    count: int = 24,
    epochs: int | None = None,
    imgsz: int | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> Preview:
    """Draw `count` inputs with their labels into the new file `out`. The rows go from a run's start to its end."""
    if (name := split_named(split)) not in ("train", "val"):
        raise MmxError(f"--split must be train or val, not '{split}'. Testing and prediction see what val sees.")
    if not 1 <= count <= MOST_PICTURES:
        raise MmxError(f"--count must lie between 1 and {MOST_PICTURES}, not {count}.")
    plan = Plan.of(config, {"cfg_options": cfg_options, "epochs": epochs, "imgsz": imgsz, "seed": seed})
    path = _place(out, plan.config.stem)
    dataset = plan.open_data(data, data_format)
    dataset.refuse_writing(path, "Give an --out outside it.")
    plan.fit_to(dataset)
    dataset = plan.in_windows(dataset)

    from mmx.engine.previews import inputs_seen

    # Boxes need larger pictures.
    across = 4 if any(sample.boxes for _, sample in dataset.samples()) else 6
    side, columns = _SHEET_WIDTH // across, min(across, count)
    spec = section(plan.settings, "preprocess", Preprocess)
    tiles = [_tile(seen, spec, side, dataset) for seen in inputs_seen(plan.settings, dataset, name, count, columns)]
    with replacing(path) as scratch:
        contact_sheet(tiles, side, columns).save(scratch, _FORMATS[path.suffix.lower()], quality=92)
    return Preview(path, name, len(tiles), dataset.simulated)


def _place(out: PathLike | None, name: str) -> Path:
    if out is None:
        return free_name(WORK_DIRS / "previews" / name, ".png").absolute()
    path = Path(out).expanduser().absolute()
    if path.suffix.lower() not in _FORMATS:
        raise MmxError(f"--out must be a .png or .jpg file, not {shown(path)}.")
    refuse_overwriting([path])
    return path


def _tile(seen: "Seen", spec: Preprocess, side: int, dataset: Dataset) -> tuple[Image.Image, str]:
    values = denormalise(seen.image, spec)
    pixels = (values if values.shape[2] == 3 else values[..., 0]).clip(0, 1) * 255
    height, width = pixels.shape[:2]
    # Inputs that are smaller than the full size look smaller.
    factor = side / max(height, width, spec.size)
    picture = Image.fromarray(pixels.round().astype(np.uint8)).convert("RGB")
    picture = picture.resize((max(round(width * factor), 1), max(round(height * factor), 1)))
    draw_boxes(picture, seen.boxes, factor, dataset.classes)
    names = [dataset.classes[label] + f" {share:.0%}" * (share < 1) for label, share in seen.shares.items()]
    words = [" + ".join(names), *["simulated"] * dataset.simulated, f"{width} x {height}"]
    return picture, ", ".join(filter(None, words))
