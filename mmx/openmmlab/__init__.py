"""Every workaround for the pinned OpenMMLab releases, each with its reason. Nothing else in mmx patches a library.

Importing this package is free. `import_stack()` makes the stack importable and imports it.
"""

import gc
import warnings
from functools import cache
from importlib import import_module

SCOPES = ("mmpretrain", "mmdet")


@cache
def import_stack() -> None:
    import_module("mmx.openmmlab.opencv")
    # These imports make millions of objects that live to the end; collecting among them is wasted time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        with warnings.catch_warnings():
            # The stack uses torch interfaces that are deprecated, which users can do nothing about.
            warnings.simplefilter("ignore")
            from mmx.openmmlab import configs, logs, operators, python

            python.patch()
            configs.patch()
            operators.patch()
            logs.open_logger(None)
            for scope in SCOPES:
                for part in ("models", "datasets", "engine", "evaluation"):
                    import_module(f"{scope}.{part}")
            operators.avoid_cuda_kernels()
    finally:
        gc.freeze()
        if collecting:
            gc.enable()
