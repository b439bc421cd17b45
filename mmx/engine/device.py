"""Chooses the device, the thread count, the memory layout and the precision."""

import re
import shutil
import warnings
from functools import partial
from typing import Any

import torch

from mmx.utils.distributed import group
from mmx.utils.errors import MmxError
from mmx.utils.machine import cpu_flags, keep_freed_memory, usable_cores
from mmx.utils.messages import warn_once

# Of a batch that is only predicted: 20 images of 640 x 640.
GPU_BATCH_PIXELS = 2**23
# As CUDA and ROCm say that torch was built without code for a card.
_NO_KERNEL = re.compile(r"no kernel image|invalid device function", re.IGNORECASE)
# Only CUDA's allocator has an error of its own for this. MPS and cuBLAS say so in words.
_NO_MEMORY = re.compile(r"out of memory|ALLOC_FAILED")
# On MPS, the gradients of these crash or are wrong for a channels-last input, in many releases of torch.
_NEED_CONTIGUOUS = (
    *(torch.nn.BatchNorm2d, torch.nn.SyncBatchNorm, torch.nn.Conv2d, torch.nn.ConvTranspose2d),
    *(torch.nn.MaxPool2d, torch.nn.AvgPool2d, torch.nn.AdaptiveAvgPool2d),
)


def choose_device(name: str | None) -> torch.device:
    """The named device, or else CUDA, MPS or the CPU, whichever works first. Also sets up threads and memory."""
    torch.set_num_threads(usable_cores())
    keep_freed_memory()
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    asked = present[0] if name in (None, "auto") else str(name).lower()
    if group.size > 1 and asked != "cpu":
        own = f"cuda:{group.local_rank}"
        if name not in (None, "auto", "cuda") or (asked != "mps" and own not in present):
            raise MmxError(
                f"Each process needs a GPU of its own, and this host has: {', '.join(present)}. Or give --device cpu."
            )
        asked = own if own in present else "cpu"
    asked = "cuda:0" if asked == "cuda" else f"cuda:{asked}" if asked.isdecimal() else asked
    lacks_cuda = not torch.backends.cuda.is_built()
    other_build = f"torch {torch.__version__} is built without CUDA. For an NVIDIA card, uninstall torch and "
    other_build += "torchvision, and install them by the line on pytorch.org."
    if asked not in present:
        hint = f"\n{other_build}" * (lacks_cuda and asked.startswith("cuda"))
        raise MmxError(f"There is no device '{name}' here. Choose from: {', '.join(present)}.{hint}")
    # The card's driver comes with that program.
    if name in (None, "auto") and lacks_cuda and shutil.which("nvidia-smi"):
        warn_once(f"mmx takes the CPU, since {other_build}")
    while asked.startswith("cuda") and not _has_kernels(asked):
        cause = f"torch {torch.__version__} has no code for {asked} ({torch.cuda.get_device_name(asked)})"
        fix = "Install a build of torch for that card (pytorch.org lists them), or give --device cpu."
        if name not in (None, "auto") or group.size > 1:
            raise MmxError(f"{cause}, which is too old or too new for it. {fix}")
        asked = present[present.index(asked) + 1]
        warn_once(f"{cause}, so mmx goes on to {asked}. {fix}")
    return torch.device(asked)


def _has_kernels(gpu: str) -> bool:
    """torch lists every card that the driver knows, and fails only at the first computation."""
    try:
        # Its own warning runs to many lines.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.ones(1, device=gpu).add_(1).item()
    except RuntimeError as error:
        if not _NO_KERNEL.search(str(error)):
            cause = str(error).partition("\n")[0]
            raise MmxError(f"{gpu} can't be used ({cause}). Choose another --device, such as --device cpu.") from None
        return False
    return True


def is_out_of_memory(error: BaseException) -> bool:
    """Of a GPU."""
    return isinstance(error, torch.OutOfMemoryError) or bool(_NO_MEMORY.search(str(error)))


def use_fast_layout(model: torch.nn.Module, device: torch.device) -> None:
    """Channels-last, in which all inputs come. On MPS, the layers turn that into the usual layout."""
    if device.type != "mps":
        model.to(memory_format=torch.channels_last)
        return
    for layer in model.modules():
        if isinstance(layer, _NEED_CONTIGUOUS):
            layer.register_forward_pre_hook(_contiguous_inputs)
            layer.register_forward_hook(_contiguous_gradient)


def _contiguous_inputs(layer: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(_in_usual_layout(own) if isinstance(own, torch.Tensor) else own for own in inputs)


def _contiguous_gradient(layer: torch.nn.Module, inputs: Any, output: Any) -> None:
    if isinstance(output, torch.Tensor) and output.requires_grad:
        output.register_hook(_in_usual_layout)


def _in_usual_layout(maps: torch.Tensor) -> torch.Tensor:
    """A grey image counts as contiguous in either layout, so the strides are set anew."""
    return maps.contiguous().view(-1).view(maps.shape)


def subsample_narrow_shortcuts(model: torch.nn.Module) -> None:
    """In the channels-last layout and on several threads, oneDNN's gradient of a strided 1 x 1 convolution with under
    16 input channels writes past its buffer. Taking every nth cell first computes the same.
    """
    for layer in model.modules():
        narrow = isinstance(layer, torch.nn.Conv2d) and layer.in_channels // layer.groups < 16
        if narrow and (layer.kernel_size, layer.padding) == ((1, 1), (0, 0)) and layer.stride != (1, 1):
            layer.register_forward_pre_hook(partial(_subsampled, layer.stride))
            layer.stride = (1, 1)  # type: ignore[assignment]


def _subsampled(stride: Any, layer: torch.nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]


def gains_from_mixed_precision(device: torch.device) -> bool:
    """Older CUDA cards need tensor cores for float16. The GTX 16 series has none, and is known to give NaN."""
    if has_fast_bfloat16(device) or device.type != "cuda":
        return bool(has_fast_bfloat16(device))
    return torch.cuda.get_device_capability(device)[0] >= 7 and "GTX 16" not in torch.cuda.get_device_name(device)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Older releases of torch have no public way to ask.
    known = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else dict.fromkeys(cpu_flags(), True)
    return device.type == "cpu" and bool(known.get("avx512_bf16") or known.get("amx_tile"))
