"""Computes the frozen part of a backbone once for each input, and then stands in for it."""

import copy
import hashlib
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from torch import nn

from mmx.api import MmxError, has_fast_bfloat16
from mmx_features.store import FeatureStore, Tensors

# Raise it when the same weights and input come to give other features.
_VERSION = 1
# These say where the weights came from, and the weights themselves are in the key.
_SOURCES = ("pretrained", "init_cfg")


@dataclass(frozen=True)
class Features:
    """Takes the place of a batch's images: the frozen part's outputs, as the store has them but stacked."""

    tensors: Tensors

    @classmethod
    def of(cls, rows: Sequence[Tensors]) -> "Features":
        return cls(tuple(map(_stacked, zip(*rows, strict=True))))

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.tensors[0][index]


def _stacked(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    """Smaller maps are padded below and to the right, as their images would be, so no label moves."""
    if len({part.shape for part in parts}) == 1:
        return torch.stack(tuple(parts))
    batch = parts[0].new_zeros(len(parts), *map(max, zip(*(part.shape for part in parts), strict=True)))
    for row, part in zip(batch, parts, strict=True):
        row[tuple(map(slice, part.shape))] = part
    return batch


def is_frozen(backbone: nn.Module) -> bool:
    """Wholly, or as far as its `frozen_part` goes. That part holds its first layer."""
    learning = [weight.requires_grad for weight in backbone.parameters()]
    return not (all(learning) if hasattr(backbone, "frozen_part") else any(learning))


class FeatureCache:
    """An image's key is a hash of the frozen weights, the backbone's config and the very values that go into it.

    So it covers the file's content, the preprocessing and the view. Features are in bfloat16, with the channels last.
    """

    def __init__(self, backbone: Any, config: Mapping[str, Any], store: FeatureStore) -> None:
        self.store, self.device = store, next(backbone.parameters()).device
        self.trained_part = getattr(backbone, "trained_part", None)
        self.in_bfloat16 = has_fast_bfloat16(self.device)
        own = {key: value for key, value in sorted(config.items()) if key not in _SOURCES}
        self._hash = hashlib.sha256(repr((_VERSION, self.in_bfloat16, own)).encode())
        # Its author may change the code, and neither the weights nor the config.
        with suppress(OSError, TypeError):
            self._hash.update(Path(inspect.getfile(type(backbone))).read_bytes())
        for tensor in backbone.state_dict(keep_vars=True).values():
            if not tensor.requires_grad:
                self._hash.update(_bytes(tensor))
        self._backbone = copy.deepcopy(backbone).requires_grad_(False)
        self._backbone.eval()
        for layer in self._backbone.modules():
            # Autocast would convert these for every image.
            if self.in_bfloat16 and isinstance(layer, nn.Linear | nn.Conv2d):
                layer.bfloat16()

    def __deepcopy__(self, memo: Any) -> "FeatureCache":
        """A weight average copies the model."""
        return self

    def key(self, image: torch.Tensor) -> str:
        """`image` is (C, H, W), as the backbone takes it."""
        own = self._hash.copy()
        own.update(repr(tuple(image.shape)).encode())
        own.update(_bytes(image.permute(1, 2, 0)))
        return own.hexdigest()[:32]

    def features(self, image: torch.Tensor, key: str | None = None) -> Tensors:
        key = key or self.key(image)
        if (found := self.store.get(key)) is None:
            self.store.put(key, found := self._computed(image))
        return found

    def seconds_for(self, shape: tuple[int, int], channels: int) -> float:
        """To compute the features of an image of this height and width, whatever the store holds."""
        times = []
        for _ in range(2):
            began = monotonic()
            self._computed(torch.zeros(channels, *shape))
            times.append(monotonic() - began)
        return max(min(times), 1e-6)

    @torch.no_grad()
    def _computed(self, image: torch.Tensor) -> Tensors:
        """Alone, since the rounding in a batch depends on its size."""
        inputs = image[None].to(self.device).contiguous(memory_format=torch.channels_last)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.in_bfloat16):
            outputs = getattr(self._backbone, "frozen_part", self._backbone)(inputs)
        if not (isinstance(outputs, tuple | list) and all(isinstance(output, torch.Tensor) for output in outputs)):
            raise MmxError(
                f"feature_cache needs a tuple of tensors, which {type(self._backbone).__name__} doesn't give."
            )
        return _as_stored(outputs)

    @torch.no_grad()
    def finished(self, features: Tensors) -> Tensors:
        """From one image's features to the whole backbone's outputs, in the same layout."""
        return _as_stored(self._forward(Features.of([features])))

    def attach(self, model: Any) -> None:
        """From now on this model takes `Features` as well as images. Its weights and their names stay as they are."""
        model.backbone.forward = self._forward
        model.data_preprocessor.forward = partial(_preprocess, model.data_preprocessor)

    def _forward(self, inputs: torch.Tensor | Features) -> Any:
        batch = inputs if isinstance(inputs, Features) else Features.of([self.features(image) for image in inputs])
        kind = self.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        outputs = tuple((own.movedim(-1, 1) if own.ndim == 4 else own).to(self.device, dtype) for own in batch.tensors)
        return self.trained_part(outputs) if self.trained_part else outputs


def _as_stored(outputs: Sequence[torch.Tensor]) -> Tensors:
    """Of a batch of one."""
    rows = (output[0].movedim(0, -1) if output.ndim == 4 else output[0] for output in outputs)
    return tuple(row.to("cpu", torch.bfloat16, copy=True).contiguous() for row in rows)


def _preprocess(preprocessor: Any, data: dict[str, Any], training: bool = False) -> Any:
    if isinstance(data["inputs"], Features):
        return {**data, "data_samples": preprocessor.cast_data(data["data_samples"])}
    return type(preprocessor).forward(preprocessor, data, training)


def _bytes(tensor: torch.Tensor) -> Any:
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
