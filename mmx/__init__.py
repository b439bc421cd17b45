"""Train, test and deploy detectors and classifiers from MMEngine configs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mmx.errors import MmxError

if TYPE_CHECKING:
    from mmx.evaluation import test
    from mmx.model import load
    from mmx.runs import list_runs
    from mmx.training import train

__version__ = "0.1.0"
__all__ = ["MmxError", "list_runs", "load", "test", "train"]

# Imported on first use, so that `mmx --help` doesn't wait for NumPy.
_HOMES = {
    "list_runs": "mmx.runs",
    "load": "mmx.model",
    "test": "mmx.evaluation",
    "train": "mmx.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mmx' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
