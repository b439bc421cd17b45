"""A timm network as a backbone."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.model import BaseModule
from torch import nn

from mmx.errors import DownloadError, MmxError, did_you_mean


class TimmFeatures(BaseModule):
    """From (N, in_channels, H, W) to the feature maps at `strides`.

    `pretrained` is True for the weights on huggingface.co, or the path of a copy of them. `frozen_stages` counts as in
    MMDetection's ResNet: 0 freezes the layers up to stride 2, 1 up to stride 4, and so on. `norm_eval` keeps batch
    norm's statistics: True everywhere, or up to a stage.
    """

    def __init__(
        self,
        model_name: str,
        strides: Sequence[int] = (8, 16, 32),
        in_channels: int = 3,
        pretrained: bool | str = False,
        frozen_stages: int = -1,
        norm_eval: bool | int = False,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        # Here, since every command that builds a model imports every component.
        import timm

        super().__init__(init_cfg)
        if not timm.is_model(model_name):
            raise MmxError(f"timm has no model '{model_name}'.{did_you_mean(model_name, timm.list_models())}")
        self.model_name, self.in_channels, self.pretrained = model_name, in_channels, pretrained
        self.network = self._create()
        self.offered = self.network.feature_info.reduction()
        if not set(strides) <= set(self.offered):
            raise MmxError(f"{model_name} has feature maps at strides {self.offered}, not at {list(strides)}.")
        self.chosen = [self.offered.index(stride) for stride in strides]
        frozen = self._layers_up_to(frozen_stages)
        for layer in frozen:
            layer.requires_grad_(False)
        steady = self._layers_up_to(len(self.offered) if norm_eval is True else -1 if norm_eval is False else norm_eval)
        self.steady = [name for name, layer in self.named_modules() if layer in frozen or layer in steady]

    def _create(self, **options: Any) -> Any:
        import timm

        return timm.create_model(self.model_name, features_only=True, in_chans=self.in_channels, **options)

    @torch.enable_grad()
    def _layers_up_to(self, stage: int) -> set[nn.Module]:
        """Those that the stage's output depends on: timm's families name their layers in many ways."""
        levels = sum(stride <= 2 ** (stage + 1) for stride in self.offered)
        if not levels:
            return set()
        output = self.network.eval()(torch.zeros(1, self.in_channels, 64, 64))[levels - 1]
        self.network.train()
        if output.requires_grad:
            output.sum().backward()
        layers = {
            layer
            for layer in self.network.modules()
            if any(weight.grad is not None for weight in layer.parameters(recurse=False))
        }
        self.network.zero_grad()
        return layers

    def init_weights(self) -> None:
        super().init_weights()
        # An init_cfg names other weights.
        if self.pretrained and not self.init_cfg:
            # timm warns that the classifier's weights are left over.
            logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
            self.network.load_state_dict(self._published().state_dict())

    def _published(self) -> nn.Module:
        import timm

        if isinstance(self.pretrained, str):
            file = Path(self.pretrained).expanduser()
            if not (file.is_file() and file.suffix == ".safetensors"):
                raise MmxError(f"model.backbone.pretrained must be True, False or a .safetensors file, not {file}.")
            options: dict[str, Any] = {"pretrained": True, "pretrained_cfg_overlay": {"file": str(file)}}
            try:
                # Only for the whole classifier does timm insist on finding every tensor.
                timm.create_model(self.model_name, **options)
            except Exception:  # From timm, torch or safetensors.
                raise MmxError(f"{file} doesn't hold the weights of timm's {self.model_name}.") from None
            return self._create(**options)
        if not (place := getattr(timm.get_pretrained_cfg(self.model_name), "hf_hub_id", None)):
            raise MmxError(f"timm has no pretrained weights for {self.model_name}. --weights none starts without.")
        return self._create(pretrained=True, pretrained_cfg_overlay={"file": _download(place)})

    def train(self, mode: bool = True) -> "TimmFeatures":
        super().train(mode)
        for name in self.steady:
            self.get_submodule(name).eval()
        return self

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        maps = self.network(images)
        return tuple(maps[level] for level in self.chosen)


def _download(repository: str) -> str:
    """The cached file if there is one: the hub is slow to give up on a missing network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, "model.safetensors"), str):
        return cached
    try:
        return hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # The hub's client raises its own errors and its HTTP library's.
        raise DownloadError(
            f"https://huggingface.co/{repository}",
            type(error).__name__,
            "name a copy of its model.safetensors with --cfg-options model.backbone.pretrained=FILE",
        ) from None
