"""What every suite works with: the data, a folder for results that took long, and the ways to compare two sides."""

import hashlib
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import mmx
from bench import machine
from bench.environments import Peers
from bench.machine import Measured
from mmx.runs.folder import Run
from mmx.utils.files import read_json, write_json

SIZE = 320
# Below this, a run is mostly its start.
_SHORTEST_SECONDS = 20


class Attempt(NamedTuple):
    seconds: float
    score: float
    run: str


@dataclass
class Setting:
    """`length` scales every training's time, for trying the benchmark out. `sets` chooses among a suite's."""

    data: Path
    work: Path
    rounds: int
    length: float
    sets: Sequence[str] = ()
    # An Ultralytics detector for `same-weights`, in place of one that it trains.
    yolo: Path | None = None
    # How many the last measurement in turns took.
    turns: int = 0
    # Reads the rows that the page has for the suite at hand, by their labels.
    shown: Callable[[], Mapping[str, Sequence[str]]] = dict

    def chose(self, data: str) -> bool:
        return not self.sets or data in self.sets

    @cached_property
    def peers(self) -> Peers:
        return Peers(self.work / "peers")

    @cached_property
    def _temporary(self) -> tempfile.TemporaryDirectory:
        return tempfile.TemporaryDirectory(dir=self.work)

    @cached_property
    def source(self) -> str:
        """Names this state of mmx's code, for results that depend on it."""
        root = Path(__file__).parents[2]
        files = sorted(file for part in ("mmx", "plugins", "configs") for file in (root / part).rglob("*.py"))
        return "mmx-" + hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]

    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._temporary.name))

    def once(self, name: str, make: Callable[[Path], Any]) -> Any:
        """What `make` returns for a new folder. It is kept, so a stopped benchmark goes on where it was."""
        home = self.work / f"{machine.processor()}, length {self.length:g}".replace(" ", "_") / name
        if not (result := home / "result.json").exists():
            print(f"Measuring {name}", flush=True)
            home.mkdir(parents=True, exist_ok=True)
            write_json(result, {"result": make(Path(tempfile.mkdtemp(dir=home))), "processor": machine.processor()})
        return read_json(result)["result"]

    def copy(self, name: str, format: str) -> Path:
        """A data set as a peer needs it, and may write into."""
        if not (copy := self.work / "data" / f"{name}-{format}").exists():
            mmx.convert_data(self.data / name, copy, format=format)
        return copy

    def in_turns(self, sides: Mapping[Any, Callable[[], Measured]]) -> dict[Any, list[Measured]]:
        """So that a machine's changing speed falls on all."""
        self.turns = self.rounds
        rounds = [{name: side() for name, side in sides.items()} for _ in range(self.rounds)]
        return {name: [each[name] for each in rounds] for name in sides}

    def attempt(self, config: str, data: str, seconds: float, metric: str, on_test: bool = False) -> Attempt:
        """The whole command's time. The score is the last validation's, which chose nothing, or the test split's."""

        def train(folder: Path) -> Attempt:
            options = "--data", self.data / data, "--time", f"{seconds}s", "--work-dir", folder, *precision()
            # A detector gets its peer's size.
            options += ("--imgsz", SIZE) * (metric == "map")
            done = machine.mmx("train", config, *options)
            tested = on_test and machine.metrics("test", folder)
            return Attempt(done.seconds, (tested or Run(folder).history[-1])[metric], str(folder))

        return Attempt(*self.once(f"{self.source}/{config}-{data}-{seconds:.0f}s", train))


def precision() -> list[str]:
    return ["--amp"] * machine.has_bfloat16()


def median(runs: Sequence[Measured], key: str) -> float:
    """Of a figure of the process, or of its answer."""
    return statistics.median(getattr(run, key) if hasattr(run, key) else run.answer[key] for run in runs)


def search_time(attempt: Callable[[float], Attempt], goal: float, first: float, most: float) -> list[Attempt]:
    """Halves the time while a run reaches `goal`, or else lengthens it until one does. Gives all, shortest first.

    Each length is a run of its own, since `--time` fits the whole schedule into it.
    """
    attempts, seconds = [attempt(first)], first
    reached = attempts[0].score >= goal
    while (attempts[-1].score >= goal) == reached:
        seconds *= 0.5 if reached else 2**0.5
        if seconds < _SHORTEST_SECONDS if reached else seconds > most:
            break
        attempts.append(attempt(seconds))
    return sorted(attempts)


def speed_up(attempts: Sequence[Attempt], goal: float, peer_seconds: float) -> float | None:
    """By the shortest run that reached the goal."""
    return next((peer_seconds / each.seconds for each in attempts if each.score >= goal), None)
