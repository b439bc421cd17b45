"""Chooses a GPU's batch sizes, workers and pinned memory, where the config leaves them open."""

import copy
import math
import multiprocessing
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import torch

from mmx.config.fitting import MOST_BATCH
from mmx.config.sections import section
from mmx.engine.device import GPU_BATCH_PIXELS, is_out_of_memory
from mmx.engine.sampler import Draw
from mmx.openmmlab.opencv import cv2
from mmx.preprocess import Preprocess
from mmx.utils.distributed import gathered, group
from mmx.utils.machine import usable_cores
from mmx.utils.nested import Settings, change

# A batch grows only while the run, and each epoch, keep so many steps.
LEAST_STEPS, LEAST_STEPS_IN_EPOCH = 2000, 32
# A timed run loses few steps to a batch that takes no longer than this many times the config's.
_NEARLY_FREE = 1.25
# The rest is for the optimiser's state, crowded images and other programs.
_MEMORY_SHARE = 0.5
# Batch norm needs several images at once.
_LEAST_AT_ONCE = 2
# With no gradients to keep, so many images fit into the memory of one in training.
_VALIDATED_FOR_EACH = 4
# One that isn't forked imports torch anew, and gets its own copy of the cached images.
_MOST_WORKERS, _MOST_SPAWNED, _MOST_VALIDATING = 12, 4, 4
# Batches in shared memory for each worker: two that are fetched ahead, and as many again in use and to spare.
_BATCHES_HELD = 4


class Cost(NamedTuple):
    """Of a training step: its seconds, and its share of the GPU's free memory."""

    seconds: float
    memory: float


def provision(settings: Settings, loaders: dict[str, Any], model: Any, device: torch.device, seconds: float) -> None:
    """Writes its choices into the settings, which the run stores. `seconds` are left for a timed run."""
    training, validation = settings["train_dataloader"], settings["val_dataloader"]
    spec, loop = section(settings, "preprocess", Preprocess), settings["train_cfg"]
    images = {split: len(loader.batch_sampler.sampler) for split, loader in loaders.items()}

    def at_once(batch: int) -> int:
        return min(math.ceil(batch / group.size), training.get("at_once") or batch)

    @cache
    def tried(number: int) -> Cost:
        workers = training.get("num_workers", usual_workers(bool(spec.tile)))
        costs = gathered(_try_step(model, loaders["train"].dataset, number, workers, device))
        return Cost(*map(max, zip(*costs, strict=True)))

    def cost(batch: int) -> Cost:
        seconds, memory = tried(at_once(batch))
        return Cost(seconds * batch / group.size / at_once(batch), memory)

    if training.get(MOST_BATCH) and not training.get("at_once"):
        fitting = whole = at_once(training["batch_size"])
        # Now, since the images may grow, and fill the memory only late in the run.
        while fitting >= 2 * _LEAST_AT_ONCE and tried(fitting).memory > 1:
            fitting //= 2
        if fitting < whole:
            change(training, "train_dataloader", "at_once", fitting)
            del training[MOST_BATCH]
    if most := training.get(MOST_BATCH):
        epochs = None if loop.get("time") else loop.get("epochs") or loop["max_epochs"]
        batch = grown_batch(training["batch_size"], most, images["train"], epochs, min(gathered(seconds)), cost)
        change(training, "train_dataloader", "batch_size", batch)
    if most := validation.get(MOST_BATCH):
        fitting = min(most, GPU_BATCH_PIXELS // spec.size**2, _VALIDATED_FOR_EACH * at_once(training["batch_size"]))
        validation["batch_size"] = max(validation["batch_size"], fitting)

    image_bytes = spec.size**2 * spec.channels * (1 if spec.depth == "uint8" else 4)
    room = _shared_memory() / group.size / _BATCHES_HELD / image_bytes
    if "num_workers" not in training:
        steps = math.ceil(images["train"] / training["batch_size"])
        workers = int(min(usual_workers(bool(spec.tile)), steps, 0.75 * room / at_once(training["batch_size"])))
        change(training, "train_dataloader", "num_workers", workers)
    if "num_workers" not in validation:
        # A few batches are not worth a process.
        worth = min(training["num_workers"], _MOST_VALIDATING, images["val"] // validation["batch_size"] // 4)
        validation["num_workers"] = int(min(worth, 0.25 * room / validation["batch_size"]))
    for options in (training, validation):
        options.setdefault("pin_memory", device.type == "cuda")
        if options["num_workers"]:
            options.setdefault("persistent_workers", True)
            # A forked worker would inherit OpenCV's pool without its threads.
            cv2.setNumThreads(0)


def grown_batch(
    least: int, most: int, images: int, epochs: int | None, seconds: float, cost: Callable[[int], Cost]
) -> int:
    """Doubles it while the steps and the memory allow. A run has `epochs`, or else `seconds`."""
    most = int(min(most, images / LEAST_STEPS_IN_EPOCH, images * (epochs or math.inf) / LEAST_STEPS))
    if most < 2 * least:
        return least
    batch = least
    first = latest = cost(least)
    while 2 * batch <= most and 2 * latest.memory <= _MEMORY_SHARE:
        latest = cost(2 * batch)
        starved = not epochs and latest.seconds > max(seconds / LEAST_STEPS, _NEARLY_FREE * first.seconds)
        if starved or latest.memory > _MEMORY_SHARE:
            break
        batch *= 2
    return batch


def usual_workers(tiled: bool = False) -> int:
    if multiprocessing.current_process().daemon:
        return 0
    # One core queues the GPU's work.
    spare = max(usable_cores() - 1, 1)
    if (multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]) == "fork":
        return min(spare, _MOST_WORKERS)
    # Any other can't share the large images, and would decode a whole one for each tile.
    if tiled:
        return 0
    # Such a worker runs the main script again, which only the command is known to be written for.
    return min(spare, _MOST_SPAWNED) if Path(sys.argv[0]).stem == "mmx" else 0


def _shared_memory() -> float:
    """Docker gives 64 MB unless it is told otherwise, and a worker that finds no room is killed."""
    with suppress(OSError):
        return shutil.disk_usage("/dev/shm").free
    return math.inf


def _try_step(model: Any, dataset: Any, images: int, workers: int, device: torch.device) -> Cost:
    """At the size that the run ends with, and on a copy, since a step changes batch norm's statistics."""
    began = monotonic()
    batch = dataset.__getitems__([Draw(index * len(dataset) // images, index, 1.0) for index in range(images)])
    loading, is_cuda = monotonic() - began, device.type == "cuda"
    if is_cuda:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    else:
        torch.mps.empty_cache()
    free = torch.cuda.mem_get_info(device)[0] if is_cuda else torch.mps.recommended_max_memory()
    try:
        trial = copy.deepcopy(model).train()
        data = trial.data_preprocessor(batch, True)
        # The first pass chooses the kernels.
        for _ in range(2):
            began = monotonic()
            trial.parse_losses(trial(**data, mode="loss"))[0].backward()
            torch.accelerator.synchronize(device)
    except Exception as error:
        # Training itself will report any other fault. Until then, the batch neither grows nor shrinks.
        return Cost(math.inf, math.inf if is_out_of_memory(error) else 1.0)
    seconds = monotonic() - began
    used = torch.cuda.max_memory_allocated(device) if is_cuda else torch.mps.driver_allocated_memory()
    return Cost(max(seconds, loading / workers) if workers else seconds + loading, used / free)
