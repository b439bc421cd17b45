"""What a plugin can add. Objects are named as "module:attr" and imported only when they are needed."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Declaration:
    """`name` is what users type, `target` is the "module:attr" of the object, and `summary` is one line."""

    kind: ClassVar[str]
    name: str
    target: str
    summary: str


@dataclass(frozen=True)
class Component(Declaration):
    """A class for one of MMEngine's root registries, such as MODELS, TRANSFORMS, METRICS or HOOKS."""

    kind = "component"
    registry: str = "MODELS"


@dataclass(frozen=True)
class ConfigFolder(Declaration):
    """A folder of configs. `target` names the package that holds them, with no attribute."""

    kind = "configs"


@dataclass(frozen=True)
class DataFormat(Declaration):
    """A data set layout. `target` is a module with these functions, of which the last two are optional:

    - `fits(source: Source) -> bool`, a quick look at the file names;
    - `read(source: Source, **options) -> Dataset`;
    - `write(dataset: Dataset, folder: Path) -> None`, for the tasks in the module's `TASKS`;
    - `read_predictions(source: Source, dataset: Dataset, split: str, ids: ClassIds) -> Predictions | None`,
      with None for files of another format.

    A `fallback` format is tried only where no other fits.
    """

    kind = "data format"
    fallback: bool = False


@dataclass(frozen=True)
class ImageDecoder(Declaration):
    """An image file type. `target` is `decode(content: bytes) -> ndarray`, which raises ValueError for a bad file.

    It is used for files whose lower-case suffix matches the regular expression `suffix`.
    """

    kind = "image decoder"
    suffix: str


@dataclass(frozen=True)
class DemoSet(Declaration):
    """A simulated data set, `demo:NAME`. `target` is `write(folder: Path) -> None`, in any readable format.

    The result is cached: raise `version` when it changes.
    """

    kind = "demo set"
    version: int = 1


@dataclass(frozen=True)
class WeightImporter(Declaration):
    """Another framework's checkpoints. `target` is `convert(contents) -> mmx.weights.Weights | None`.

    `contents` is the unpickled file, with a `StandIn` for each object. None says that it is another kind of file.
    """

    kind = "weight importer"


@dataclass(frozen=True)
class Command(Declaration):
    """A Click command, `mmx NAME`."""

    kind = "command"
