"""MMEngine's Runner, less what is slow, noisy or tied to one device."""

import multiprocessing
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.runner import Runner

from mmx.openmmlab.logs import open_logger
from mmx.openmmlab.optional import keep_tensorflow_out


class QuietRunner(Runner):
    def __init__(self, settings: dict[str, Any], device: torch.device, log_file: Path, **parts: Any) -> None:
        self.device = device
        self._log_path = log_file
        self._loaders = parts["train_dataloader"], parts["val_dataloader"]
        super().__init__(
            work_dir=str(log_file.parent),
            # Loggers and scopes are singletons by name, and the stock name changes only once a second.
            experiment_name=uuid.uuid4().hex[:8],
            # Formatting the config with yapf takes 2 s.
            cfg=Config({**settings, "work_dir": str(log_file.parent)}, format_python_code=False),
            **parts,
        )
        with suppress(OSError):
            os.rmdir(self.log_dir)

    def train(self) -> torch.nn.Module:
        # The Runner stays in MMEngine's singletons, and persistent workers would stay with it.
        try:
            return super().train()
        finally:
            for loader in self._loaders:
                loader.close()

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        # The stock one has the whole process fork from then on, with a warning. On macOS, forked workers crash.
        methods = {"mp_start_method": multiprocessing.get_start_method(), **env_cfg.get("mp_cfg", {})}
        super().setup_env({**env_cfg, "mp_cfg": methods})

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        return open_logger(self._log_path)

    def build_visualizer(self, visualizer: Any = None) -> Any:
        # MLflow reports its use to its makers unless told not to, and its newer releases refuse MMEngine's file store.
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
        keep_tensorflow_out()
        # The stock folder is named after the time, so a resumed run's curves would start anew.
        return super().build_visualizer({"type": "Visualizer", "save_dir": self.work_dir, **(visualizer or {})})

    def load_or_resume(self) -> None:
        """The stock one unpickles a checkpoint, and executes the config in it."""

    def wrap_model(self, model_wrapper_cfg: Any, model: torch.nn.Module) -> torch.nn.Module:
        # The stock Runner takes the first device that exists, with no way to choose another.
        return model.to(self.device)

    def _init_model_weights(self) -> None:
        """The model arrives with its starting weights, so that a failed download leaves no run behind."""

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        # `paramwise_cfg` makes a group of each tensor, which multiplies the cost of every step and scheduler.
        wrapper = super().build_optim_wrapper(optim_wrapper)
        groups: dict[str, dict[str, Any]] = {}
        for group in wrapper.optimizer.param_groups:
            key = repr({**group, "params": None})
            groups.setdefault(key, {**group, "params": []})["params"] += group["params"]
        wrapper.optimizer.param_groups[:] = groups.values()
        # On the CPU, torch's default is a Python loop over the tensors, which takes several times as long.
        if self.device.type == "cpu" and type(wrapper.optimizer) in (torch.optim.Adam, torch.optim.AdamW):
            for group in groups.values():
                if group["fused"] is None and not (group["foreach"] or group["differentiable"]):
                    group["fused"] = True
        return wrapper

    def dump_config(self) -> None:
        """The run stores its config as JSON, never as code."""
