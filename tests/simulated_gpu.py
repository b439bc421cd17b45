"""A CUDA device that computes on the CPU. As a real one, it refuses mixed tensors. It notes each wait for it."""

import re
import sys
import threading
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._foreach_utils import _group_tensors_by_device_and_dtype

GPU, CPU = torch.device("cuda:0"), torch.device("cpu")
# These need values on the host, for themselves or for the shape of their result.
_READING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__", "__contains__", "equal"}
_READING |= {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount", "allclose"}
_MIXING = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}
_CHOOSING = ("mmx.engine.device", "mmx.engine.runtime", "mmx_teacher.running", "mmx_features.judge_features")
_TORCH = str(Path(torch.__file__).parent)


def _leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for own in value for leaf in _leaves(own)]
    return [value]


def _is_there(tensor):
    return getattr(tensor.untyped_storage(), "is_there", False)


def _put_there(value):
    for own in _leaves(value):
        if isinstance(own, torch.Tensor):
            own.untyped_storage().is_there = True
    return value


class SimulatedGpu(TorchFunctionMode):
    """`waits` has the function and the file of each wait, and `sent` the type and size of each copy to the device.

    It doesn't see into the backward pass.
    """

    def __init__(self):
        super().__init__()
        self.waits, self.sent = [], []

    def _wait(self, name):
        frame = sys._getframe()
        while frame.f_code.co_filename.startswith((_TORCH, __file__)):
            frame = frame.f_back
        self.waits.append(f"{name} in {Path(frame.f_code.co_filename).name}")

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = function.__name__, dict(keywords or {})
        if name == "__get__" and (asked := function.__self__.__name__) in ("device", "is_cpu", "is_cuda"):
            there = _is_there(arguments[0])
            return {"device": GPU if there else CPU, "is_cpu": not there, "is_cuda": there}[asked]
        if name in ("device", "_parse_to"):
            return function(*arguments, **keywords)
        if name in ("to", "cpu", "cuda"):
            return self._move(name, arguments[0], arguments[1:], keywords)
        tensors = [own for own in _leaves([arguments, *keywords.values()]) if isinstance(own, torch.Tensor)]
        there = any(map(_is_there, tensors))
        if keywords.get("device") is not None:
            there, keywords["device"] = torch.device(keywords["device"]).type == "cuda", CPU
        elif there:
            there = self._check(name, arguments, tensors)
        if there and name in ("tensor", "as_tensor", "new_tensor"):
            self._wait(name)
            return _put_there(function(*arguments, **keywords).clone())
        result = function(*arguments, **keywords)
        return _put_there(result) if there else result

    def _move(self, name, tensor, arguments, keywords):
        copy = keywords.pop("copy", False)
        if name != "to":
            arguments = (name,)
        elif arguments and isinstance(other := arguments[0], torch.Tensor):
            arguments = (GPU if _is_there(other) else CPU, other.dtype)
        device, dtype, in_background, layout = torch._C._nn._parse_to(*arguments, **keywords)
        there = _is_there(tensor) if device is None else device.type == "cuda"
        if moves := there != _is_there(tensor):
            self.sent += [(tensor.dtype, tensor.numel())] * there
            if not in_background:
                self._wait(name)
        result = tensor.to(dtype or tensor.dtype, copy=copy or moves, memory_format=layout or torch.preserve_format)
        return _put_there(result) if there else result

    def _check(self, name, arguments, tensors):
        """Returns whether the result is on the device."""
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in _MIXING:
            if name == "copy_" and not all(map(_is_there, tensors)):
                self._wait(name)
            return _is_there(tensors[0])
        if name in ("__getitem__", "__setitem__") and _is_there(arguments[0]):
            indices = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
            arrays = [own for own in indices if isinstance(own, list | torch.Tensor)]
            if any(isinstance(own, list) or own.dtype == torch.bool or not _is_there(own) for own in arrays):
                self._wait("an index")
            elif arrays and name == "__setitem__" and not isinstance(arguments[2], torch.Tensor):
                self._wait("a number")
            tensors = [own for own in arguments[2:] if isinstance(own, torch.Tensor) and arrays]
        # A number on the CPU may take part in a sum, but can't be joined to others or take the result.
        strict = name in ("stack", "cat") or (re.fullmatch(r"[a-z_]*[a-z]_", name) and not _is_there(tensors[0]))
        if any((own.ndim or strict) and not _is_there(own) for own in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got cuda:0 and cpu")
        if name in _READING or (name == "where" and len(arguments) == 1):
            self._wait(name)
        return True


@contextmanager
def simulated_gpu(megabytes=1):
    """mmx finds it as the best device. It has 1,000 MB free, and a trial step takes `megabytes`."""

    def nothing(*arguments, **options):
        return None

    def grouped(lists):
        return {(GPU, kind): own for (_, kind), own in _group_tensors_by_device_and_dtype(lists).items()}

    def run_thread(thread):
        """torch's modes hold for one thread, and `predict` runs its network on another."""
        with gpu:
            usual_run(thread)

    gpu, usual_run = SimulatedGpu(), threading.Thread.run
    stream = SimpleNamespace(record_event=lambda: SimpleNamespace(synchronize=nothing))
    # Loaded before they are patched, so that none keeps a patch.
    choosing = [import_module(name).__name__ for name in _CHOOSING]
    answers = {
        **{f"{module}.choose_device": lambda name: CPU if name == "cpu" else GPU for module in choosing},
        "torch.nn.utils.clip_grad._group_tensors_by_device_and_dtype": grouped,
        "threading.Thread.run": run_thread,
        "torch.cuda.current_stream": lambda device: stream,
        "torch.cuda.is_bf16_supported": lambda **options: True,
        "torch.cuda.mem_get_info": lambda device: (1000, 1000),
        "torch.cuda.max_memory_allocated": lambda device: megabytes() if callable(megabytes) else megabytes,
        **dict.fromkeys(
            ("torch.cuda.set_device", "torch.cuda.reset_peak_memory_stats", "torch.accelerator.synchronize"), nothing
        ),
    }
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch(name, answer))
        yield stack.enter_context(gpu)
