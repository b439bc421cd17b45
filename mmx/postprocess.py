"""Post-processors: NumPy callables from one image's boxes to other boxes, chained from the config."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mmx.config.checking import check_keys
from mmx.errors import MmxError, describe, did_you_mean
from mmx.plugins import PostProcessor
from mmx.plugins.declarations import LightComponent
from mmx.plugins.manager import lookup, resolve

NO_POSTPROCESS = "none"


@dataclass(frozen=True)
class Boxes:
    """The boxes of one image of `size` (width, height), or of a video's `frame`.

    `table` has rows of x1, y1, x2, y2 in pixels, the score, and the label's index in `classes`.
    """

    table: np.ndarray
    classes: Sequence[str]
    size: tuple[int, int] | None = None
    frame: int | None = None

    @property
    def corners(self) -> np.ndarray:
        return self.table[:, :4]

    @property
    def scores(self) -> np.ndarray:
        return self.table[:, 4]

    @property
    def labels(self) -> np.ndarray:
        return self.table[:, 5].astype(int)

    def with_rows(self, rows: Any) -> "Boxes":
        return replace(self, table=np.array(rows, float).reshape(-1, 6))

    def above(self, thresholds: np.ndarray) -> "Boxes":
        """`thresholds` has one for each class."""
        return self.with_rows(self.table[self.scores >= thresholds[self.labels]])


def choose_steps(configured: Any, asked: str | Sequence[str] | None) -> list[dict[str, Any]]:
    """`asked` is `--postprocess`: names with commas between. Each keeps the options that the config gives it."""
    steps = [configured] if isinstance(configured, dict) else list(configured or [])
    if not all(isinstance(step, dict) and isinstance(step.get("type"), str) for step in steps):
        raise MmxError("postprocess must be a list, as in postprocess = [dict(type='crosswalk_merge')].")
    if asked is None:
        return steps
    asked = asked if isinstance(asked, str) else ",".join(asked) or NO_POSTPROCESS
    names = [] if asked.lower() == NO_POSTPROCESS else [name.strip() for name in asked.split(",")]
    return [next((step for step in steps if step["type"] == name), {"type": name}) for name in names]


def build_chain(steps: Sequence[dict[str, Any]]) -> Callable[[Boxes], Boxes]:
    """New instances, since one may remember the frames that it has seen."""
    processors = [(step["type"], build_light(PostProcessor, step, "postprocess")) for step in steps]

    def chain(boxes: Boxes) -> Boxes:
        for name, processor in processors:
            boxes = processor(boxes)
            if not isinstance(boxes, Boxes):
                raise MmxError(f"The post-processor '{name}' must return Boxes, as from `boxes.with_rows(...)`.")
        return boxes

    return chain


def build_light(kind: type[LightComponent], config: dict[str, Any], where: str) -> Any:
    """Without MMEngine's registries, which a deployment machine doesn't have."""
    options = {key: value for key, value in config.items() if key != "type"}
    component = resolve(lookup(kind, config["type"]))
    check_keys(options, inspect.signature(component).parameters, f"{where} ({config['type']})")
    try:
        return component(**options)
    except (TypeError, ValueError) as error:
        raise MmxError(f"The {kind.role} '{config['type']}' can't be built: {describe(error)}") from None


def chosen_labels(boxes: Boxes, names: Sequence[str] | None) -> np.ndarray:
    """For a post-processor's `classes` option: which rows have one of `names`. None stands for all."""
    for name in names or ():
        if name not in boxes.classes:
            raise MmxError(f"A post-processor names the class '{name}'.{did_you_mean(name, boxes.classes)}")
    return np.isin(boxes.labels, [boxes.classes.index(name) for name in (boxes.classes if names is None else names)])
