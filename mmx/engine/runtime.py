"""Runs a checkpoint's network with torch."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from mmx.config.checking import check_components
from mmx.config.registries import registered_as
from mmx.config.sections import section
from mmx.config.stored import refuse_code
from mmx.engine.building import build_model
from mmx.engine.dataset import as_inputs
from mmx.engine.device import GPU_BATCH_PIXELS, choose_device, is_out_of_memory, use_fast_layout
from mmx.engine.network import Network, by_shape
from mmx.engine.transfer import fit_to_input, fit_to_weights, transfer
from mmx.engine.transport import DeviceScaling, sent
from mmx.interfaces.model import Arrays, Request
from mmx.preprocess import Preprocess
from mmx.utils.errors import MmxError
from mmx.utils.files import shown
from mmx.utils.messages import some
from mmx.utils.nested import Settings
from mmx.weights import Weights


class TorchRuntime:
    runs_side_by_side = False

    def __init__(self, network: Network, spec: Preprocess | None = None) -> None:
        """With the `spec`, a GPU normalises 8-bit images itself."""
        self.network = network.eval()
        on_gpu = network.device.type != "cpu"
        self.batch_pixels: int | None = GPU_BATCH_PIXELS if on_gpu else None
        self.normalises: Preprocess | None = spec if on_gpu else None
        self.scale = DeviceScaling(spec, network.device) if on_gpu and spec else None
        self.selection = network.selection
        self.parameters: int | None = sum(weight.numel() for weight in network.model.parameters())
        # torch spreads one batch over all cores, and a network may change its settings for a call.
        self.lock = threading.Lock()

    @property
    def outputs(self) -> Sequence[str]:
        return self.network.outputs

    def __call__(self, images: Sequence[np.ndarray], request: Request, side_by_side: bool) -> Sequence[Arrays]:
        with self.lock, torch.inference_mode():
            return by_shape(lambda batch, _: self._infer(batch, request), list(map(as_inputs, images)))

    def _infer(self, batch: torch.Tensor, request: Request) -> list[Arrays]:
        if not self.scale:
            return self.network.infer(batch, request)
        try:
            return self.network.infer(self.scale(sent(batch, self.network.device)), request)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if len(batch) == 1:
                raise MmxError(
                    "An image doesn't fit into the GPU's memory. Lower --imgsz, or give --device cpu."
                ) from None
        # Outside the handler, whose traceback holds the memory.
        self.batch_pixels = batch[:, 0].numel() // 2
        return [arrays for half in batch.chunk(2) for arrays in self._infer(half, request)]


def trained_model(
    settings: Settings, weights: Weights, path: Path, device: str | None, trusted: bool
) -> torch.nn.Module:
    """`trusted` says that the settings come from a config file that the user named, not from the weights' file."""
    needed, chosen = {key: settings[key] for key in ("model", "default_scope")}, choose_device(device)
    try:
        if not trusted:
            refuse_code(needed, lambda name: registered_as(name, ("MODELS", "TASK_UTILS")))
        check_components(needed)
    except MmxError as error:
        raise MmxError(f"{shown(path)}: {error}") from None
    fit_to_weights(needed["model"], weights)
    if changes := fit_to_input(needed["model"], section(settings, "preprocess", Preprocess)):
        needed["model"]["backbone"].update(changes)
    model = build_model(needed)
    result = transfer(weights, model)
    if differing := result.reshaped + result.fresh + result.unused * (not weights.has_more):
        raise MmxError(
            f"{shown(path)} holds another network than the config: {some(differing, 3)} differ. {weights.fits}".rstrip()
        )
    use_fast_layout(model.to(chosen).eval(), chosen)
    return model
