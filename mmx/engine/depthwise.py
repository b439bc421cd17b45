"""Depthwise convolutions whose gradients stay within oneDNN's fast kernels.

It has none for the weights of a kernel over three cells wide, nor in bfloat16 for the input of a strided one. What it
falls back to is up to a hundred times slower, and took over a third of a MobileNet's step.
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

_WIDEST = 3


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: torch.Tensor, kernel: torch.Tensor, stride: Any, padding: Any) -> torch.Tensor:
        output = functional.conv2d(maps, kernel, None, stride, padding, groups=len(kernel))
        context.save_for_backward(maps, kernel)
        context.stride, context.padding = stride, padding
        return output

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        (maps, kernel), stride, padding = context.saved_tensors, context.stride, context.padding
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        of_maps = of_kernel = None
        with torch.autocast("cpu", enabled=False):
            if context.needs_input_grad[0]:
                dtype = torch.float32 if max(stride) > 1 and gradient.itemsize < 4 else gradient.dtype
                of_maps = _of_maps(gradient.to(dtype), maps.shape, kernel.to(dtype), stride, padding)
                # Given a gradient in another layout than its own, torch's instance norm errs for a lone image.
                of_maps = of_maps.contiguous() if maps.is_contiguous() else of_maps
            if context.needs_input_grad[1]:
                of_kernel = _of_kernel(gradient, maps.to(gradient.dtype), kernel.shape, stride, padding)
        return of_maps, of_kernel, None, None


def _of_maps(gradient: torch.Tensor, shape: Any, kernel: torch.Tensor, stride: Any, padding: Any) -> torch.Tensor:
    # The input gives only its shape and layout, which `torch.nn.grad.conv2d_input` would lose.
    like = torch.empty(shape, dtype=gradient.dtype, memory_format=torch.channels_last)
    options = stride, padding, (1, 1), False, (0, 0), len(kernel), (True, False, False)
    return torch.ops.aten.convolution_backward(gradient, like, kernel, None, *options)[0]


def _of_kernel(gradient: torch.Tensor, maps: torch.Tensor, shape: Any, stride: Any, padding: Any) -> torch.Tensor:
    """In strips of a few columns."""
    channels, _, height, width = shape
    if width <= _WIDEST:
        return conv2d_weight(maps, shape, gradient, stride, padding, groups=channels)
    maps = functional.pad(maps, (padding[1], padding[1], padding[0], padding[0]))
    reach, strips = (gradient.shape[3] - 1) * stride[1], []
    for left in range(0, width, _WIDEST):
        columns = min(_WIDEST, width - left)
        seen = maps[..., left : left + reach + columns].contiguous(memory_format=torch.channels_last)
        strips.append(conv2d_weight(seen, (channels, 1, height, columns), gradient, stride, groups=channels))
    return torch.cat(strips, dim=3)


class DepthwiseConv2d(nn.Conv2d):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not (torch.is_grad_enabled() and input.is_cpu and input.ndim == 4):
            return super().forward(input)
        output = _Convolution.apply(input, self.weight, self.stride, self.padding)
        return output if self.bias is None else output + self.bias.to(output.dtype)[:, None, None]


def hasten_depthwise_gradients(model: nn.Module) -> None:
    """The layers keep their weights, names and results."""
    for layer in model.modules() if torch.backends.mkldnn.is_available() else ():
        if type(layer) is not nn.Conv2d or not 1 < layer.groups == layer.in_channels == layer.out_channels:
            continue
        is_plain = layer.dilation == (1, 1) and layer.padding_mode == "zeros" and isinstance(layer.padding, tuple)
        if is_plain and (layer.kernel_size[1] > _WIDEST or max(layer.stride) > 1):
            layer.__class__ = DepthwiseConv2d
