"""Accuracy for each millisecond: mmx's recipes and sizes beside Ultralytics, after equal training time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bench.machine import Measured, metrics
from bench.minutes import SETS, SHORT, Measurements
from bench.prediction import PEER_INT8, our_export, our_side, peer_side
from bench.setting import SIZE, Setting, median
from bench.tables import Table

# Of the input size that mmx picks for a set.
SHARE = 0.7
_STRIDE, _EXPORT = 32, "OpenVINO INT8"


class Point(NamedTuple):
    name: str
    size: int
    score: float
    milliseconds: float


def at_the_peers_score(ours: list[Point], theirs: list[Point]) -> str:
    """For the peer's best model, mmx's quickest that scores no less."""
    peer = max(theirs, key=lambda point: point.score)
    if not (level := [point for point in ours if point.score >= peer.score]):
        return f"None reaches the peer's {peer.score:.3f}."
    best = min(level, key=lambda point: point.milliseconds)
    share = best.milliseconds / peer.milliseconds
    return f"At the peer's {peer.score:.3f} or above, {best.name} at {best.size} pixels takes {share:.2f} of its time."


def _trainings(measured: Measurements, data: str, smaller: int) -> list[tuple[str, Any]]:
    """A teacher's time counts towards its student's."""
    teacher = measured.ours("detect_accurate", data, SHORT / 2)
    return [
        ("`detect_accurate.py`", measured.ours("detect_accurate", data, SHORT)),
        *(("`detect.py`", measured.ours("detect", data, SHORT, size=size)) for size in (None, smaller)),
        ("`detect.py` with a teacher", measured.ours("detect", data, SHORT / 2, teacher)),
    ]


def _score(export: str, folder: Path) -> float:
    return metrics("test", export, "--split", "test")["map"]


def _table(setting: Setting, data: str) -> Table:
    measured, photos = Measurements(setting), setting.copy(data, "yolo") / "images/val"
    first = measured.ours("detect", data, SHORT)
    smaller = max(round(first["size"] * SHARE / _STRIDE), 2) * _STRIDE
    scores: dict[tuple[str, int], float] = {}
    sides: dict[Any, Callable[[], Measured]] = {}
    for name, run in _trainings(measured, data, smaller):
        label = Path(run["run"]).parents[1].name
        export = our_export(setting, label, run["run"], _EXPORT, data=None)
        scores[name, run["size"]] = setting.once(f"{setting.source}/score-{label}", partial(_score, export))
        sides[name, run["size"], _EXPORT] = our_side(export, photos)
    peer = "Ultralytics YOLOv5n"
    for size in sorted({SIZE, first["size"], smaller}, reverse=True):
        trained = measured.peer_at(data, SHORT, size)
        scores[peer, size] = trained["map"]
        sides |= {(peer, size, kind): peer_side(setting, trained["weights"], kind, data, size) for kind in PEER_INT8}
    times = {key: median(runs, "milliseconds") for key, runs in setting.in_turns(sides).items()}
    points = [Point(*key, score, min(times[own] for own in times if own[:2] == key)) for key, score in scores.items()]
    table = Table(f"On `{data}`", "Pixels", "mAP50-95", "ms an image")
    for point in sorted(points, key=lambda point: point.milliseconds):
        table.add(point.name, str(point.size), f"{point.score:.3f}", f"{point.milliseconds:.1f}")
    table.note = at_the_peers_score(
        [own for own in points if own.name != peer], [own for own in points if own.name == peer]
    )
    return table


def run(setting: Setting) -> list[Table]:
    return [_table(setting, data) for data in SETS if setting.chose(data)]
