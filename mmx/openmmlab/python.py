"""What the stack takes from older releases of Python and setuptools."""

import importlib.util
import platform
import sys
from importlib import import_module
from pathlib import Path


def patch() -> None:
    import mmengine.utils

    # `pkg_resources` left setuptools in release 82.
    for module in (mmengine.utils, mmengine.utils.package_utils):
        module.is_installed = lambda package: importlib.util.find_spec(package) is not None
        module.get_installed_path = lambda package: str(package_folder(package))

    import mmengine.utils.dl_utils as dl_utils

    # `pkgutil.find_loader` is deprecated, and raises for a module that has no spec.
    dl_utils.mmcv_full_available = dl_utils.misc.mmcv_full_available = has_compiled_operators
    # `distutils` left Python in 3.12. The stock function also starts a compiler to ask for its version.
    dl_utils.collect_env = vars(import_module("mmengine.runner.runner"))["collect_env"] = collect_env


def package_folder(package: str) -> Path:
    """Where a package lies, without importing it."""
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        raise ModuleNotFoundError(f"No package named {package!r}")
    return Path(next(iter(spec.submodule_search_locations)))


def has_compiled_operators() -> bool:
    return any(package_folder("mmcv").glob("_ext*"))


def collect_env() -> dict[str, str]:
    versions = {name: import_module(name).__version__ for name in ("torch", "torchvision", "cv2", "mmengine")}
    return {"Platform": platform.platform(), "Python": sys.version, **versions}
