"""Runs a checkpoint's network with torch."""

from pathlib import Path

import numpy as np
import torch

from mmx.config.checking import check_components
from mmx.config.reading import Settings
from mmx.config.stored import refuse_code
from mmx.engine.building import build_model
from mmx.engine.components import registered_as
from mmx.engine.dataset import as_inputs
from mmx.engine.device import choose_device, use_fast_layout
from mmx.errors import MmxError
from mmx.files import shown
from mmx.messages import some


class TorchRuntime:
    """`trusted` says that the settings come from a config file that the user named, not from the checkpoint."""

    def __init__(
        self, settings: Settings, weights: dict[str, torch.Tensor], path: Path, device: str | None, trusted: bool
    ) -> None:
        self.device = choose_device(device)
        needed = {key: settings[key] for key in ("model", "default_scope")}
        try:
            if not trusted:
                refuse_code(needed, lambda name: registered_as(name, ("MODELS", "TASK_UTILS")))
            check_components(needed)
        except MmxError as error:
            raise MmxError(f"{shown(path)}: {error}") from None
        self.model = build_model(needed)
        expected = {name: value.shape for name, value in self.model.state_dict().items()}
        found = {name: value.shape for name, value in weights.items()}
        if differing := [name for name in {**expected, **found} if expected.get(name) != found.get(name)]:
            raise MmxError(f"{shown(path)} holds another network than the config: {some(differing, 3)} differ.")
        self.model.load_state_dict(weights)
        self.model.to(self.device).eval()
        use_fast_layout(self.model, self.device)

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        """From preprocessed images (N, H, W, C) to class probabilities (N, classes)."""
        outputs = self.model.test_step({"inputs": as_inputs(images)})  # type: ignore[operator]
        return torch.stack([sample.pred_score for sample in outputs]).float().cpu().numpy()
