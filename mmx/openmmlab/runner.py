"""MMEngine's Runner, less what is slow, noisy or tied to one device."""

import os
import uuid
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner

from mmx.openmmlab.logs import open_logger


class QuietRunner(Runner):
    def __init__(self, settings: dict[str, Any], device: torch.device, log_file: Path, **parts: Any) -> None:
        self.device = device
        self._log_path = log_file
        super().__init__(
            work_dir=str(log_file.parent),
            # Loggers and scopes are singletons by name, and the stock name changes only once a second.
            experiment_name=uuid.uuid4().hex[:8],
            # Formatting the config with yapf takes 2 s.
            cfg=Config(settings, format_python_code=False),
            **parts,
        )
        if not os.listdir(self.log_dir):
            os.rmdir(self.log_dir)

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        return open_logger(self._log_path)

    def wrap_model(self, model_wrapper_cfg: Any, model: torch.nn.Module) -> torch.nn.Module:
        # The stock Runner takes the first device that exists, with no way to choose another.
        return revert_sync_batchnorm(model.to(self.device))

    def dump_config(self) -> None:
        """The run stores its config as JSON, never as code."""
