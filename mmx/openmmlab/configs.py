"""MMEngine's config reader: `pkg::` names, and files as Windows editors save them."""

from functools import cache
from importlib import import_module
from typing import IO, Any

from mmengine.config import Config

from mmx.config.find import find_base
from mmx.openmmlab import SCOPES


@cache
def patch() -> None:
    stock = Config._get_cfg_path

    # `pkg::` knows only a fixed list of packages, and finds those through `pkg_resources`.
    def base_path(reference: str, child: str) -> tuple[str, str | None]:
        package, separator, _ = reference.partition("::")
        if separator and package in ("mmx", *SCOPES):
            return str(find_base(reference)), package if package in SCOPES else None
        return stock(reference, child)

    Config._get_cfg_path = staticmethod(base_path)
    # It reads plain UTF-8, so a byte-order mark is a syntax error.
    vars(import_module("mmengine.config.config"))["open"] = _open_past_mark


def _open_past_mark(file: str, mode: str = "r", encoding: str | None = None) -> IO[Any]:
    return open(file, mode, encoding="utf-8-sig" if mode == "r" else encoding)
