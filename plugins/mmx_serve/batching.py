"""One network for many requests at once."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from inspect import getattr_static
from typing import Any, NamedTuple

import numpy as np

from mmx.api import Arrays, LoadedModel, Request, batch_size, usable_cores

_LARGEST_BATCH = 32


class _Call(NamedTuple):
    images: Sequence[np.ndarray]
    request: Request
    outputs: Future[Sequence[Arrays]]


class SharedRuntime:
    """Takes the place of a model's runtime. `threads` callers keep it busy, and `observe` gets each batch's size.

    Calls that arrive during one batch form the next, and none waits for a batch to fill. An export is fastest with
    a batch on each core, or with all cores on a lone request's. torch spreads one batch over all of them.
    """

    def __init__(self, model: LoadedModel, is_crowded: Callable[[], bool], observe: Callable[[int], None]) -> None:
        self._runtime, self._is_crowded, self._observe = model.runtime, is_crowded, observe
        self.normalises = getattr_static(model.runtime, "normalises", None)
        self._most = min(batch_size(model), _LARGEST_BATCH)
        self._runners = usable_cores() if model.runtime.runs_side_by_side else 1
        # While the batches run, the next is decoded.
        self.threads = (self._runners + 1) * self._most
        self._waiting: list[_Call] = []
        self._lock = threading.Lock()
        # Always the same threads, since torch starts a pool of its own for each.
        self._runner = ThreadPoolExecutor(self._runners, "mmx-network")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runtime, name)

    def __call__(self, images: Sequence[np.ndarray], request: Request, side_by_side: bool) -> Sequence[Arrays]:
        if side_by_side:
            # A large image's tiles, which come in batches already. They too wait for a core.
            self._observe(len(images))
            return self._runner.submit(self._runtime, images, request, True).result()
        call = _Call(images, request, Future())
        with self._lock:
            self._waiting.append(call)
        self._runner.submit(self._run_next)
        return call.outputs.result()

    def _run_next(self) -> None:
        if calls := self._take():
            self._run(calls)

    def _run(self, calls: Sequence[_Call]) -> None:
        images = [image for call in calls for image in call.images]
        try:
            self._observe(len(images))
            outputs = list(self._runtime(images, calls[0].request, self._runners > 1 and self._is_crowded()))
        except BaseException as error:
            if len(calls) == 1:
                calls[0].outputs.set_exception(error)
                return
            outputs = None
        if outputs is None:
            # Each alone, so that one's image can't fail the others. The traceback, which holds memory, is gone.
            for call in calls:
                self._run([call])
            return
        for call in calls:
            call.outputs.set_result(outputs[: len(call.images)])
            del outputs[: len(call.images)]

    def _take(self) -> list[_Call]:
        """The oldest call, and those with the same options that fit beside it."""
        with self._lock:
            taken: list[_Call] = []
            left, room = [], self._most
            for call in self._waiting:
                if not taken or (call.request is taken[0].request and len(call.images) <= room):
                    taken.append(call)
                    room -= len(call.images)
                else:
                    left.append(call)
            self._waiting = left
            return taken
