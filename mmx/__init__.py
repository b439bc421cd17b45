"""Train, test and deploy detectors and classifiers from MMEngine configs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mmx.errors import MmxError

if TYPE_CHECKING:
    from mmx.comparing import compare
    from mmx.data_checking import check_data
    from mmx.data_copying import convert_data, split_data
    from mmx.evaluation import eval
    from mmx.exporting import export
    from mmx.model_loading import load
    from mmx.model_testing import test
    from mmx.plugins.manager import use_plugin
    from mmx.predicting import predict
    from mmx.previewing import preview_data
    from mmx.runs import list_runs
    from mmx.seeds import train_seeds
    from mmx.training import train
    from mmx.tuning import tune

__version__ = "0.1.0"
__all__ = [
    "MmxError",
    "check_data",
    "compare",
    "convert_data",
    "eval",
    "export",
    "list_runs",
    "load",
    "predict",
    "preview_data",
    "split_data",
    "test",
    "train",
    "train_seeds",
    "tune",
    "use_plugin",
]

# Imported on first use, so that `mmx --help` doesn't wait for NumPy.
_HOMES = {
    "check_data": "mmx.data_checking",
    "compare": "mmx.comparing",
    "convert_data": "mmx.data_copying",
    "eval": "mmx.evaluation",
    "export": "mmx.exporting",
    "list_runs": "mmx.runs",
    "load": "mmx.model_loading",
    "predict": "mmx.predicting",
    "preview_data": "mmx.previewing",
    "split_data": "mmx.data_copying",
    "test": "mmx.model_testing",
    "train": "mmx.training",
    "train_seeds": "mmx.seeds",
    "tune": "mmx.tuning",
    "use_plugin": "mmx.plugins.manager",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mmx' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
