"""From what the user gave as `--data` to a Dataset."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmx.data.records import Dataset
from mmx.data.source import Source
from mmx.errors import MmxError, did_you_mean
from mmx.files import PathLike, cache_dir, replacing, shown
from mmx.messages import log
from mmx.plugins import DataFormat, DemoSet
from mmx.plugins.manager import declared, lookup, resolve, skipped_plugins

DEMO_PREFIX = "demo:"


def open_dataset(
    path: PathLike, format: str | None = None, options: Mapping[str, Mapping[str, Any]] | None = None
) -> Dataset:
    """Read a folder or a `demo:` set. `options` holds each format's own options under the format's name."""
    given = os.fspath(path)
    simulated = given.startswith(DEMO_PREFIX)
    source = Source(_demo_folder(given.removeprefix(DEMO_PREFIX)) if simulated else _existing(given))
    chosen = lookup(DataFormat, format) if format else _detect(source)
    for name in options or {}:
        lookup(DataFormat, name)
    read = resolve(chosen).read
    own_options = (options or {}).get(chosen.name, {})
    known = list(inspect.signature(read).parameters)[1:]
    for option in own_options:
        if option not in known:
            raise MmxError(f"The format '{chosen.name}' has no option '{option}'.{did_you_mean(option, known)}")
    dataset: Dataset = read(source, **own_options)
    dataset.splits = {name: samples for name, samples in dataset.splits.items() if samples}
    dataset.source = given if simulated else str(source.root)
    dataset.root, dataset.format, dataset.simulated = source.root, chosen.name, simulated
    return dataset


def _existing(given: str) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if not given or not path.exists():
        beside = [entry.name for entry in path.parent.iterdir() if entry.is_dir()] if path.parent.is_dir() else []
        raise MmxError(f"The data path '{given}' doesn't exist.{did_you_mean(path.name, beside, listing=False)}")
    if not path.is_dir():
        raise MmxError(f"{given} is a file. Name the folder that holds the data set; unpack an archive first.")
    return path


def _detect(source: Source) -> DataFormat:
    formats = declared(DataFormat).values()
    for fallback in (False, True):
        fitting = [item for item in formats if item.fallback == fallback and resolve(item).fits(source)]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            names = [item.name for item in fitting]
            raise MmxError(f"{shown(source.root)} fits {' and '.join(names)}. Choose with --data-format {names[0]}.")
    raise MmxError(
        f"{shown(source.root)} holds {'no images in a known layout' if source.images else 'no images'}. "
        f"Give each class a folder of its own, as in {source.root.name}/<class>/<image>.{skipped_plugins()}"
    )


def _demo_folder(name: str) -> Path:
    demo = lookup(DemoSet, name)
    folder = cache_dir() / "demo" / f"{name}-v{demo.version}"
    if not folder.exists():
        log.info(f"Simulating {DEMO_PREFIX}{name} into {folder}")
        try:
            with replacing(folder) as scratch:
                scratch.mkdir()
                resolve(demo)(scratch)
        except OSError:
            if not folder.exists():  # Otherwise another process finished it first.
                raise
    return folder
