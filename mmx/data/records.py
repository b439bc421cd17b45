"""A data set as plain records, whichever format it came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from mmx.errors import MmxError
from mmx.files import shown
from mmx.messages import count, log


@dataclass(slots=True)
class Sample:
    """One image. `name` is its path within the data set, and `label` indexes `Dataset.classes`."""

    path: str
    name: str
    label: int = -1
    # A hash of the file's content, set once the image has been inspected.
    digest: str = ""


@dataclass(frozen=True)
class Problem:
    """Something wrong with a file. A fatal problem stops any command that needs its split."""

    kind: str
    file: str
    message: str
    fatal: bool = False
    split: str | None = None

    def __str__(self) -> str:
        return f"{shown(self.file)}: {self.message}"


@dataclass
class Dataset:
    """`splits` maps "train", "val" and "test" to samples. Data with no splits of its own is all "train"."""

    classes: list[str]
    splits: dict[str, list[Sample]]
    problems: list[Problem] = field(default_factory=list)
    # Set by the host.
    source: str = ""
    root: Path = Path()
    format: str = ""
    simulated: bool = False

    def refuse_writing(self, path: Path, fix: str) -> None:
        if path.resolve().is_relative_to(self.root.resolve()):
            raise MmxError(f"{shown(path)} lies inside the data set {shown(self.root)}, where mmx never writes. {fix}")


def report_problems(problems: Iterable[Problem]) -> None:
    """Raise the first fatal problem. Otherwise warn of the first of each kind."""
    by_kind: dict[tuple[bool, str], list[Problem]] = {}
    for problem in sorted(problems, key=lambda problem: not problem.fatal):
        by_kind.setdefault((problem.fatal, problem.kind), []).append(problem)
    for first, *others in by_kind.values():
        text = str(first) + (f" ({count(len(others), 'more file')} like this)" if others else "")
        if first.fatal:
            raise MmxError(text)
        log.warning(text)
