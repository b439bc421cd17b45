"""An extension: a feature that takes part in `train`, `test`, `predict` or `export`, whatever the model."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, TextIO, runtime_checkable

from mmx.data import Dataset, Sample
from mmx.data.labelling import lineage
from mmx.data.records import Size
from mmx.interfaces.evaluation import Analysis, Evaluation
from mmx.interfaces.frames import Clip, Frame
from mmx.interfaces.model import LoadedModel, RawOutput, Request
from mmx.interfaces.prediction import Prediction
from mmx.interfaces.task import Task, task_named
from mmx.plugins import ExtensionType
from mmx.plugins.manager import declared, resolve
from mmx.utils.errors import MmxError
from mmx.utils.nested import Settings
from mmx.weights import Weights

Options = Mapping[str, Any]


@runtime_checkable
class EndsClips(Protocol):
    """Optional, on a step or a post-processor."""

    def end_clip(self) -> Mapping[str, Any] | None:
        """After a clip's last frame. What it returns, such as counts, joins the top level of `predict`'s JSON."""


@runtime_checkable
class LooksAhead(Protocol):
    """Optional, on a step for a clip that is `finished`."""

    def revise(self, results: Iterator[Prediction]) -> Iterator[Prediction]:
        """One for each of the `results`, in order, once all steps are done. It may read on before it gives one.

        They hold no pixels meanwhile.
        """


# Changes each prediction, given what the network made of its frame.
Step = Callable[[Prediction, RawOutput], Prediction]


@dataclass(frozen=True)
class Stage:
    """An extension's part in one `Predictor`, whose threads share it.

    `infer(frames, many, request)` takes the place of plain inference, as tiling does. It gives a raw output for each
    frame, for the `task` if that is not the model's own. `start(clip)` makes a step for one clip, whose frames it gets
    in order after the post-processors; for still images the clip is None. `columns` names what the step adds, for
    tables. One that `draws` has its pictures written unasked. `view` is the side, in pixels, of the part of a drawn
    picture that one looks at. `conf` is the threshold where the user gives none, in place of the model's.
    `conflict` is the message for options that can't go with this `infer` or `task`.

    For one that `follows` objects, the images of a folder or a list are a clip too. The network sees only `every` Nth
    frame of a clip. Boxes down to the share `weak` of the thresholds reach the step as `RawOutput.weak`. Each of the
    `files` is opened as text beside the results, if those go into a folder, and given to its function.
    An `MmxError` from a step fails its frame, and an `OptionError` the whole run.
    """

    infer: Callable[[Iterable[Frame], bool, Request], Iterator[RawOutput]] | None = None
    task: str | None = None
    start: Callable[[Clip | None], Step] | None = None
    columns: Sequence[str] = ()
    draws: bool = False
    view: int | None = None
    conf: float | None = None
    conflict: str = ""
    follows: bool = False
    every: int = 1
    weak: float = 1.0
    files: Mapping[str, Callable[[TextIO], None]] = field(default_factory=dict)


@dataclass(frozen=True)
class Feed:
    """A torch data set that takes the place of the training images, with their `samples` and `labels`.

    Validation gets at most `validated` images, evenly from the classes. The `remarks` join the run's result.
    """

    images: Any
    validated: int
    remarks: Sequence[str] = ()


@dataclass(frozen=True)
class TrainingSet:
    """The `samples` to train on in place of the training split. Any new ones are inspected, and none is a leak.

    The `remarks` stand beside every score of the model, and `extra` joins its metadata and the manifest. The run keeps
    a copy of the `files`, for `Extension.restore`. It is never written into the `folders` that the images are from.
    """

    samples: Sequence[Sample]
    remarks: Sequence[str] = ()
    extra: Mapping[str, Any] = field(default_factory=dict)
    files: Sequence[Path] = ()
    folders: Sequence[Path] = ()


class Extension:
    """Override what you need. It is loaded only when one of its declared options or config sections is given.

    One is made for each command, with the values of the options that were given.
    """

    # Set it to have `finish_training` and `calibrate` called after training. The first gets up to so many training
    # images, evenly from the classes, as far as `--time` allows.
    closing_images: ClassVar[int] = 0

    def __init__(self, options: Options) -> None:
        self.options = options

    def task_of_own_data(self) -> str | None:
        """For `train` with no config and no `--data`: the task, if `choose_data` will give the data."""
        return None

    def configure(self, settings: Settings, task: Task) -> None:
        """Before training reads any data: check your config section, and put your options into the settings."""

    def choose_data(self, settings: Settings, path: str | None, device: str | None) -> None:
        """Before a new run's data is opened: you may change the `data` section. `path` is `--data`, if given."""

    def restore(self, settings: Settings, kept: Path) -> None:
        """Before an earlier run's data is opened again, with the folder that holds its `TrainingSet.files`."""

    def classes_left_out(self, settings: Settings, dataset: Dataset) -> Collection[str]:
        """Those of the data's classes to keep out of training and validation. It is asked again on a resume."""
        return ()

    def prepare_data(self, settings: Settings, dataset: Dataset) -> None:
        """Before a new run's data is inspected and split. Change it in place."""

    def training_set(
        self, settings: Settings, dataset: Dataset, device: str | None, seconds: float
    ) -> TrainingSet | None:
        """Once the data is split, also on a resume, with the `seconds` left. Changes to `settings` are stored."""
        return None

    def fit_to_machine(self, settings: Settings, dataset: Dataset, device: Any, options: Options) -> None:
        """Before a new run's model is built: change the settings for the torch `device`. `options` are `train`'s."""

    def feed(self, settings: Settings, dataset: Dataset, model: Any, seconds: float) -> Feed | None:
        """Before training, also on a resume, with the `seconds` left of `--time`. Changes to `settings` are stored."""
        return None

    def finish_training(self, model: LoadedModel, samples: Sequence[Sample]) -> dict[str, Any]:
        """Given the best weights and training images: more tensors to store, which come back in `Weights.extra`."""
        return {}

    def open_model(self, model: LoadedModel, weights: Weights | None, overridden: Collection[str]) -> None:
        """When a model is opened, with the keys of `--cfg-options`. An export has no `weights`.

        An output from `model.runtime.network.add_output` is in each `RawOutput.arrays`, and is exported.
        """

    def calibrate(self, model: LoadedModel, validation: Callable[[], Iterable[RawOutput]]) -> dict[str, Any]:
        """After training, and again after quantising: what the validation images decide, for `Metadata.extra`."""
        return {}

    def stage(self, model: LoadedModel, sizes: Iterable[Size]) -> Stage | None:
        """For `predict`. `sizes` are those of the images that are known beforehand, each read when it is asked for."""
        return None

    def for_test(self, model: LoadedModel) -> LoadedModel:
        """The model as `test` is to run it."""
        return model

    def scores_unknown_classes(self, model: LoadedModel) -> bool:
        """For `test`: whether you use the images of classes that the model lacks, in `Evaluation.unknown`."""
        return False

    def analyse(self, evaluation: Evaluation) -> Analysis | None:
        """For `test`, once the split is scored."""
        return None


def extensions(command: str, task: Task, settings: Settings, options: Options) -> dict[str, Extension]:
    """Those that `command`'s options or the settings call for, by name."""
    found = {}
    for item in declared(ExtensionType).values():
        own = {option.keyword: options[option.keyword] for option in item.options_of(command) if option.is_in(options)}
        reasons = [f"--{key.replace('_', '-')}" for key in own] + [
            f"A `{key}` section" for key in item.sections if settings.get(key) is not None
        ]
        if reasons and item.tasks and task.name not in item.tasks:
            if set(lineage(task.name)) & set(item.tasks):
                raise MmxError(f"{reasons[0]} doesn't work with a {task.model_noun}.")
            raise MmxError(
                f"{reasons[0]} is for {task_named(item.tasks[0]).model_noun}s, and this is a {task.model_noun}."
            )
        if reasons:
            found[item.name] = resolve(item)(own)
    return found
