"""The pixels of windows. Each large image is decoded once, for all of a run's data sets."""

from collections.abc import Iterable
from time import monotonic
from weakref import WeakValueDictionary

import numpy as np

from mmx.data import Sample
from mmx.data.images import decode_image, read_bytes
from mmx.engine.image_store import ImageStore
from mmx.ops.tiling import cut_tile
from mmx.ops.windows import Window
from mmx.preprocess import Preprocess, at_full_range
from mmx.utils.messages import progress

_STORES: WeakValueDictionary[tuple[object, ...], ImageStore] = WeakValueDictionary()


class ScenePixels:
    """The images lie in a mapped file, so the system keeps as much of them in memory as it can spare."""

    def __init__(self, spec: Preprocess) -> None:
        self.spec = spec
        self.store = _STORES.setdefault((spec.literal, spec.bits, spec.depth), ImageStore(0))
        self.latest: tuple[str, np.ndarray] | None = None

    def load(self, window: Window) -> np.ndarray:
        key = window.scene.sample.digest
        if (kept := self.store.get(key, copy=False)) is not None:
            return kept["img"]
        if self.latest and self.latest[0] == key:
            return self.latest[1]
        pixels = decode_image(read_bytes(window.path), window.path, literal=self.spec.literal)[0]
        pixels = at_full_range(pixels, self.spec)
        if self.store.is_owned:
            self.store.add(key, {"img": pixels})
        # Each spawned worker would get a copy of it.
        self.latest = None if key in self.store.on_disk else (key, pixels)
        return pixels

    def fill(self, samples: Iterable[Sample], seconds: float) -> None:
        """Before any worker starts. The images that `seconds` leave out are kept at their first use."""
        windows, ends = {own.path: own for own in samples if isinstance(own, Window)}, monotonic() + seconds
        with progress("Loading images") as advance:
            for done, window in enumerate(windows.values(), 1):
                if monotonic() >= ends or self.store.disk_is_full:
                    return
                self.load(window)
                advance(done / len(windows), "")

    def __call__(self, window: Window) -> np.ndarray:
        return cut_tile(self.load(window), *window.corner, window.scene.tiles.side, self.spec.pad).copy()
